"""A stream's last few seconds, and the detector's view of any block at any grid phase."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from laidline_stream.base.arrays import Floats
from laidline_stream.carriers.audioseal.layout import FRAME
from laidline_stream.carriers.audioseal.scorer import Logits, Task, Window
from laidline_stream.carriers.audioseal.speech import Flags, VoiceGate

BLOCK_FRAMES = 24  # so that three blocks, and a resampler's look-ahead, fit in 1.5 s
BLOCK = BLOCK_FRAMES * FRAME
_KEPT_BLOCKS = 17  # enough to go back to the start of a mark once its grid is found


class View(NamedTuple):
    phase: int  # frames start this many samples after a multiple of FRAME
    inverted: bool = False

    def moved(self, samples: int) -> View:
        return View((self.phase + samples) % FRAME, self.inverted)

    def is_near(self, other: View, samples: int) -> bool:
        apart = (self.phase - other.phase) % FRAME
        return self.inverted == other.inverted and min(apart, FRAME - apart) <= samples


class Tape:
    """Blocks are numbered from the start of the stream."""

    def __init__(self) -> None:
        self.oldest = 0
        self._end = 0
        self._gate = VoiceGate()
        self._audio: dict[int, Floats] = {-1: np.zeros(BLOCK, np.float32)}
        self._speech: dict[int, Flags] = {}
        self._scored: dict[int, dict[View, Logits]] = {}

    def extend(self, audio: Floats) -> range:
        """Add whole blocks, and return their numbers."""
        first = self._end
        for block in audio.reshape(-1, BLOCK):
            self._audio[self._end], self._speech[self._end] = block.copy(), self._gate(block)
            self._end += 1
        return range(first, self._end)

    def release(self, block: int) -> None:
        """`block` has been dealt with."""
        self._scored = {later: views for later, views in self._scored.items() if later > block}
        while self.oldest <= block - _KEPT_BLOCKS:
            del self._audio[self.oldest - 1], self._speech[self.oldest]
            self.oldest += 1

    def speech(self, block: int) -> Flags:
        return self._speech[block]

    def audio(self, block: int, early: int = 0) -> Floats:
        """The block and the frame before it, all taken `early` samples sooner.

        With that extra frame, windows at different phases leave no sample out between them.
        """
        before, own = self._audio[block - 1], self._audio[block]
        return np.concatenate([before[BLOCK - FRAME - early :], own[: BLOCK - early]])

    def look(self, wanted: Sequence[tuple[int, View]]) -> Task[list[Logits]]:
        """The BLOCK_FRAMES frames of logits for each block and view."""
        missing = [(b, view) for b, view in wanted if view not in self._scored.get(b, ())]
        if missing:
            scored = yield [self._window(block, view) for block, view in missing]
            for (block, view), logits in zip(missing, scored, strict=True):
                own_frames = Logits(logits.bits[1:], logits.presence[1:])
                self._scored.setdefault(block, {})[view] = own_frames
        return [self._scored[block][view] for block, view in wanted]

    def _window(self, block: int, view: View) -> Window:
        audio = self.audio(block, early=-view.phase % FRAME)
        return Window(-audio if view.inverted else audio, 1 + BLOCK_FRAMES)
