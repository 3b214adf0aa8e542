"""Keeps the marked stretches of a stream's latest audio, which alone may go to an issuer."""

from collections import deque
from itertools import islice
from typing import NamedTuple

from laidline_stream.carriers.base import Evidence

_KEPT_BLOCKS = 150
# Of a longer pause, its start and its end are kept. The pattern runs on through a pause for
# breath, and a cut there would cost the issuer its place.
_PAUSE_BLOCKS, _ONSET_BLOCKS = 30, 3
_RUN_UP_SECONDS = 0.4  # a chip binds the speech just before it
_TAIL_BLOCKS = 10


class Block(NamedTuple):
    end: float  # in the stream
    pcm: bytes
    speech: bool
    sound: bool


class Tape:
    def __init__(self) -> None:
        self._marked: deque[Block] = deque(maxlen=_KEPT_BLOCKS)
        self._unsure: deque[Block] = deque(maxlen=_KEPT_BLOCKS)  # since the mark last showed
        self._quiet = 0

    def hear(self, pcm: bytes, evidence: Evidence, end: float) -> None:
        self._unsure.append(Block(end, pcm, evidence.speech > 0, evidence.sound > 0))
        self._quiet = 0 if evidence.sound or evidence.speech else self._quiet + 1
        if self._quiet > _PAUSE_BLOCKS and len(self._unsure) > _ONSET_BLOCKS:
            del self._unsure[-_ONSET_BLOCKS - 1]

    def mark_starts(self, start: float) -> None:
        while self._unsure and self._unsure[0].end <= start - _RUN_UP_SECONDS:
            self._unsure.popleft()
        self.mark_shows()

    def mark_shows(self) -> None:
        self._marked += self._unsure
        self._unsure.clear()

    def stream_ends(self) -> None:
        """Under a mark that had no time to show again."""
        self._marked += islice(self._unsure, _TAIL_BLOCKS)
        self._unsure.clear()

    def marked_after(self, t: float) -> list[Block]:
        return [block for block in self._marked if block.end > t]
