"""Reading with the true alignment given, which tells lost sync from a destroyed mark."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from laidline_stream.base.arrays import Floats
from laidline_stream.carriers import Weights, load_carrier
from laidline_stream.carriers.base import Carrier
from laidline_stream.carriers.ripple import layout, tracker
from laidline_stream.carriers.ripple.history import BELIEFS
from laidline_stream.carriers.ripple.pool import add_soft_bits
from laidline_stream.carriers.ripple.scanner import BLOCK
from laidline_stream.payload.trellis import TRELLIS

# Hop h ends at sample HOP * (h + 1), and speaks of the frame centred this much earlier.
_DELAY = layout.READER_WINDOW // 2 + layout.READER_LOOKAHEAD * layout.HOP


def aligned_beliefs(carrier: Carrier[Any], audio: Floats, starts: NDArray[np.integer]) -> Floats:
    """The four chips, from -1 to 1, of frames that the marker centred on these 8 kHz samples."""
    scanner = carrier.scanner()
    carrier.score([scanner], np.pad(audio, (0, BLOCK + -len(audio) % BLOCK))[None])
    beliefs = np.array(scanner.scored)[:, :BELIEFS].reshape(-1, layout.CHIPS)
    aligned: Floats = beliefs[np.rint((starts + _DELAY) / layout.HOP).astype(int) - 1]
    return aligned


def aligned_soft_bits(audio: Floats, frame_starts: ArrayLike, weights: Weights = None) -> Floats:
    """Format 2's log-likelihood ratios from 8 kHz audio.

    `frame_starts[k]` is where the marker's input at 20 k ms lies in `audio`; negative if absent.
    """
    starts = np.asarray(frame_starts)
    frames = np.flatnonzero((starts >= 0) & (starts < len(audio)))
    beliefs = aligned_beliefs(load_carrier("ripple", weights), audio, starts[frames])
    frames %= layout.PATTERN_FRAMES
    placed = np.zeros(len(frames), tracker.PLACED)
    placed["frame"] = frames
    signed = beliefs * layout.SIGNS[frames]
    placed["chips"][:, 2:] = np.take_along_axis(signed, layout.DATA_SLOTS[frames], 1)
    soft = np.zeros(len(TRELLIS.mask), np.float32)
    add_soft_bits(placed, layout.WORD_PLACES[TRELLIS], soft)
    return soft
