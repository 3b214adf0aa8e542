"""The features that a mark is bound to: how the speech's bands rose and fell over 320 ms.

They are a fixed projection of log band levels, the same at both ends of the line, and part of
format 2. A deep network would read them better, but a forger could steer it with changes that
nobody hears. To move these, the forger has to move the envelope that carries the words.
"""

from functools import cache
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from laidline_stream.base.arrays import Floats
from laidline_stream.base.jit import kernel
from laidline_stream.carriers.ripple import layout

SHIPPED_WEIGHTS = Path(__file__).with_name("weights") / "envelope.npz"
BANDS, SLICES, FEATURES = 16, 8, 64  # a slice is two frames
_MELS = np.linspace(np.log1p(250 / 700), np.log1p(3450 / 700), BANDS + 2)


class Grid:
    """One end's spectra: where their bins lie, and how they add up to a slice."""

    def __init__(self, bins: int, bin_hz: float, taps: list[float], spacing: int) -> None:
        mels = np.log1p(np.arange(bins) * bin_hz / 700)
        shapes = np.maximum(0, 1 - np.abs(mels - _MELS[1:-1, None]) / (_MELS[1] - _MELS[0]))
        self.shapes = np.repeat(shapes, 2, axis=1).astype(np.float32)
        self._edges = np.array([np.flatnonzero(shape)[[0, -1]] for shape in self.shapes])
        self.taps = np.array(taps, np.float32)
        self.spacing = spacing
        self.reach = (SLICES - 1) * spacing + len(taps)  # spectra that one row of features needs

    def powers(self, spectra: Floats) -> Floats:
        """Each band's power, from rows of interleaved real and imaginary parts."""
        rows = spectra.reshape(-1, spectra.shape[-1])
        return _pool(rows, self.shapes, self._edges).reshape(*spectra.shape[:-1], BANDS)

    def features(self, powers: Floats, lasts: NDArray[np.intp]) -> Floats:
        """A row for the stretch that ends with each row of `powers` in `lasts`. Silence gives 0."""
        return _project(powers, lasts, self.taps, self.spacing, *weights())


MARKER = Grid(layout.MARKER_BINS, 0.5 / layout.FRAME_SECONDS, [1, 1], 2)
READER = Grid(layout.READER_WINDOW // 2 + 1, layout.RATE / layout.READER_WINDOW, [1, 2, 2, 2, 1], 4)
# The hop at which a frame's chips come out, less the last hop of the frames before it.
READER_LAG = layout.READER_LOOKAHEAD + 1


@cache
def weights() -> tuple[Floats, Floats]:
    with np.load(SHIPPED_WEIGHTS) as stored:
        return stored["floors"], stored["projection"]


@kernel
def _pool(spectra: Floats, shapes: Floats, edges: NDArray[np.intp]) -> Floats:
    powers = np.empty((len(spectra), BANDS), np.float32)
    for row in range(len(spectra)):
        for band in range(BANDS):
            total = np.float32(0)
            for i in range(np.uint64(edges[band, 0]), np.uint64(edges[band, 1] + 1)):
                total += shapes[band, i] * spectra[row, i] * spectra[row, i]
            powers[row, band] = total
    return powers


@kernel
def _project(
    powers: Floats,
    lasts: NDArray[np.intp],
    taps: Floats,
    spacing: int,
    floors: Floats,
    projection: Floats,
) -> Floats:
    out = np.zeros((len(lasts), FEATURES), np.float32)
    slices = np.empty((BANDS, SLICES), np.float32)  # the oldest first
    for row in range(len(lasts)):
        first = lasts[row] + 1 - len(taps) - (SLICES - 1) * spacing
        slices[:] = 0
        for n in range(SLICES):
            for tap in range(len(taps)):
                for band in range(BANDS):
                    slices[band, n] += taps[tap] * powers[first + n * spacing + tap, band]
        overall = slices.sum() / np.float32(slices.size)
        if not overall > 1e-30:
            continue
        for band in range(BANDS):
            levels = slices[band]
            floor = floors[0, band] * levels.sum() / np.float32(SLICES) + floors[1, band] * overall
            for n in range(SLICES):
                levels[n] = np.log(levels[n] / floor + np.float32(1))
            mean = levels.sum() / np.float32(SLICES)  # without it, gain and line colour cancel
            for n in range(SLICES):
                for feature in range(FEATURES):
                    out[row, feature] += (levels[n] - mean) * projection[band * SLICES + n, feature]
    return out
