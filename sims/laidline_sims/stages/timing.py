"""Stages that move audio in time."""

from dataclasses import dataclass, replace

import numpy as np

from laidline_sims.sound import Signal, fitted, resample
from laidline_sims.stages.base import Rng, Stage, number
from laidline_sims.stages.filters import ffmpeg_filter
from laidline_stream.base.arrays import Floats
from laidline_stream.base.errors import LaidlineError

_SHORTEST_PERIOD, _LONGEST_PERIOD = 0.0025, 0.015  # pitch of 400 down to 67 Hz


@dataclass(frozen=True)
class Delay(Stage):
    ms: float = number(0, 60_000)

    def process(self, signal: Signal, rng: Rng) -> Signal:
        count = signal.count(self.ms / 1000)
        return signal.with_samples(np.pad(signal.samples, (count, 0)), count / signal.sample_rate)


@dataclass(frozen=True)
class Trim(Stage):
    """Drops the first `start` seconds, and keeps at most `seconds` of the rest."""

    start: float = number(0, 86_400)
    seconds: float = number(0, 86_400, 86_400.0)

    def process(self, signal: Signal, rng: Rng) -> Signal:
        first = signal.count(self.start)
        kept = signal.samples[first : first + signal.count(self.seconds)]
        return signal.with_samples(kept, -first / signal.sample_rate)


def _played_faster(signal: Signal, factor: float) -> Signal:
    samples = resample(signal.samples, signal.sample_rate * factor, signal.sample_rate)
    return replace(signal, samples=samples, landmarks=signal.landmarks / factor)


def _spoken_faster(signal: Signal, factor: float) -> Signal:
    if factor == 1:
        return signal
    samples = ffmpeg_filter(signal.samples, signal.sample_rate, "atempo", f"{factor:.9f}")
    samples = fitted(samples, round(len(signal.samples) / factor))
    found = [_found_near(signal, samples, was, was / factor) for was in signal.landmarks]
    return replace(signal, samples=samples, landmarks=np.array(found, float))


def _found_near(before: Signal, after: Floats, was: float, expected: float) -> float:
    """`atempo` moves each fragment to where it joins best, so look for where it went."""
    length, reach = before.count(0.02), before.count(0.04)
    start, first = before.count(was), max(0, before.count(expected) - reach)
    piece = before.samples[max(0, start) :][:length].astype(float)
    near = after[first : first + 2 * reach + length].astype(float)
    if start < 0 or len(near) < length or len(piece) < length or not piece.any():
        return expected
    energy = np.cumulative_sum(near**2, include_initial=True)
    power = energy[length:] - energy[:-length]
    likeness = np.correlate(near, piece, "valid") / np.sqrt(power + 1e-12)
    return (first + int(likeness.argmax())) / before.sample_rate


@dataclass(frozen=True)
class Drift(Stage):
    """The sender's clock runs fast by `ppm`, so time and pitch change together."""

    ppm: float = number(-200_000, 200_000)

    def process(self, signal: Signal, rng: Rng) -> Signal:
        return _played_faster(signal, 1 + self.ppm * 1e-6)


@dataclass(frozen=True)
class Tempo(Stage):
    """Faster speech at the same pitch, by FFmpeg's `atempo`."""

    percent: float = number(-50, 100)

    def process(self, signal: Signal, rng: Rng) -> Signal:
        return _spoken_faster(signal, 1 + self.percent / 100)


@dataclass(frozen=True)
class Pitch(Stage):
    semitones: float = number(-12, 12)

    def process(self, signal: Signal, rng: Rng) -> Signal:
        factor = 2 ** (self.semitones / 12)
        return _played_faster(_spoken_faster(signal, 1 / factor), factor)


def _spliced(signal: Signal, jumps: list[tuple[int, int]], fade: bool) -> Signal:
    """At each (position, step), playout jumps ahead by `step` samples, or back if negative."""
    samples, pieces, resume = signal.samples, [], 0
    for position, step in jumps:
        pieces.append(samples[resume:position])
        resume = position + step
        if fade:
            ramp = np.linspace(0, 1, abs(step), dtype=np.float32)
            old, new = samples[position:][: len(ramp)], samples[resume:][: len(ramp)]
            pieces.append(old + ramp * (new - old))
            resume += len(ramp)
    positions, steps = np.array(jumps, int).reshape(-1, 2).T / signal.sample_rate
    shifts = np.concatenate([[0], np.cumsum(steps)])[np.searchsorted(positions, signal.landmarks)]
    played = np.concatenate([*pieces, samples[resume:]])
    return replace(signal, samples=played, landmarks=signal.landmarks - shifts)


def _splice_points(signal: Signal, every: float, margin: int, rng: Rng) -> list[int]:
    interval = signal.count(every)
    first = margin + int(rng.integers(interval))
    return list(range(first, len(signal.samples) - 2 * margin, interval))


@dataclass(frozen=True)
class Slip(Stage):
    """A crude playout buffer: every `every` seconds, some audio is dropped or repeated."""

    every: float = number(0.1, 3600, 0.5)
    min_ms: float = number(0.2, 100, 5.0)
    max_ms: float = number(0.2, 100, 20.0)

    def check(self) -> None:
        if self.min_ms > self.max_ms:
            raise LaidlineError(f"min_ms {self.min_ms:g} is over max_ms {self.max_ms:g}")

    def process(self, signal: Signal, rng: Rng) -> Signal:
        least, most = signal.count(self.min_ms / 1000), signal.count(self.max_ms / 1000)
        jumps = [
            (position, int(rng.choice((-1, 1)) * rng.integers(least, most + 1)))
            for position in _splice_points(signal, self.every, most, rng)
        ]
        return _spliced(signal, jumps, fade=False)


@dataclass(frozen=True)
class Stretch(Stage):
    """An adaptive playout buffer: one pitch period is cross-faded out or in, every so often."""

    every: float = number(0.05, 3600, 0.5)

    def process(self, signal: Signal, rng: Rng) -> Signal:
        shortest, longest = signal.count(_SHORTEST_PERIOD), signal.count(_LONGEST_PERIOD)
        jumps = []
        for position in _splice_points(signal, self.every, longest, rng):
            near = signal.samples[position : position + 2 * longest]
            likeness = np.correlate(near, near[:longest], "valid")
            period = shortest + int(likeness[shortest:].argmax())
            jumps.append((position, int(rng.choice((-1, 1))) * period))
        return _spliced(signal, jumps, fade=True)
