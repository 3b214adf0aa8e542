"""The codes that carry the 70-bit message, and the first of them: an extended BCH(127,71)."""

import hashlib
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from laidline_stream.base.arrays import Bits, Floats
from laidline_stream.payload import MESSAGE_BITS

WORD_BITS = 128
_PARITY_BITS = 56
# The least polynomial with roots a^1..a^18 in GF(2^7), where a^7 = a^3 + 1: distance 19.
BCH_POLYNOMIAL = 0o6255010713253127753


def public_order(label: str, count: int) -> list[int]:
    """A shuffle that any language can reproduce, unlike a random generator's."""
    return sorted(range(count), key=lambda i: hashlib.sha256(f"{label}/{i}".encode()).digest())


def public_bits(label: str, count: int) -> Bits:
    return np.unpackbits(np.frombuffer(hashlib.shake_256(label.encode()).digest(count // 8), "B"))


def bits_of(number: int, count: int) -> Bits:
    """Most significant first."""
    return np.unpackbits(np.frombuffer(number.to_bytes(16), np.uint8))[-count:]


def number_of(bits: Bits) -> int:
    return int.from_bytes(np.packbits(bits)) >> (-len(bits) % 8)


@dataclass(frozen=True, eq=False)
class Code:
    """A linear code, with a mask so that neither silence nor a rotated word is a codeword."""

    generator: Bits  # a row for each message bit, the most significant first
    mask: Bits
    # For words too long to decode from their best bits: (soft bits, known issuer) to message.
    decode_long: Callable[[Floats, int | None], int] | None = None

    def encode(self, message: int) -> Bits:
        rows = self.generator[bits_of(message, len(self.generator)).view(np.bool_)]
        word: Bits = np.bitwise_xor.reduce(rows) ^ self.mask
        return word


def _extended_bch(message: int) -> int:
    remainder = shifted = message << _PARITY_BITS
    while remainder >> _PARITY_BITS:
        remainder ^= BCH_POLYNOMIAL << (remainder.bit_length() - 1 - _PARITY_BITS)
    word = shifted | remainder
    return word << 1 | word.bit_count() & 1


_ORDER = public_order("P70/1/order", WORD_BITS)

# Ripple's format 1, and AudioSeal.
BCH = Code(
    np.array(
        [bits_of(_extended_bch(1 << bit), WORD_BITS) for bit in reversed(range(MESSAGE_BITS))]
    )[:, _ORDER].copy(),
    public_bits("P70/1/mask", WORD_BITS),
)
