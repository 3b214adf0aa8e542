"""What the reader made of a stream's latest blocks, a row for each."""

import numpy as np
from numpy.typing import NDArray

from laidline_stream.base.arrays import Floats
from laidline_stream.base.jit import kernel
from laidline_stream.carriers.ripple import envelope, layout, tracker
from laidline_stream.carriers.ripple.tracker import BLOCK_HOPS

HISTORY_BLOCKS = 90  # how far back bits are recovered once a weak mark shows
RUN_UP_BLOCKS = 4  # of band powers, for the features of a stretch's first frames

# A row has each hop's beliefs, then each hop's band powers, then two flags.
BELIEFS = BLOCK_HOPS * layout.CHIPS
SPEECH = BELIEFS + BLOCK_HOPS * envelope.BANDS
SOUND, _WIDTH = SPEECH + 1, SPEECH + 2
_ROWS = HISTORY_BLOCKS + RUN_UP_BLOCKS


def rows_of(logits: Floats, powers: Floats, flags: NDArray[np.bool_]) -> Floats:
    """By stream and block. A belief is tanh(logit / 2)."""
    shape = (*flags.shape[:2], -1)
    return np.concatenate((np.tanh(0.5 * logits).reshape(shape), powers.reshape(shape), flags), 2)


def new_history() -> Floats:
    """A ring, with silence before block 0. A short stream touches little of it."""
    history = np.empty((_ROWS, _WIDTH), np.float32)
    history[-RUN_UP_BLOCKS:] = 0
    return history


@kernel
def _pause_chance(is_sound: float) -> float:
    return tracker.PAUSE_IN_SPEECH if is_sound else tracker.PAUSE_IN_QUIET


@kernel
def add_block(history: Floats, block: int, row: Floats, banks: Floats) -> tuple[float, bool, bool]:
    """Keep the row and search it. Returns the score, and whether it is speech and sound."""
    for i in range(_WIDTH):
        history[block % _ROWS, i] = row[i]
    beliefs = row[:BELIEFS].reshape(BLOCK_HOPS, layout.CHIPS)
    score = tracker.search(banks, block * BLOCK_HOPS, beliefs, _pause_chance(row[SOUND]))
    return score, row[SPEECH] > 0, row[SOUND] > 0


@kernel
def recall(history: Floats, first: int, end: int) -> tuple[Floats, Floats, Floats, Floats]:
    """These blocks' beliefs by hop and chances of a pause, then their powers and flags.

    The powers start RUN_UP_BLOCKS earlier, and the flags one block earlier.
    """
    rows = np.empty((RUN_UP_BLOCKS + end - first, _WIDTH), np.float32)
    for n in range(len(rows)):
        row = history[(first - RUN_UP_BLOCKS + n) % _ROWS]
        for i in range(_WIDTH):
            rows[n, i] = row[i]
    pauses = np.empty(end - first, np.float32)
    for n in range(len(pauses)):
        pauses[n] = _pause_chance(rows[RUN_UP_BLOCKS + n, SOUND])
    beliefs = rows[RUN_UP_BLOCKS:, :BELIEFS].copy().reshape(-1, layout.CHIPS)
    powers = rows[:, BELIEFS:SPEECH].copy().reshape(-1, envelope.BANDS)
    return beliefs, pauses, powers, rows[RUN_UP_BLOCKS - 1 :, SPEECH:].copy()
