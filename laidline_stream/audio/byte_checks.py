"""What bare bytes reveal about their own format."""

import numpy as np

EIGHT_BIT = "the audio is 8-bit (mu-law or A-law) or noise, but its format was declared as 16-bit"
SIXTEEN_BIT = "the audio is 16-bit, but its format was declared as G.711"


class ByteOrder:
    """16-bit audio read in the right order is far smoother than in the wrong one."""

    _DECISIVE_RATIO, _DECISIVE_SAMPLES = 16, 4000

    def __init__(self) -> None:
        self._roughness = {"<i2": 0.0, ">i2": 0.0}
        self._samples = 0
        self._decided: str | None = None

    def of(self, data: bytes) -> str:
        """The NumPy type that fits best so far."""
        if self._decided:
            return self._decided
        for order in self._roughness:
            steps = np.diff(np.frombuffer(data, order).astype(np.float32))
            self._roughness[order] += float(steps @ steps)
        self._samples += int(np.count_nonzero(steps))
        best, worst = sorted(self._roughness, key=self._roughness.__getitem__)
        clear = self._roughness[worst] > self._DECISIVE_RATIO * self._roughness[best]
        if clear and self._samples > self._DECISIVE_SAMPLES:
            self._decided = best
        return best


class SampleWidth:
    """Odd and even bytes take the same values in 8-bit audio, and very different ones in 16-bit."""

    _ENOUGH_BYTES = 8000
    _MOST_VALUES = 160
    _ALIKE, _UNLIKE = 0.15, 0.5  # shares of the two histograms that do not overlap

    def __init__(self, declared_bytes: int) -> None:
        self._declared_bytes = declared_bytes
        self._counts = np.zeros((2, 256), np.int64)
        self._done = False

    def feed(self, data: bytes) -> str | None:
        """Returns the cause, once, if the first sound does not have the declared width."""
        if self._done or not data.strip(b"\x00\xff"):  # silence, in either width
            return None
        for counts, half in zip(self._counts, (data[::2], data[1::2]), strict=True):
            counts[1:-1] += np.bincount(np.frombuffer(half, np.uint8), minlength=256)[1:-1]
        if (total := self._counts.sum()) < self._ENOUGH_BYTES:
            return None
        self._done = True
        even, odd = self._counts.reshape(2, 32, -1).sum(axis=2)
        difference = np.abs(even - odd).sum() / total
        if self._declared_bytes == 2:
            return EIGHT_BIT if difference < self._ALIKE else None
        # A ringing tone's two halves differ too, but only a low byte takes most values.
        varied = np.count_nonzero(self._counts, axis=1).max() > self._MOST_VALUES
        return SIXTEEN_BIT if varied and difference > self._UNLIKE else None
