"""Where the chips go. All of this is public, and part of the mark's format."""

import numpy as np

from laidline_stream.base.arrays import Bits, Floats
from laidline_stream.carriers import spectra
from laidline_stream.payload.code import BCH, WORD_BITS, Code, public_bits, public_order
from laidline_stream.payload.trellis import TRELLIS

RATE = spectra.RATE
FRAME_SECONDS = 0.02
FRAME = 160  # samples at RATE
CHIPS = 4  # in each frame: half pilots, half data
PATTERN_FRAMES = 512  # 10.24 s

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

PILOT_SLOTS = np.ascontiguousarray(_slots[:, :_HALF])
DATA_SLOTS = np.ascontiguousarray(_slots[:, _HALF:])
# A pilot is its sign; a data chip is its sign times the bit.
SIGNS = public_bits("ripple/1/signs", PATTERN_FRAMES * CHIPS).reshape(-1, CHIPS) * np.float32(2) - 1

# Format 2 takes the second data chip of nine frames in sixteen for the stamp and the binding.
_taken = np.flatnonzero(np.arange(PATTERN_FRAMES) * 9 % 16 < 9)
_stamped = np.arange(len(_taken)) * 11 % 36 < 11
STAMP_FRAMES, BINDING_FRAMES = _taken[_stamped], _taken[~_stamped]

_payload = np.ones((PATTERN_FRAMES, _HALF), np.bool_)
_payload[_taken, 1] = False
_first_format = np.resize(public_order("ripple/1/bits", WORD_BITS), (PATTERN_FRAMES, _HALF))
# For each format's code, the word's bit in each frame's data chips; its length if there is none.
WORD_PLACES = {
    TRELLIS: np.where(_payload, np.cumsum(_payload).reshape(-1, _HALF) - 1, _payload.sum()),
    BCH: _first_format,  # any 64 frames in a row cover the whole word once
}


def data_signs(code: Code, word: Bits) -> Floats:
    """Each frame's two data chips over their public signs: ±1, or 0 where the word has no bit."""
    signs: Floats = np.append(word * np.float32(2) - 1, np.float32(0))[WORD_PLACES[code]]
    return signs


def chips_for(code: Code, word: Bits) -> Floats:
    """The ±1 chips of one whole pattern, a row for each frame. Stamp and binding come later."""
    chips, data = SIGNS.copy(), data_signs(code, word)
    chips[np.arange(PATTERN_FRAMES)[:, None], DATA_SLOTS] *= np.where(data == 0, 1, data)
    return chips


def marker_window(length: int) -> Floats:
    """Applied twice, its squares sum to one at half overlap."""
    return np.sin(np.pi * (np.arange(length) + 0.5) / length).astype(np.float32)


def reader_window() -> Floats:
    return spectra.HANN.copy()
