"""Ordered-statistics decoding (Fossorier and Lin, 1995) of a linear code, from its best bits."""

import numpy as np
from numpy.typing import NDArray

from laidline_stream.base.arrays import Bits, Floats
from laidline_stream.base.jit import kernel
from laidline_stream.payload import SEALED_BITS

type Rows = NDArray[np.uint64]  # two numbers of a word's best bits, then its issuer and the rest

BEST_BITS = 128

_TRIPLE_FLIPS = 36  # three flips are tried among this many of the least reliable basis bits
_ANY_ISSUER = np.ones(0, np.bool_)
_ONE = np.uint64(1)


def likeliest_message(
    generator: Bits,
    target: Bits,
    costs: Floats,
    best: NDArray[np.intp],
    issuers: NDArray[np.bool_] | None,
) -> int:
    """The sum of rows that is cheapest to flip `target` into. `best` is most reliable first."""
    issuers = _ANY_ISSUER if issuers is None else issuers
    issuer, rest = _search(_reduced(generator, target, best), costs[best], issuers)
    return int(issuer) << SEALED_BITS | int(rest)


@kernel
def _has(row: Rows, place: int) -> bool:
    return bool(row[place >> 6] >> np.uint64(place & 63) & _ONE)


@kernel
def _reduced(generator: Bits, target: Bits, best: NDArray[np.intp]) -> Rows:
    """The code made systematic on its most reliable places, then `target` with those cleared."""
    rank, dimension = 0, len(generator)
    rows = np.zeros((dimension + 1, 4), np.uint64)
    for row in range(dimension + 1):
        bits = generator[row] if row < dimension else target
        for place in range(len(best)):
            rows[row, place >> 6] |= np.uint64(bits[best[place]]) << np.uint64(place & 63)
        bit = dimension - 1 - row
        if bit >= 0:
            rows[row, 3 - bit // SEALED_BITS] = _ONE << np.uint64(bit % SEALED_BITS)
    for place in range(len(best)):
        pivot = rank
        while pivot < dimension and not _has(rows[pivot], place):
            pivot += 1
        if pivot == dimension:
            continue
        for part in range(4):
            rows[pivot, part], rows[rank, part] = rows[rank, part], rows[pivot, part]
        for row in range(len(rows)):
            if row != rank and _has(rows[row], place):
                for part in range(4):
                    rows[row, part] ^= rows[rank, part]
        rank += 1
    return rows


@kernel
def _cost(low: np.uint64, high: np.uint64, byte_costs: Floats) -> np.float32:
    total = np.float32(0)
    for byte in range(8):
        shift = np.uint64(8 * byte)
        total += byte_costs[byte, low >> shift & np.uint64(255)]
        total += byte_costs[8 + byte, high >> shift & np.uint64(255)]
    return total


@kernel
def _search(rows: Rows, costs: Floats, issuers: NDArray[np.bool_]) -> tuple[np.uint64, np.uint64]:
    byte_costs = np.zeros((16, 256), np.float32)
    for place in range(len(costs)):
        byte, bit = place >> 3, 1 << (place & 7)
        for lower in range(bit):
            byte_costs[byte, bit + lower] = byte_costs[byte, lower] + costs[place]

    dimension = len(rows) - 1
    base = rows[dimension].copy()
    rows[dimension] = 0  # now "flip nothing", for the lower orders
    issuer, rest, least = base[2], base[3], np.float32(1e9)
    for i in range(dimension + 1):
        for j in range(min(i + 1, dimension), dimension + 1):
            first = min(j + 1, dimension) if i >= dimension - _TRIPLE_FLIPS else dimension
            for k in range(first, dimension + 1):
                named = base[2] ^ rows[i, 2] ^ rows[j, 2] ^ rows[k, 2]
                if len(issuers) and not issuers[named]:
                    continue
                low = base[0] ^ rows[i, 0] ^ rows[j, 0] ^ rows[k, 0]
                high = base[1] ^ rows[i, 1] ^ rows[j, 1] ^ rows[k, 1]
                cost = _cost(low, high, byte_costs)
                if cost < least:
                    least, issuer = cost, named
                    rest = base[3] ^ rows[i, 3] ^ rows[j, 3] ^ rows[k, 3]
    return issuer, rest
