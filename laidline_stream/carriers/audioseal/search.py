"""Finding the 320-sample grid, which every codec and every new turn moves.

With the published weights, bits read from 4 samples early to 1 late. Around that lie confident
but wrong peaks, about 15 samples apart (the mark's own period), and a line may invert the signal.
So the search ends with several candidates, for more audio and the code to choose between.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from laidline_stream.base.arrays import Floats
from laidline_stream.base.jit import kernel
from laidline_stream.carriers.audioseal.layout import FRAME
from laidline_stream.carriers.audioseal.network import TRUNK_STRIDE
from laidline_stream.carriers.audioseal.scorer import Task, Window
from laidline_stream.carriers.audioseal.speech import Flags
from laidline_stream.carriers.audioseal.tape import View

QUICK_FRAMES = 16  # of audio, for a first search
# Inverting a narrowband mark is much like delaying it by half a period, so the other polarity's
# peak lies among this one's.
_OTHER_POLARITY_REACH = 32
_REFINED_PEAKS = (10, 6)  # at half the step, then at a quarter
_KEPT_PEAKS = 14
_KEPT_MARGIN = 0.66  # of the best
_PEAK_RADIUS = 5
# Each request is a slice of the search, after which the caller may turn to other streams.
_TRUNKS_A_REQUEST = 3
_VIEWS_A_REQUEST = 12


class Peak(NamedTuple):
    margin: float
    view: View


@kernel
def margin_of(bits: Floats, speech: Flags) -> tuple[float, float]:
    """The mean absolute bit logit over speech, and its standard error.

    The message is allowed to change once, as it does at a cell's edge.
    """
    count = bits.shape[1]
    so_far, rest = np.zeros(count), np.zeros(count)
    for frame in np.flatnonzero(speech):
        for bit in range(count):
            rest[bit] += bits[frame, bit]
    mean = variance = 0.0
    for frame in np.flatnonzero(speech):
        total = squares = 0.0
        for bit in range(count):
            so_far[bit] += bits[frame, bit]
            rest[bit] -= bits[frame, bit]
            size = abs(so_far[bit]) + abs(rest[bit])
            total, squares = total + size, squares + size * size
        if total / count > mean:
            mean, variance = total / count, max(0.0, squares / count - (total / count) ** 2)
    frames = max(1, int(speech.sum()))
    return mean / frames, (variance / count) ** 0.5 / frames


def search(
    audio: Floats, speech: Flags, *, frames: int, step: int, inverted: bool
) -> Task[list[Peak]]:
    """The likeliest grids, best first, from the loudest `frames` frames of a block.

    `audio` has one frame more than `speech`, at the front. `inverted` is the polarity in which
    the whole grid is swept, every `step` samples.
    """
    level = np.sqrt(np.square(audio[FRAME:]).reshape(-1, FRAME).mean(axis=1)) * speech
    first = int(np.convolve(level, np.ones(frames), "valid").argmax())
    stretch = _Stretch(audio[first * FRAME :][: (frames + 1) * FRAME], speech[first:][:frames])

    yield from stretch.sweep(step, inverted)
    centre = stretch.peaks(1)[0].view
    reach = range(-_OTHER_POLARITY_REACH, _OTHER_POLARITY_REACH + 1, step)
    yield from stretch.visit([View(centre.phase, not inverted).moved(by) for by in reach])
    # The sweep may have caught only the true peak's shoulder, so it can rank below false ones.
    for count in _REFINED_PEAKS:
        step //= 2
        rough = stretch.peaks(count)
        yield from stretch.visit([peak.view.moved(by) for peak in rough for by in (-step, step)])
    return stretch.peaks(_KEPT_PEAKS)


class _Stretch:
    def __init__(self, audio: Floats, speech: Flags) -> None:
        self._audio = {False: audio, True: -audio}
        self._speech = speech
        self._frames = len(speech)
        self._margins: dict[View, float] = {}

    def sweep(self, step: int, inverted: bool) -> Task[None]:
        shifts = range(0, FRAME, TRUNK_STRIDE)
        length = self._frames * FRAME + shifts[-1]
        residues = range(0, TRUNK_STRIDE, step)
        for first in range(0, len(residues), _TRUNKS_A_REQUEST):
            starts = residues[first : first + _TRUNKS_A_REQUEST]
            yield from self._score(
                [
                    Window(self._audio[inverted][at:][:length], self._frames, shifts)
                    for at in starts
                ],
                [View(at + shift, inverted) for at in starts for shift in shifts],
            )

    def visit(self, views: Sequence[View]) -> Task[None]:
        new = [view for view in dict.fromkeys(views) if view not in self._margins]
        length = self._frames * FRAME
        for first in range(0, len(new), _VIEWS_A_REQUEST):
            some = new[first : first + _VIEWS_A_REQUEST]
            crops = [self._audio[view.inverted][view.phase :][:length] for view in some]
            yield from self._score([Window(crop, self._frames) for crop in crops], some)

    def peaks(self, count: int) -> list[Peak]:
        found: list[Peak] = []
        for view, margin in sorted(self._margins.items(), key=lambda item: -item[1]):
            if len(found) < count and not any(view.is_near(p.view, _PEAK_RADIUS) for p in found):
                found.append(Peak(margin, view))
        return [peak for peak in found if peak.margin >= _KEPT_MARGIN * found[0].margin]

    def _score(self, windows: Sequence[Window], views: Sequence[View]) -> Task[None]:
        for view, logits in zip(views, (yield windows), strict=True):
            self._margins[view] = margin_of(logits.bits, self._speech)[0]
