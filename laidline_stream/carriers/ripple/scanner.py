"""One stream's search for ripple: cheap while nothing shows, aligning bits once something does."""

import math
from collections import deque

import numpy as np

from laidline_stream.base.arrays import Floats
from laidline_stream.carriers.base import Evidence, Read
from laidline_stream.carriers.ripple import layout, tracker
from laidline_stream.carriers.ripple.pool import Pool
from laidline_stream.carriers.ripple.support import MARKED, Support
from laidline_stream.carriers.speech import detector
from laidline_stream.payload.code import WORD_BITS

BLOCK = tracker.BLOCK_HOPS * layout.HOP
BLOCK_SECONDS = BLOCK / layout.RATE
HISTORY_BLOCKS = 90  # how far back bits are recovered once a weak mark shows
LAG_BLOCKS = 6  # alignment is final this long after the audio
# Blocks between alignments, before and after a word has been settled.
EAGER, RELAXED = 1, 5

DOUBTFUL_BLOCKS = 3  # the newest can look marked by luck, with nothing after them to object
MOST_PATIENCE = 8.0


class RippleScanner:
    def __init__(self, state: Floats) -> None:
        self.state = state
        self.overlap = np.zeros(layout.READER_WINDOW - layout.HOP, np.float32)
        self.speech_state = detector.new_state()
        # Each block's beliefs, and whether it is speech and sound.
        self.scored: deque[tuple[Floats, list[bool]]] = deque()
        self._pool = Pool()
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
        beliefs, (is_speech, is_sound) = self.scored.popleft()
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
        return self._align(speech, sound, score)

    def finish(self) -> Evidence:
        if not self._locked:
            return Evidence(0.0, 0.0)
        self._unread_seconds = math.inf
        return self._align(0.0, 0.0, tracker.THRESHOLD)

    def forget(self, read: Read | None) -> None:
        if read is None:
            self._pool.end_piece()
            self._release()
        else:
            self._pool.forget(read)
            self._spent_blocks = len(self._unaligned)
            self._interval = RELAXED

    def _align(self, speech: float, sound: float, score: float) -> Evidence:
        blocks = len(self._unaligned)
        final = max(0, blocks - LAG_BLOCKS)
        each_beliefs, is_speech, is_sound = zip(*self._unaligned, strict=True)
        beliefs = np.concatenate(each_beliefs)
        pauses = np.array([_pause_chance(flag) for flag in is_sound], np.float32)
        bits = np.zeros((blocks, WORD_BITS), np.float32)
        marked = tracker.align(self._checkpoint, beliefs, pauses, final, bits)
        bits[: self._spent_blocks] = 0
        soft = 2 * np.arctanh(np.clip(bits, -0.995, 0.995))

        for block in range(final):
            self._unaligned.popleft()
            if block >= self._spent_blocks and marked[block] > 0.1:
                self._pool.add(soft[block], marked[block] * BLOCK_SECONDS)
            if marked[block] < 0.5:
                self._pool.end_piece()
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
        if self._unread_seconds > 0.05 * self._pool.seconds + 0.02:
            self._unread_seconds = 0.0
            reads = self._pool.reads(soft[final:].sum(0))
        return Evidence(
            speech,
            score,
            sound=sound,
            present=True,
            supported=supported,
            age=(blocks + 1 - int(np.argmax(marked > 0.5))) * BLOCK_SECONDS,
            patience=self._patience(),
            reads=reads,
        )

    def _patience(self) -> float:
        unjudged = (RELAXED + DOUBTFUL_BLOCKS) * BLOCK_SECONDS
        return min(MOST_PATIENCE, unjudged + self._support.seconds_to_show)


def _pause_chance(is_sound: bool) -> float:
    return tracker.PAUSE_IN_SPEECH if is_sound else tracker.PAUSE_IN_QUIET
