"""Where the chips go. All of this is public, and part of the mark's format."""

import numpy as np

from laidline_stream.base.arrays import Bits, Floats
from laidline_stream.carriers import spectra
from laidline_stream.payload.code import WORD_BITS, public_bits, public_order

RATE = spectra.RATE
FRAME_SECONDS = 0.02
FRAME = 160  # samples at RATE
CHIPS = 4  # in each frame: half pilots, half codeword bits
PATTERN_FRAMES = 512  # 10.24 s, and exactly eight words

# The marker shapes 40 ms windows, whose bins are 25 Hz apart at any sample rate.
MARKER_BINS = 160
MARKER_LOOKAHEAD = 1  # frames of audio that the marker sees past the one it shapes
CHIP_LOOKAHEAD = 2

# The reader looks every 10 ms, so one of its two phases is within 5 ms of the marker's grid.
HOP = spectra.HOP
PHASES = FRAME // HOP
READER_WINDOW = spectra.WINDOW
READER_LOOKAHEAD = 6  # hops between a frame's centre and the hop that yields its chips

_HALF = CHIPS // 2
_slots = np.array(
    [public_order(f"ripple/1/slots/{frame}", CHIPS) for frame in range(PATTERN_FRAMES)]
)
_rounds = PATTERN_FRAMES * _HALF // WORD_BITS

PILOT_SLOTS = np.ascontiguousarray(_slots[:, :_HALF])
DATA_SLOTS = np.ascontiguousarray(_slots[:, _HALF:])
# Any 64 frames in a row cover the whole word once.
DATA_BITS = np.tile(public_order("ripple/1/bits", WORD_BITS), _rounds).reshape(
    PATTERN_FRAMES, _HALF
)
# A pilot is its sign; a data chip is its sign times the bit.
SIGNS = public_bits("ripple/1/signs", PATTERN_FRAMES * CHIPS).reshape(-1, CHIPS) * np.float32(2) - 1


def chips_for(word: Bits) -> Floats:
    """The ±1 chips of one whole pattern, a row for each frame."""
    chips = SIGNS.copy()
    chips[np.arange(PATTERN_FRAMES)[:, None], DATA_SLOTS] *= 2.0 * word[DATA_BITS] - 1
    return chips


def marker_window(length: int) -> Floats:
    """Applied twice, its squares sum to one at half overlap."""
    return np.sin(np.pi * (np.arange(length) + 0.5) / length).astype(np.float32)


def reader_window() -> Floats:
    return spectra.HANN.copy()
