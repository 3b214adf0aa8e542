"""Soft bits gathered piece by piece, and the sums of them that are worth decoding."""

from dataclasses import dataclass, field

import numpy as np

from laidline_stream.base.arrays import Floats
from laidline_stream.carriers.base import Read
from laidline_stream.payload.code import WORD_BITS

PIECE_SECONDS = 1.28  # covers the word once
MAX_PIECES = 32
DISAGREEMENT = -4.0  # log Bayes factor under which two pieces are taken for different words


@dataclass(eq=False)
class _Piece:
    soft: Floats = field(default_factory=lambda: np.zeros(WORD_BITS, np.float32))
    seconds: float = 0.0


def _agree(a: Floats, b: Floats) -> bool:
    return bool(np.log1p(0.96 * np.tanh(a / 2) * np.tanh(b / 2)).sum() > DISAGREEMENT)


class Pool:
    """A piece never spans a pause, since the next turn may be another bot's."""

    def __init__(self) -> None:
        self._pieces = [_Piece()]  # the last is still growing
        self._offered: dict[Read, list[_Piece]] = {}

    @property
    def seconds(self) -> float:
        return sum(piece.seconds for piece in self._pieces)

    def add(self, soft: Floats, seconds: float) -> None:
        piece = self._pieces[-1]
        piece.soft += soft
        piece.seconds += seconds
        if piece.seconds >= PIECE_SECONDS:
            self.end_piece()

    def end_piece(self) -> None:
        if self._pieces[-1].seconds:
            self._pieces = [*self._pieces[1 - MAX_PIECES :], _Piece()]

    def reads(self, latest: Floats) -> list[Read]:
        """Sums that all end with `latest`, bits whose alignment may yet be revised.

        First everything that agrees with the newest audio. Then shorter and shorter spans, for
        when the word has changed on a line too weak to show the disagreement.
        """
        newest = self._pieces[-1]
        agreeing, total = [newest], latest + newest.soft
        for piece in reversed(self._pieces[:-1]):
            if _agree(total, piece.soft):
                agreeing.insert(0, piece)
                total = total + piece.soft
        self._offered = {Read(total): agreeing}
        span = len(agreeing) // 2
        while span >= 2:
            pieces = agreeing[-span:]
            self._offered[Read(sum((piece.soft for piece in pieces), latest))] = pieces
            span //= 2
        return list(self._offered)

    def forget(self, read: Read) -> None:
        """Drop its pieces and all before them. Another bot's turns in between stay."""
        used = self._offered[read]
        later = self._pieces[self._pieces.index(used[0]) :]
        self._pieces = [*(piece for piece in later if piece not in used), _Piece()]
