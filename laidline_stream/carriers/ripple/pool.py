"""Soft bits gathered piece by piece, and the sums of them that are worth decoding."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from laidline_stream.base.arrays import Floats
from laidline_stream.base.jit import kernel
from laidline_stream.carriers.base import Read
from laidline_stream.carriers.ripple.layout import WORD_PLACES
from laidline_stream.payload.code import BCH, Code

PIECE_SECONDS = 1.28  # covers format 1's word once
MAX_PIECES = 32
DISAGREEMENT = -4.0  # log Bayes factor under which two pieces are taken for different words


@dataclass(eq=False)
class _Piece:
    soft: Floats
    seconds: float = 0.0


@kernel
def add_soft_bits(placed: NDArray[Any], places: NDArray[np.intp], soft: Floats) -> None:
    """Add the data chips of `tracker.PLACED` frames to a word's log-likelihood ratios."""
    for one in placed:
        for chip in range(2):
            place = places[one.frame, chip]
            if place < len(soft):
                soft[place] += 2 * np.arctanh(min(max(one.chips[2 + chip], -0.995), 0.995))


@kernel
def _agree(a: Floats, b: Floats) -> bool:
    nats = 0.0
    for i in range(len(a)):
        if a[i] != 0 and b[i] != 0:
            nats += np.log1p(0.96 * np.tanh(a[i] / 2) * np.tanh(b[i] / 2))
    return nats > DISAGREEMENT


class Pool:
    """A piece never spans a pause, since the next turn may be another bot's."""

    def __init__(self, code: Code) -> None:
        self.code = code
        self._places = WORD_PLACES[code]
        self._pieces = [self._new_piece()]  # the last is still growing
        self._offered: dict[Read, list[_Piece]] = {}

    def _new_piece(self) -> _Piece:
        return _Piece(np.zeros(len(self.code.mask), np.float32))

    @property
    def seconds(self) -> float:
        return sum(piece.seconds for piece in self._pieces)

    def add(self, placed: NDArray[Any], seconds: float) -> None:
        piece = self._pieces[-1]
        add_soft_bits(placed, self._places, piece.soft)
        piece.seconds += seconds
        if piece.seconds >= PIECE_SECONDS:
            self.end_piece()

    def end_piece(self) -> None:
        if self._pieces[-1].seconds:
            self._pieces = [*self._pieces[1 - MAX_PIECES :], self._new_piece()]

    def reads(self, recent: NDArray[Any]) -> list[Read]:
        """Sums that all end with `recent`, frames whose alignment may yet be revised.

        First everything that agrees with the newest audio. Then shorter and shorter spans, for
        when the word has changed on a line too weak to show the disagreement.
        """
        newest, latest = self._pieces[-1], self._new_piece().soft
        add_soft_bits(recent, self._places, latest)
        agreeing, total = [newest], latest + newest.soft
        for piece in reversed(self._pieces[:-1]):
            if _agree(total, piece.soft):
                agreeing.insert(0, piece)
                total = total + piece.soft
        self._offered = {Read(total, code=self.code): agreeing}
        span = len(agreeing) // 2
        # A long word's pieces share no bits, so even a clean line shows no disagreement.
        while span >= (2 if self.code is BCH else 1):
            pieces = agreeing[-span:]
            soft = sum((piece.soft for piece in pieces), latest)
            self._offered[Read(soft, code=self.code)] = pieces
            span //= 2
        return list(self._offered)

    def forget(self, read: Read) -> None:
        """Drop its pieces and all before them. Another bot's turns in between stay."""
        used = self._offered.get(read, self._pieces)
        later = self._pieces[self._pieces.index(used[0]) :]
        self._pieces = [*(piece for piece in later if piece not in used), self._new_piece()]
