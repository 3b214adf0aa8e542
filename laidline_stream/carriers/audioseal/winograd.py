"""Short convolutions with fewer multiplications (Lavin and Gray, 2016), on six points.

A kernel of two strides is a 2-tap filter over stacked samples, so five outputs cost 6 products
in place of 10. With 3 taps, four outputs cost 6 in place of 12.
"""

import numpy as np

from laidline_stream.base.arrays import Floats
from laidline_stream.base.jit import kernel
from laidline_stream.carriers.audioseal.matmul import convolve, pack

_POINTS = np.array([0.0, 1, -1, 2, -2])  # and infinity
_SCALES = np.array([1 / 4, -1 / 6, -1 / 6, 1 / 24, 1 / 24, 1])
_TO_POINTS = np.array(
    [
        [4, 0, -5, 0, 1, 0],
        [0, -4, -4, 1, 1, 0],
        [0, 4, -4, -1, 1, 0],
        [0, -2, -1, 2, 1, 0],
        [0, 2, -1, -2, 1, 0],
        [0, 4, 0, -5, 0, 1],
    ],
    np.float32,
)
SPARE_ROWS = 4  # that the last tile may read past the convolution's own input


def pays(taps: Floats) -> bool:
    """Narrow layers lose it all to the transforms, and huge ones to their tripled weights."""
    return len(taps) in (2, 3) and taps.shape[1] >= 128 and taps.size <= 1 << 19


class Winograd:
    def __init__(self, taps: Floats, bias: Floats) -> None:
        """`taps` is (tap, inputs, outputs)."""
        self._taps = len(taps)
        weights = np.tensordot(_SCALES[:, None] * _powers(len(taps)), taps, 1).astype(np.float32)
        # Every output takes the product at point 1 exactly once, so the bias rides on it.
        self._packed = [pack(w, bias * np.float32(p == 1)) for p, w in enumerate(weights)]
        self._from_points = _powers(7 - len(taps)).T.astype(np.float32, order="C")

    def __call__(self, x: Floats) -> Floats:
        """(batch, rows, inputs), ending in SPARE_ROWS of zeros -> (batch, steps, outputs)."""
        steps = x.shape[1] - SPARE_ROWS - self._taps + 1
        tile = len(self._from_points)
        points = _to_points(x, -(-steps // tile), tile)
        products = tuple(convolve(*pair, 1) for pair in zip(points, self._packed, strict=True))
        return _to_samples(products, self._from_points)[:, :steps]


def _powers(count: int) -> np.ndarray:
    """Evaluates a polynomial with `count` coefficients at the six points."""
    return np.vstack([_POINTS[:, None] ** np.arange(count), np.arange(count) == count - 1])


@kernel
def _mix(shares: Floats, rows: tuple[Floats, ...], out: Floats) -> None:
    a, b, c, d, e, f = rows
    p, q, r, s, t, u = shares[0], shares[1], shares[2], shares[3], shares[4], shares[5]
    for i in range(len(out)):
        out[i] = p * a[i] + q * b[i] + r * c[i] + s * d[i] + t * e[i] + u * f[i]


@kernel
def _to_points(x: Floats, tiles: int, tile: int) -> Floats:
    out = np.empty((6, len(x), tiles, x.shape[2]), np.float32)
    for item in range(len(x)):
        for n in range(tiles):
            near = x[item, n * tile :]
            rows = (near[0], near[1], near[2], near[3], near[4], near[5])
            for point in range(6):
                _mix(_TO_POINTS[point], rows, out[point, item, n])
    return out


@kernel
def _to_samples(products: tuple[Floats, ...], from_points: Floats) -> Floats:
    a, b, c, d, e, f = products
    batch, tiles, width = a.shape
    out = np.empty((batch, tiles * len(from_points), width), np.float32)
    for item in range(batch):
        for n in range(tiles):
            rows = (a[item, n], b[item, n], c[item, n], d[item, n], e[item, n], f[item, n])
            for step in range(len(from_points)):
                _mix(from_points[step], rows, out[item, n * len(from_points) + step])
    return out
