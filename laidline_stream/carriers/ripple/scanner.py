"""One stream's search for ripple: cheap while nothing shows, aligning bits once something does."""

import math
from collections import deque
from itertools import islice
from typing import Any

import numpy as np
from numpy.typing import NDArray

from laidline_stream.base.arrays import Floats
from laidline_stream.carriers.base import Evidence, Read
from laidline_stream.carriers.ripple import envelope, layout, tracker
from laidline_stream.carriers.ripple.heard import BLOCK_SECONDS, RUN_UP_BLOCKS, Stretch, stretch_of
from laidline_stream.carriers.ripple.pool import Pool
from laidline_stream.carriers.ripple.support import MARKED, Support
from laidline_stream.carriers.speech import detector

BLOCK = tracker.BLOCK_HOPS * layout.HOP
HISTORY_BLOCKS = 90  # how far back bits are recovered once a weak mark shows
LAG_BLOCKS = 6  # alignment is final this long after the audio
# Blocks between alignments, before and after a word has been settled.
EAGER, RELAXED = 1, 5

DOUBTFUL_BLOCKS = 3  # the newest can look marked by luck, with nothing after them to object
MOST_PATIENCE = 8.0

_NO_POWER = np.zeros((tracker.BLOCK_HOPS, envelope.BANDS), np.float32)


class RippleScanner:
    def __init__(self, state: Floats) -> None:
        self.state = state
        self.overlap = np.zeros(layout.READER_WINDOW - layout.HOP, np.float32)
        self.speech_state = detector.new_state()
        # Each block's beliefs and band powers, and whether it is speech and sound.
        self.scored: deque[tuple[Floats, Floats, list[bool]]] = deque()
        self._pools = [Pool(code) for code in layout.WORD_PLACES]  # the likelier format first
        self._powers = deque([_NO_POWER] * RUN_UP_BLOCKS, HISTORY_BLOCKS + RUN_UP_BLOCKS)
        self._was_speech = False  # the block before those unaligned
        self._hop = 0
        self._release()

    def _release(self) -> None:
        self._banks = tracker.new_banks()
        self._checkpoint = tracker.new_checkpoint()
        self._locked = False
        self._unaligned: deque[tuple[Floats, bool, bool]] = deque(maxlen=HISTORY_BLOCKS)
        self._spent_blocks = 0  # of those, how many already fed a settled word
        self._fresh_blocks = 0
        self._interval = EAGER
        self._unread_seconds = 0.0
        self._support = Support(BLOCK_SECONDS)

    def step(self) -> Evidence:
        beliefs, powers, (is_speech, is_sound) = self.scored.popleft()
        self._powers.append(powers.copy())
        speech, sound = BLOCK_SECONDS * is_speech, BLOCK_SECONDS * is_sound
        score = tracker.search(self._banks, self._hop, beliefs, _pause_chance(is_sound))
        self._hop += tracker.BLOCK_HOPS
        self._unaligned.append((beliefs.copy(), is_speech, is_sound))
        self._fresh_blocks += 1
        self._locked |= score >= tracker.THRESHOLD
        if not self._locked:
            return Evidence(speech, score, sound=sound)
        if self._fresh_blocks < self._interval:
            return Evidence(speech, score, sound=sound, patience=self._patience())
        return self._align(speech, sound, score, LAG_BLOCKS)

    def finish(self) -> Evidence:
        if not self._locked:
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
            self._spent_blocks = len(self._unaligned)
            self._interval = RELAXED

    def _align(self, speech: float, sound: float, score: float, lag: int) -> Evidence:
        blocks = len(self._unaligned)
        final = max(0, blocks - lag)
        each_beliefs, is_speech, is_sound = zip(*self._unaligned, strict=True)
        beliefs = np.concatenate(each_beliefs)
        pauses = np.array([_pause_chance(flag) for flag in is_sound], np.float32)
        marked, placed = tracker.align(self._checkpoint, beliefs, pauses, final)
        starts = np.searchsorted(placed["block"], np.arange(blocks + 1)).tolist()
        stretch = self._stretch(placed[: starts[final]], final) if final else None

        for block, share in enumerate(marked[:final].tolist()):
            self._was_speech = self._unaligned.popleft()[1]
            for pool in self._pools:
                if block >= self._spent_blocks and share > 0.1:
                    pool.add(placed[starts[block] : starts[block + 1]], share * BLOCK_SECONDS)
                if share < 0.5:
                    pool.end_piece()
        recent = placed[starts[min(blocks, max(final, self._spent_blocks))] :]
        self._spent_blocks = max(0, self._spent_blocks - final)

        fresh, self._fresh_blocks = min(blocks, self._fresh_blocks), 0
        supported, each = False, beliefs.reshape(blocks, -1)
        for block in range(blocks)[-fresh - DOUBTFUL_BLOCKS : -DOUBTFUL_BLOCKS]:
            # Marked music supports a mark, but only speech counts against one.
            if is_speech[block] or (is_sound[block] and marked[block] >= MARKED):
                supported |= self._support.hear(each[block], marked[block])
        self._unread_seconds += float(marked[blocks - fresh :].sum()) * BLOCK_SECONDS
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
            age=(blocks + 1 - int(np.argmax(marked > 0.5))) * BLOCK_SECONDS,
            patience=self._patience(),
            reads=reads,
            placed=stretch,
        )

    def _stretch(self, placed: NDArray[Any], blocks: int) -> Stretch:
        """The oldest `blocks` of those unaligned."""
        unaligned = len(self._unaligned)
        first = len(self._powers) - unaligned - RUN_UP_BLOCKS
        powers = np.concatenate(list(islice(self._powers, first, first + RUN_UP_BLOCKS + blocks)))
        # A block's chips were sent about a block earlier, so they go with that one's speech.
        speech = [self._was_speech, *(flags[1] for flags in islice(self._unaligned, blocks - 1))]
        return stretch_of((unaligned + 1) * BLOCK_SECONDS, speech, placed, powers)

    def _patience(self) -> float:
        unjudged = (RELAXED + DOUBTFUL_BLOCKS) * BLOCK_SECONDS
        return min(MOST_PATIENCE, unjudged + self._support.seconds_to_show)


def _pause_chance(is_sound: bool) -> float:
    return tracker.PAUSE_IN_SPEECH if is_sound else tracker.PAUSE_IN_QUIET
