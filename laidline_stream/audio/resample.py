"""Streaming rate conversion with a short, fixed look-ahead.

General-purpose resamplers release audio in bursts of up to 100 ms. That would make an event's
time depend on chunking, and would spend a marker's whole delay budget.
"""

from functools import lru_cache
from math import ceil, gcd

import numpy as np

from laidline_stream.base.arrays import Floats
from laidline_stream.base.jit import kernel

ZERO_CROSSINGS = 20  # each side, at the lower rate: 2.5 ms at 8 kHz
MAX_PHASES = 512  # odd ratios round their position to 1/512 of a sample


@lru_cache(maxsize=32)
def _filter_bank(up: int, down: int) -> Floats:
    """Kaiser-windowed sincs, one row for each fractional position."""
    ratio = min(1.0, up / down)
    half = ceil(ZERO_CROSSINGS / ratio)
    phases = min(up, MAX_PHASES)
    at = np.arange(1 - half, half + 1) - np.arange(phases)[:, None] / phases
    taps = np.sinc(0.96 * ratio * at) * np.i0(6.5 * np.sqrt(np.maximum(0, 1 - (at / half) ** 2)))
    bank: Floats = (taps / taps.sum(1, keepdims=True)).astype(np.float32)
    return bank


@kernel
def _convolve(audio: Floats, bank: Floats, position: int, up: int, down: int, out: Floats) -> None:
    phases, width = bank.shape
    for n in range(len(out)):
        start, fraction = divmod(position + n * down, up)
        taps, piece = bank[fraction * phases // up], audio[start : start + width]
        total = np.float32(0)
        for i in range(width):
            total += taps[i] * piece[i]
        out[n] = total


class Resampler:
    """Output sample n lies at time n / rate_out, whatever the chunking."""

    def __init__(self, rate_in: int, rate_out: int) -> None:
        common = gcd(rate_in, rate_out)
        self._up, self._down = rate_out // common, rate_in // common
        self._bank = _filter_bank(self._up, self._down)
        self._half = self._bank.shape[1] // 2
        self.lookahead_seconds = 0.0 if rate_in == rate_out else self._half / rate_in
        self._restart()

    def _restart(self) -> None:
        self._held: Floats = np.zeros(self._half - 1, np.float32)
        self._position = 0  # of the next output within `_held`, in 1/up samples

    def feed(self, audio: Floats) -> Floats:
        if self._up == self._down:
            return audio
        held = np.concatenate((self._held, audio))
        reach = (len(held) - 2 * self._half + 1) * self._up - self._position
        out = np.empty(max(0, -(-reach // self._down)), np.float32)
        _convolve(held, self._bank, self._position, self._up, self._down, out)
        used, self._position = divmod(self._position + len(out) * self._down, self._up)
        self._held = held[used:].copy()
        return out

    def flush(self) -> Floats:
        """Return the output still owed, and start afresh."""
        if self._up == self._down:
            return np.empty(0, np.float32)
        out = self.feed(np.zeros(self._half, np.float32))
        self._restart()
        return out
