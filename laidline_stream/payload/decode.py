"""Ordered-statistics decoding (Fossorier and Lin, 1995), judged on absolute evidence."""

import math

import numpy as np
from numpy.typing import NDArray

from laidline_stream.base.arrays import Bits, Floats
from laidline_stream.base.jit import kernel
from laidline_stream.payload import ISSUER_BITS, MESSAGE_BITS, SEALED_BITS
from laidline_stream.payload.code import GENERATOR, MASK, WORD_BITS, encode

TRUST = 0.98  # no single bit is believed further, so a confident error costs only 3.9 nats
_TRIPLE_FLIPS = 36  # three flips are tried among this many of the least reliable basis bits


def chance_level(issuer_known: bool) -> float:
    """The evidence that the best wrong codeword reaches, since so many are on offer."""
    return (SEALED_BITS if issuer_known else MESSAGE_BITS) * math.log(2)


class SoftWord:
    """128 log-likelihood ratios, and how well each codeword explains them."""

    def __init__(self, soft: Floats) -> None:
        belief = TRUST * np.tanh(0.5 * np.abs(soft))
        agreeing = np.log1p(belief)
        self._soft = soft
        self._hard = (soft > 0).view(np.uint8)
        self._flip_costs: Floats = (agreeing - np.log1p(-belief)).astype(np.float32)
        self.ceiling = float(agreeing.sum())  # no word has more evidence

    def evidence(self, word: Bits) -> float:
        """The log-likelihood ratio, in nats, of this word against random bits."""
        return self.ceiling - float(self._flip_costs @ (self._hard ^ word))

    def decode(self, issuer: int | None = None) -> Bits:
        """The likeliest codeword found. There always is one: ask for its `evidence`."""
        if issuer is None:
            generator, offset = GENERATOR, MASK
        else:
            generator, offset = GENERATOR[ISSUER_BITS:], encode(issuer << SEALED_BITS)
        order = np.argsort(-np.abs(self._soft), kind="stable")
        errors = _likeliest_errors(generator, self._hard ^ offset, self._flip_costs, order)
        return self._hard ^ errors


@kernel
def _pack(bits: Bits, order: NDArray[np.intp], out: NDArray[np.uint64]) -> None:
    for place in range(WORD_BITS):
        out[place >> 6] |= np.uint64(bits[order[place]]) << np.uint64(place & 63)


@kernel
def _has(row: NDArray[np.uint64], place: int) -> bool:
    return bool(row[place >> 6] >> np.uint64(place & 63) & np.uint64(1))


@kernel
def _cost(low: np.uint64, high: np.uint64, byte_costs: Floats) -> np.float32:
    total = np.float32(0)
    for byte in range(8):
        shift = np.uint64(8 * byte)
        total += byte_costs[byte, low >> shift & np.uint64(255)]
        total += byte_costs[8 + byte, high >> shift & np.uint64(255)]
    return total


@kernel
def _reduce(rows: NDArray[np.uint64]) -> None:
    """Make the code systematic on its most reliable places, and clear those in the last row."""
    rank, dimension = 0, len(rows) - 1
    for place in range(WORD_BITS):
        pivot = rank
        while pivot < dimension and not _has(rows[pivot], place):
            pivot += 1
        if pivot == dimension:
            continue
        low, high = rows[pivot, 0], rows[pivot, 1]
        rows[pivot, 0], rows[pivot, 1] = rows[rank, 0], rows[rank, 1]
        for row in range(len(rows)):
            if _has(rows[row], place):
                rows[row, 0] ^= low
                rows[row, 1] ^= high
        rows[rank, 0], rows[rank, 1] = low, high
        rank += 1


@kernel
def _likeliest_errors(generator: Bits, hard: Bits, costs: Floats, order: NDArray[np.intp]) -> Bits:
    """The cheapest bit flips that make `hard` a codeword. `order` is most reliable first."""
    dimension = len(generator)
    rows = np.zeros((dimension + 1, 2), np.uint64)
    for row in range(dimension):
        _pack(generator[row], order, rows[row])
    _pack(hard, order, rows[dimension])
    _reduce(rows)

    byte_costs = np.zeros((16, 256), np.float32)
    for place in range(WORD_BITS):
        byte, bit = place >> 3, 1 << (place & 7)
        for lower in range(bit):
            byte_costs[byte, bit + lower] = byte_costs[byte, lower] + costs[order[place]]

    base_low, base_high = rows[dimension, 0], rows[dimension, 1]
    rows[dimension, 0] = rows[dimension, 1] = 0  # now "flip nothing", for the lower orders
    best, least = np.zeros(2, np.uint64), np.float32(1e9)
    for i in range(dimension + 1):
        for j in range(min(i + 1, dimension), dimension + 1):
            first = min(j + 1, dimension) if i >= dimension - _TRIPLE_FLIPS else dimension
            for k in range(first, dimension + 1):
                low = base_low ^ rows[i, 0] ^ rows[j, 0] ^ rows[k, 0]
                high = base_high ^ rows[i, 1] ^ rows[j, 1] ^ rows[k, 1]
                cost = _cost(low, high, byte_costs)
                if cost < least:
                    least, best[0], best[1] = cost, low, high

    errors = np.zeros(WORD_BITS, np.uint8)
    for place in range(WORD_BITS):
        errors[order[place]] = _has(best, place)
    return errors
