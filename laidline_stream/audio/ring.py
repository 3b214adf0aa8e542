"""A fixed-size queue of samples."""

import numpy as np

from laidline_stream.base.arrays import Floats


class Ring:
    def __init__(self, capacity: int) -> None:
        self._samples = np.zeros(capacity, np.float32)
        self._start = 0
        self._count = 0

    def __len__(self) -> int:
        return self._count

    def write(self, audio: Floats) -> None:
        capacity, count = len(self._samples), len(audio)
        if self._count + count > capacity:
            raise OverflowError(f"{count} samples do not fit in {capacity - self._count}")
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
