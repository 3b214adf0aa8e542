"""A bounded queue of samples, which takes memory only as it fills."""

import numpy as np

from laidline_stream.base.arrays import Floats


class Ring:
    def __init__(self, capacity: int) -> None:
        self._samples = np.empty(1, np.float32)
        self._most = capacity
        self._start = 0
        self._count = 0

    def __len__(self) -> int:
        return self._count

    def write(self, audio: Floats) -> None:
        count = len(audio)
        if self._count + count > len(self._samples):
            self._grow(count)
        capacity = len(self._samples)
        end = (self._start + self._count) % capacity
        first = min(count, capacity - end)
        self._samples[end : end + first] = audio[:first]
        if first < count:
            self._samples[: count - first] = audio[first:]
        self._count += count

    def read_into(self, out: Floats) -> None:
        """Move the oldest `len(out)` samples, which must be there, into `out`."""
        first = min(len(out), len(self._samples) - self._start)
        out[:first] = self._samples[self._start : self._start + first]
        if first < len(out):
            out[first:] = self._samples[: len(out) - first]
        self._count -= len(out)
        # Starting over when empty keeps a live call within a few cached pages.
        self._start = (self._start + len(out)) % len(self._samples) if self._count else 0

    def _grow(self, more: int) -> None:
        count = self._count
        if count + more > self._most:
            raise OverflowError(f"{more} samples do not fit in {self._most - count}")
        grown = np.empty(min(max(count + more, 2 * len(self._samples)), self._most), np.float32)
        self.read_into(grown[:count])
        self._samples, self._count = grown, count
