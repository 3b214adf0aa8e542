"""Reverberation and echo."""

import functools
from dataclasses import dataclass

import numpy as np
from scipy.signal import oaconvolve

from laidline_sims.clips import RATE
from laidline_sims.corpus import audio_files, typed_path
from laidline_sims.sound import Signal, amplitude, fitted, scaled_to
from laidline_sims.stages import recordings
from laidline_sims.stages.base import Rng, Stage, number
from laidline_stream.base.arrays import Floats
from laidline_stream.base.errors import LaidlineError

_FIRST_REFLECTION_SECONDS = 0.0025


def synthetic_response(rt60: float, drr_db: float, sample_rate: int, rng: Rng) -> Floats:
    """A unit impulse, then noise that falls 60 dB in `rt60` s and has `drr_db` less energy."""
    start = round(_FIRST_REFLECTION_SECONDS * sample_rate)
    length = round(rt60 * sample_rate)
    tail = rng.standard_normal(length) * 10 ** (-3 * np.arange(length) / length)
    response = np.zeros(start + length, np.float32)
    response[0] = 1
    response[start:] = tail * amplitude(-drr_db) / np.linalg.norm(tail)
    return response


def reverberation_time(response: Floats, sample_rate: int) -> float:
    """RT60 from the -5 to -25 dB stretch of Schroeder's backward integral."""
    remaining = np.cumsum(np.square(response[::-1], dtype=np.float64))[::-1]
    early, late = (np.sum(remaining > remaining[0] * 10 ** (db / 10)) for db in (-5, -25))
    return float(3 * (late - early) / sample_rate)


def _heard_through(signal: Signal, response: Floats, delay: float = 0.0) -> Signal:
    wet = oaconvolve(signal.samples, response[: len(signal.samples)])[: len(signal.samples)]
    return signal.with_samples(scaled_to(wet, signal.rms), delay)


@dataclass(frozen=True)
class Reverb(Stage):
    """A new synthetic room for every run. The level is kept."""

    rt60: float = number(0.01, 10)
    drr_db: float = number(-40, 60, 0.0)

    def process(self, signal: Signal, rng: Rng) -> Signal:
        response = synthetic_response(self.rt60, self.drr_db, signal.sample_rate, rng)
        return _heard_through(signal, response)


@dataclass(frozen=True)
class Room(Stage):
    """A measured impulse response, or one drawn from a folder. The level is kept."""

    file: str
    part: str | None = None
    min_rt60: float = number(0, 60, 0.0)
    max_rt60: float = number(0, 60, 60.0)

    def check(self) -> None:
        if not self._files:
            raise LaidlineError(
                f"{self.file}: no response has an RT60 of {self.min_rt60:g} to {self.max_rt60:g} s"
            )

    @functools.cached_property
    def _files(self) -> list[str]:
        files = map(str, audio_files(typed_path(self.file), self.part))
        return [file for file in files if self.min_rt60 <= _rt60_of(file) <= self.max_rt60]

    def process(self, signal: Signal, rng: Rng) -> Signal:
        response = recordings.load(self._files[rng.integers(len(self._files))], signal.sample_rate)
        return _heard_through(signal, response, np.abs(response).argmax() / signal.sample_rate)


def _rt60_of(file: str) -> float:
    return reverberation_time(recordings.load(file, RATE), RATE)


@dataclass(frozen=True)
class Echo(Stage):
    """One delayed copy, as a hybrid or an uncancelled far end returns it."""

    ms: float = number(0, 5000, 120.0)
    db: float = number(-80, 0, -15.0)

    def process(self, signal: Signal, rng: Rng) -> Signal:
        late = fitted(
            np.pad(signal.samples, (signal.count(self.ms / 1000), 0)), len(signal.samples)
        )
        return signal.with_samples(signal.samples + late * amplitude(self.db))
