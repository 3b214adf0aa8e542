"""One stream's search for ripple: cheap while nothing shows, aligning bits once something does."""

import math
from collections import deque
from itertools import pairwise

import numpy as np

from laidline_stream.base.arrays import Floats
from laidline_stream.carriers.base import Evidence, Read
from laidline_stream.carriers.ripple import layout, tracker
from laidline_stream.carriers.ripple.heard import BLOCK_SECONDS, stretch_of
from laidline_stream.carriers.ripple.history import HISTORY_BLOCKS, add_block, new_history, recall
from laidline_stream.carriers.ripple.pool import Pool
from laidline_stream.carriers.ripple.support import MARKED, Support
from laidline_stream.carriers.speech import detector

BLOCK = tracker.BLOCK_HOPS * layout.HOP
LAG_BLOCKS = 6  # alignment is final this long after the audio
# Blocks between alignments, before and after a word has been settled.
EAGER, RELAXED = 1, 5

DOUBTFUL_BLOCKS = 3  # the newest can look marked by luck, with nothing after them to object
MOST_PATIENCE = 8.0
_LUCKY_BLOCKS, _GAP_BLOCKS = 10, 20  # so few that look marked, before so many of unmarked speech


class RippleScanner:
    def __init__(self, memory: Floats) -> None:
        self.memory = memory  # samples that the next spectra overlap, then the reader's state
        self.speech_state = detector.new_state()
        self.scored: deque[Floats] = deque()  # see `history.rows_of`
        self._pools = [Pool(code) for code in layout.WORD_PLACES]  # the likelier format first
        self._history = new_history()
        self._blocks = 0
        self._release()

    def _release(self) -> None:
        self._banks = tracker.new_banks()
        self._checkpoint: Floats | None = None  # of the alignment, once a mark has shown
        self._aligned_to = self._looked_to = self._spent_to = self._blocks
        self._interval = EAGER
        self._unread_seconds = 0.0
        self._support = Support(BLOCK_SECONDS)
        self._score = 0.0

    @property
    def wanted_blocks(self) -> int:
        if self._checkpoint is None:
            return math.ceil((tracker.THRESHOLD - self._score) / tracker.MOST_BLOCK_NATS)
        return self._interval - (self._blocks - self._looked_to)

    def step(self) -> Evidence:
        row = self.scored.popleft()
        score, is_speech, is_sound = add_block(self._history, self._blocks, row, self._banks)
        speech, sound = BLOCK_SECONDS * is_speech, BLOCK_SECONDS * is_sound
        self._blocks += 1
        if self._checkpoint is None:
            if score < tracker.THRESHOLD:
                self._score = score
                return Evidence(speech, score, sound=sound)
            self._checkpoint = tracker.new_checkpoint()
        if self._blocks - self._looked_to < self._interval:
            return Evidence(speech, score, sound=sound, patience=self._patience())
        return self._align(speech, sound, score, LAG_BLOCKS)

    def finish(self) -> Evidence:
        if self._checkpoint is None:
            return Evidence(0.0, 0.0)
        self._unread_seconds = math.inf
        return self._align(0.0, 0.0, tracker.THRESHOLD, 0)

    def forget(self, read: Read | None) -> None:
        if read is None:
            for pool in self._pools:
                pool.end_piece()
            self._release()
        else:
            for pool in self._pools:
                pool.forget(read)
            self._pools.sort(key=lambda pool: pool.code is not read.code)
            self._spent_to = self._blocks  # these have fed a settled word
            self._interval = RELAXED

    def _align(self, speech: float, sound: float, score: float, lag: int) -> Evidence:
        assert self._checkpoint is not None
        first = max(self._aligned_to, self._blocks - HISTORY_BLOCKS)
        blocks = self._blocks - first
        final, spent = max(0, blocks - lag), max(0, self._spent_to - first)
        fresh = min(blocks, self._blocks - self._looked_to)
        self._aligned_to, self._looked_to = first + final, self._blocks

        beliefs, pauses, powers, flags = recall(self._history, first, self._blocks)
        shares, placed = tracker.align(self._checkpoint, beliefs, pauses, final)
        marked: list[float] = shares.tolist()
        starts = placed["block"].searchsorted(np.arange(blocks + 1)).tolist()
        stretch = None
        if final:
            # A block's chips were sent about a block earlier, so they go with that one's speech.
            age, was_speech = (blocks + 1) * BLOCK_SECONDS, flags[:final, 0] > 0
            stretch = stretch_of(age, was_speech, placed[: starts[final]], powers)

        for block, share in enumerate(marked[:final]):
            for pool in self._pools:
                if block >= spent and share > 0.1:
                    pool.add(placed[starts[block] : starts[block + 1]], share * BLOCK_SECONDS)
                if share < 0.5:
                    pool.end_piece()
        recent = placed[starts[max(final, spent)] :]

        supported, each = False, flags[1:].tolist()
        by_block = beliefs.reshape(blocks, -1)
        mean_squares = (np.vecdot(by_block, by_block) / by_block.shape[1]).tolist()
        for block in range(blocks)[-fresh - DOUBTFUL_BLOCKS : -DOUBTFUL_BLOCKS]:
            is_speech, is_sound = each[block]
            # Marked music supports a mark, but only speech counts against one.
            if is_speech or (is_sound and marked[block] >= MARKED):
                supported |= self._support.hear(mean_squares[block], marked[block])
        self._unread_seconds += sum(marked[blocks - fresh :]) * BLOCK_SECONDS
        reads = []
        # Decoding is worth its cost only when the sum has grown by some part of itself.
        if self._unread_seconds > 0.05 * self._pools[0].seconds + 0.02:
            self._unread_seconds = 0.0
            reads = [read for pool in self._pools for read in pool.reads(recent)]
        return Evidence(
            speech,
            score,
            sound=sound,
            present=True,
            supported=supported,
            age=(blocks + 1 - _first_marked(marked, each)) * BLOCK_SECONDS,
            patience=self._patience(),
            reads=reads,
            placed=stretch,
        )

    def _patience(self) -> float:
        unjudged = (RELAXED + DOUBTFUL_BLOCKS) * BLOCK_SECONDS
        return min(MOST_PATIENCE, unjudged + self._support.seconds_to_show)


def _first_marked(shares: list[float], flags: list[list[float]]) -> int:
    """A path may begin by luck, and then wait through other speech for the real mark."""
    marked = [block for block, share in enumerate(shares) if share > 0.5]
    first = marked[0] if marked else 0
    for before, after in pairwise(marked[: _LUCKY_BLOCKS + 1]):
        if sum([is_speech for is_speech, _ in flags[before + 1 : after]]) >= _GAP_BLOCKS:
            first = after
    return first
