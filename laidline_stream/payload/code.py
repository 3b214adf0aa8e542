"""BCH(127,71), shortened to 70 message bits, extended to 128, then permuted and masked."""

import hashlib

import numpy as np

from laidline_stream.base.arrays import Bits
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


def _bits(number: int, count: int) -> Bits:
    """Most significant first."""
    return np.unpackbits(np.frombuffer(number.to_bytes(16), np.uint8))[-count:]


def _extended_bch(message: int) -> int:
    remainder = shifted = message << _PARITY_BITS
    while remainder >> _PARITY_BITS:
        remainder ^= BCH_POLYNOMIAL << (remainder.bit_length() - 1 - _PARITY_BITS)
    word = shifted | remainder
    return word << 1 | word.bit_count() & 1


_ORDER = np.array(public_order("P70/1/order", WORD_BITS))
_MESSAGE_PLACES = np.argsort(_ORDER)[1 : 1 + MESSAGE_BITS]  # bit 0 is the shortened one

# Neither silence nor a rotated word is a codeword, thanks to the mask and the order.
MASK = public_bits("P70/1/mask", WORD_BITS)
# A row for each message bit, the issuer's first.
GENERATOR = np.array(
    [_bits(_extended_bch(1 << bit), WORD_BITS)[_ORDER] for bit in reversed(range(MESSAGE_BITS))]
)


def encode(message: int) -> Bits:
    word: Bits = _bits(_extended_bch(message), WORD_BITS)[_ORDER] ^ MASK
    return word


def message_of(word: Bits) -> int:
    return int.from_bytes(np.packbits((word ^ MASK)[_MESSAGE_PLACES])) >> (-MESSAGE_BITS % 8)
