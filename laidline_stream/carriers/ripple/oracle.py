"""Reading with the true alignment given, which tells lost sync from a destroyed mark."""

import numpy as np
from numpy.typing import ArrayLike

from laidline_stream.base.arrays import Floats
from laidline_stream.carriers import Weights, load_carrier
from laidline_stream.carriers.ripple import layout
from laidline_stream.carriers.ripple.scanner import BLOCK
from laidline_stream.payload.code import WORD_BITS

# Hop h ends at sample HOP * (h + 1), and speaks of the frame centred this much earlier.
_DELAY = layout.READER_WINDOW // 2 + layout.READER_LOOKAHEAD * layout.HOP


def aligned_soft_bits(audio: Floats, frame_starts: ArrayLike, weights: Weights = None) -> Floats:
    """The codeword's log-likelihood ratios from 8 kHz audio.

    `frame_starts[k]` is where the marker's input at 20 k ms lies in `audio`; negative if absent.
    """
    carrier = load_carrier("ripple", weights)
    scanner = carrier.scanner()
    carrier.score([scanner], np.pad(audio, (0, BLOCK + -len(audio) % BLOCK))[None])
    beliefs = np.concatenate([block for block, _ in scanner.scored])

    starts = np.asarray(frame_starts)
    frames = np.flatnonzero((starts >= 0) & (starts < len(audio)))
    hops = np.rint((starts[frames] + _DELAY) / layout.HOP).astype(int) - 1
    frames %= layout.PATTERN_FRAMES
    signed = np.clip(beliefs[hops] * layout.SIGNS[frames], -0.995, 0.995)
    soft = 2 * np.arctanh(np.take_along_axis(signed, layout.DATA_SLOTS[frames], 1))
    return np.bincount(layout.DATA_BITS[frames].ravel(), soft.ravel(), WORD_BITS).astype(np.float32)
