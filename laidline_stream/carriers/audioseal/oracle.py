"""Reading with the alignment given, to tell what a path destroys from what the search misses."""

import numpy as np
from numpy.typing import NDArray

from laidline_stream.base.arrays import Floats
from laidline_stream.carriers.audioseal.carrier import AudioSeal
from laidline_stream.carriers.audioseal.cells import Cycle
from laidline_stream.carriers.audioseal.layout import CELL_BITS, CELL_FRAMES, CELLS, FRAME
from laidline_stream.carriers.audioseal.scorer import Window
from laidline_stream.carriers.audioseal.speech import VoiceGate

_FRAMES = CELL_FRAMES // 2  # in a window: about as many as the reader scores at once
_SAMPLES = _FRAMES * FRAME


def aligned_soft_bits(
    carrier: AudioSeal, audio: Floats, frame_starts: NDArray[np.integer]
) -> Floats:
    """128 log-likelihood ratios, from 16 kHz `audio` in whichever polarity reads more strongly.

    `frame_starts[k]` is the sample of `audio` at which the marker's k-th frame begins. It may
    lie outside the audio.
    """
    padded = np.pad(audio.astype(np.float32), (_SAMPLES, 2 * _SAMPLES))
    gate = VoiceGate()
    crops, weights, places = [], [], []
    for frame in range(0, len(frame_starts), _FRAMES):
        starts = frame_starts[frame : frame + _FRAMES]
        # After a slip, the grid that most of these frames are on.
        start = int(np.sort(starts - FRAME * np.arange(len(starts)))[len(starts) // 2])
        if -_SAMPLES < start < len(audio):
            crops.append(padded[_SAMPLES + start :][:_SAMPLES])
            weights.append(gate(crops[-1]).astype(np.float32))
            places.append(frame // CELL_FRAMES)
    if not crops:
        return np.zeros(CELLS * CELL_BITS, np.float32)

    def sums(sign: int) -> Floats:
        scored = carrier.scorer([Window(sign * crop, _FRAMES) for crop in crops])
        return np.array([w @ logits.bits for w, logits in zip(weights, scored, strict=True)])

    strongest = max(sums(1), sums(-1), key=lambda total: float(np.abs(total).sum()))
    return Cycle.fold(strongest, np.sum(weights, axis=1), np.array(places)).soft().ravel()
