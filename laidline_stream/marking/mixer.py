"""Adds a carrier's mark to the audio it was made for, without clipping or breaking silence."""

import numpy as np

from laidline_stream.audio.pcm import EMPTY
from laidline_stream.base.arrays import Floats
from laidline_stream.base.jit import kernel

# The mark fades over this long around digital silence and near full scale, since cutting
# it at one sample would click. It is also all the delay that mixing adds.
FADE_SECONDS = 0.002
_CEILING = 32766 / 32768  # short of full scale, so that nothing even looks clipped


@kernel
def _mix(audio: Floats, mark: Floats, fade: int) -> tuple[Floats, Floats, Floats]:
    """The sum, less `2 * fade` samples of context at each end, and the audio and mark to keep."""
    count = len(mark)
    out = np.empty(max(0, count - 4 * fade), np.float32)
    allowed = np.ones(count, np.float32)
    zeros, limited = 0, False
    for i in range(count):
        zeros = zeros + 1 if audio[i] == 0 else 0
        if zeros >= fade:  # shorter runs are just quiet speech crossing zero
            allowed[i - fade + 1 if zeros == fade else i : i + 1] = 0
            limited = True
        elif abs(audio[i] + mark[i]) > max(_CEILING, abs(audio[i])):
            outward = audio[i] if mark[i] > 0 else -audio[i]
            allowed[i] = (max(_CEILING, abs(audio[i])) - outward) / abs(mark[i])
            limited = True
    if limited:
        step = np.float32(1 / fade)
        for i in range(1, count):
            allowed[i] = min(allowed[i], allowed[i - 1] + step)
        for i in range(count - 2, -1, -1):
            allowed[i] = min(allowed[i], allowed[i + 1] + step)
    dry, share, wet = audio[2 * fade :], allowed[2 * fade :], mark[2 * fade :]
    for i in range(len(out)):
        out[i] = dry[i] + share[i] * wet[i]
    return out, audio[len(out) :].copy(), mark[len(out) :].copy()


class Mixer:
    """Holds audio until its mark arrives."""

    def __init__(self, sample_rate: int) -> None:
        self._fade = round(FADE_SECONDS * sample_rate)
        self._context = np.zeros(2 * self._fade, np.float32)
        self.discard()

    def discard(self) -> None:
        self._audio: Floats = self._context
        self._mark: Floats = self._context

    @property
    def held_samples(self) -> int:
        return len(self._audio) - len(self._context)

    def feed(self, audio: Floats, mark: Floats) -> Floats:
        self._audio = np.concatenate((self._audio, audio))
        if not len(mark):
            return EMPTY
        mark = np.concatenate((self._mark, mark))
        out, self._audio, self._mark = _mix(self._audio, mark, self._fade)
        return out

    def flush(self, mark: Floats) -> Floats:
        out = self.feed(self._context, np.concatenate((mark, self._context)))
        self.discard()
        return out
