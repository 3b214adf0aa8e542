"""What binds a format 2 mark to its words and its time. Both ends derive it from the key.

A binding chip is `pad * sign(direction . features)`. The pad is used once, so the chips say
nothing of the directions, and nobody without the key can make them for other words. Which pad
applies depends on the time, whose coarse part the stamp chips spell out, and on a salt.
"""

import numpy as np
from numpy.typing import NDArray

from laidline_stream.base.arrays import Bits, Floats
from laidline_stream.base.jit import kernel
from laidline_stream.carriers.ripple import envelope, layout
from laidline_stream.payload.code import Code, public_bits
from laidline_stream.payload.keys import Key

STEP_SECONDS = layout.PATTERN_FRAMES * layout.FRAME_SECONDS  # steps count from the Unix epoch
ERA_STEPS, ERA_BITS = 32, 24  # the stamp names an era of 5.5 minutes, until the year 2144
SALTS = 128  # so that markers given one id at one time still differ

CHIPS, STAMP_CHIPS = len(layout.BINDING_FRAMES), len(layout.STAMP_FRAMES)
# For each frame of the pattern, the number of its binding chip or stamp chip, or -1.
CHIP_OF, STAMP_CHIP_OF = np.full((2, layout.PATTERN_FRAMES), -1)
CHIP_OF[layout.BINDING_FRAMES] = np.arange(CHIPS)
STAMP_CHIP_OF[layout.STAMP_FRAMES] = np.arange(STAMP_CHIPS)

_STAMP_ROWS = public_bits("ripple/2/stamp", ERA_BITS * STAMP_CHIPS).reshape(ERA_BITS, -1)


class Binding:
    """Of one id under one key."""

    def __init__(self, key: Key, id: int) -> None:
        self._key, self._id = key, id
        self.stamp = Code(_STAMP_ROWS, np.unpackbits(self._bytes("stamp", STAMP_CHIPS)))
        bits = np.unpackbits(self._bytes("directions", CHIPS * envelope.FEATURES))
        self._directions = (bits.view(np.int8) * 2 - 1).reshape(CHIPS, -1)

    def leanings(self, chips: NDArray[np.intp], features: Floats) -> Floats:
        """How far each row of `features` lies along its chip's direction."""
        return _leanings(self._directions, chips, features)

    def pads(self, step: int) -> Bits:
        """Packed bits: a row for each chip, with a bit for each salt. A 1 turns the chip over."""
        return self._bytes("pad", CHIPS * SALTS, step.to_bytes(8, signed=True)).reshape(CHIPS, -1)

    def salt(self, now: float, bands: Floats) -> int:
        """As good as random, yet the same for the same clock and the same sound at any level."""
        detail = np.float64(now).tobytes() + bytes(np.argsort(bands, kind="stable").tolist())
        return int(self._bytes("salt", 8, detail)[0]) % SALTS

    def _bytes(self, purpose: str, bits: int, detail: bytes = b"") -> Bits:
        return np.frombuffer(self._key.expand(purpose, self._id, detail, bits // 8), np.uint8)


@kernel
def _leanings(directions: NDArray[np.int8], chips: NDArray[np.intp], features: Floats) -> Floats:
    leanings = np.zeros(len(chips), np.float32)
    for n in range(len(chips)):
        for i in range(directions.shape[1]):
            leanings[n] += np.float32(directions[chips[n], i]) * features[n, i]
    return leanings


def pad_bits(pads: Bits, chips: NDArray[np.intp], salt: int) -> Bits:
    bits: Bits = pads[chips, salt >> 3] >> (salt & 7) & 1
    return bits
