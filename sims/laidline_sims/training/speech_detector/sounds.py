"""Made-up sounds that are not speech. Each takes the times of its samples, in seconds."""

import numpy as np
from numpy.typing import NDArray

from laidline_sims.null.signals import SIGNALS
from laidline_sims.sound import Seconds
from laidline_sims.stages.base import Rng
from laidline_stream.base.arrays import Floats
from laidline_stream.carriers.spectra import RATE

_LINE_SIGNALS = ("busy tone", "dial tone", "DTMF", "clicks", "ringing tone", "fax and test tones")


def _log_uniform(low: float, high: float, rng: Rng) -> float:
    return float(low * (high / low) ** rng.random())


def _sine(hz: float, t: Seconds, rng: Rng) -> Floats:
    turns = hz * t + rng.random()
    return np.sin((2 * np.pi * (turns - np.floor(turns))).astype(np.float32))


def _harmonics(hz: float, count: int, t: Seconds, rng: Rng) -> Floats:
    slope, step = rng.uniform(0.3, 2), int(rng.integers(1, 3))
    numbers = [n for n in range(1, 1 + step * count, step) if n == 1 or n * hz < 3900]
    return np.asarray(sum(_sine(n * hz, t, rng) * rng.uniform(0.3, 1) / n**slope for n in numbers))


def coloured(audio: NDArray[np.floating], spread_db: float, rng: Rng) -> Floats:
    spectrum = np.fft.rfft(audio)
    across = np.linspace(0, 1, len(spectrum)) ** 0.5
    db = np.interp(across, np.linspace(0, 1, 8), rng.normal(0, spread_db, 8))
    db += rng.normal(0, 2 * spread_db) * across
    return np.fft.irfft(spectrum * np.exp(db * 0.115).astype(np.float32)).astype(np.float32)


def hiss(t: Seconds, rng: Rng) -> Floats:
    white = rng.standard_normal(len(t), np.float32)
    return white if rng.random() < 0.3 else coloured(white, rng.uniform(2, 10), rng)


def hum(t: Seconds, rng: Rng) -> Floats:
    hz = rng.choice((50, 60, 100, 120, 200, _log_uniform(50, 300, rng)))
    return _harmonics(hz, int(rng.choice((1, 1, 3, 8, 20))), t, rng)


def line_signal(t: Seconds, rng: Rng) -> Floats:
    return SIGNALS[rng.choice(_LINE_SIGNALS)](t, rng).astype(np.float32)


def beeps(t: Seconds, rng: Rng) -> Floats:
    """Any tone plan: a few tones, buzzes or bursts of noise in turn, with or without rests."""
    out = np.zeros(len(t), np.float32)
    kind, turns = rng.random(), int(rng.choice((1, 1, 2, 3, 6)))
    seconds, rest = _log_uniform(0.04, 2.5, rng), rng.choice((0, _log_uniform(0.04, 4, rng)))
    between = rng.choice((0, 0, seconds))
    cycle = turns * (seconds + between) + rest
    phase = (t + rng.uniform(0, cycle)) % cycle - rest
    for turn in range(turns):
        since = phase - turn * (seconds + between)
        on = (since >= 0) & (since < seconds)
        hz, times = _log_uniform(250, 3000, rng), t[on]
        if kind < 0.1 and rest:
            tone = hiss(t, rng)[on] * np.exp(-since[on] / _log_uniform(0.002, 0.03, rng))
        elif kind < 0.3:
            tone = _harmonics(hz, int(rng.integers(2, 7)), times, rng)
        else:
            tone = _sine(hz, times, rng)
            if kind < 0.6:
                tone += _sine(hz + _log_uniform(15, 700, rng), times, rng)
            elif kind < 0.7:
                tone *= 1 + rng.uniform(0.2, 1) * _sine(rng.uniform(15, 50), times, rng)
        out[on] = tone
    return out


def tune(t: Seconds, rng: Rng) -> Floats:
    """Plain synthesised notes and chords, as a phone system plays them."""
    out, beat = np.zeros(len(t), np.float32), round(_log_uniform(0.1, 0.6, rng) * RATE)
    for _ in range(rng.integers(1, 4)):
        root, decay = _log_uniform(110, 700, rng), _log_uniform(0.08, 3, rng)
        length, count = beat * int(rng.choice((1, 1, 2, 4))), int(rng.integers(1, 10))
        times = t[: int(length * rng.choice((0.7, 1, 1, 2)))]
        shape = np.exp(-times / decay) * np.minimum(1, times / _log_uniform(0.002, 0.05, rng))
        notes = [
            shape * _harmonics(root * 2 ** (n / 12), count, times, rng)
            for n in (0, 2, 4, 5, 7, 9, 12)
        ]
        for start in range(0, len(t), length):
            place = out[start : start + len(times)]
            place += notes[rng.integers(len(notes))][: len(place)] * (rng.random() < 0.9)
    return out
