"""One stream's reading: presence, then the grid search, then cells to offer to the decoder."""

from collections import deque
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from laidline_stream.base.arrays import Floats
from laidline_stream.carriers.audioseal.cells import Cycle, Stretch, guess_cycles
from laidline_stream.carriers.audioseal.layout import (
    CELL_BITS,
    CELL_FRAMES,
    CELLS,
    FRAME,
    SAMPLE_RATE,
)
from laidline_stream.carriers.audioseal.lock import Candidate, Lock
from laidline_stream.carriers.audioseal.plain import plain_message
from laidline_stream.carriers.audioseal.presence import THRESHOLD, Watcher
from laidline_stream.carriers.audioseal.scorer import ScoreWindows, Task, Window, run_together
from laidline_stream.carriers.audioseal.search import QUICK_FRAMES, Peak, margin_of, search
from laidline_stream.carriers.audioseal.tape import BLOCK, BLOCK_FRAMES, Tape, View
from laidline_stream.carriers.base import Evidence, Read
from laidline_stream.carriers.speech.detector import BLOCK_SECONDS, SpeechDetector

LEAST_CELLS = 6  # some codeword fits any 4 or 5

_FRAME_SECONDS = FRAME / SAMPLE_RATE
# The work that a stream may do for each block, in frames through the whole network. A search
# takes several blocks, and other streams have their turn in between.
WORK_A_BLOCK = 330
_TRUNK_SHARE = 0.62  # of the network's arithmetic
# Searches are paid for in blocks of speech, so that no audio can keep one running for ever.
_SEARCH_PRICE = 5
_NEEDLESS_SEARCH_PRICE = 10  # more, for one that finds the grid where it was
_MOST_CREDIT = 20
# A lock that gives no word for this many blocks of bits may be on a false peak.
_FIRST_PATIENCE, _LONGEST_PATIENCE = 20, 160
_EAGER_OFFERS = 10  # one a second; after them the sums grow slowly, and one in two will do


@dataclass(frozen=True, slots=True)
class Profile:
    """How sharply the weights depend on the grid."""

    search_step: int
    presence_tries: int


BASE = Profile(search_step=4, presence_tries=1)
# Its bits read at one phase only, and its presence at about one in ten.
STREAMING = Profile(search_step=1, presence_tries=4)


@dataclass(slots=True)
class _Search:
    task: Task[list[Peak]]
    waiting_for: Sequence[Window]
    start: int  # the block to read on from
    block: int  # the block searched


def work_of(windows: Sequence[Window]) -> float:
    return sum(
        _TRUNK_SHARE * len(w.audio) / FRAME + (1 - _TRUNK_SHARE) * w.frames * len(w.shifts)
        for w in windows
    )


class AudioSealScanner:
    wanted_blocks = 1

    def __init__(self, score: ScoreWindows, profile: Profile, plain_bits: bool) -> None:
        self._score = score
        self._profile = profile
        self._plain_bits = plain_bits
        self._tape = Tape()
        self._watcher = Watcher(self._tape, profile.presence_tries)
        self._blocks: deque[int] = deque()  # given, and not yet worked on
        self._detector = SpeechDetector(SAMPLE_RATE)
        self._heard: deque[list[float]] = deque()  # their seconds of speech and of sound
        self._ready: Evidence | None = None
        self._fault: Exception | None = None
        self._block = -1
        self._work = 0.0
        self._search: _Search | None = None
        self._lock: Lock | None = None
        self._log: deque[Stretch] = deque()  # what the last lock read, while there is none
        self._last_grid: View | None = None
        self._credit = _MOST_CREDIT
        self._patience = _FIRST_PATIENCE
        self._fruitless_blocks = 0
        self._unoffered = False
        self._offers = 0
        self._next_offer = 0
        self._offered: dict[Read, Candidate] = {}

    def take(self, audio: Floats) -> Task[None]:
        """Accept whole blocks, and do now all the work that no `forget` can change.

        That is the first block, and a guess at the windows that the others will want.
        A fault waits for the next `step`, so that the other streams in the batch go on.
        """
        if self._fault is None:
            try:
                yield from self._take(audio)
            except Exception as fault:
                self._fault = fault

    def _take(self, audio: Floats) -> Task[None]:
        idle = not self._blocks and self._ready is None
        blocks = self._tape.extend(audio)
        self._blocks.extend(blocks)
        for samples in audio.reshape(-1, BLOCK):
            self._heard.append((self._detector.feed(samples).sum(0) * BLOCK_SECONDS).tolist())
        yield from self._tape.look(
            [(block, view) for block in blocks for view in self._watcher.views(block, self._grid)]
        )
        if idle and blocks:
            self._ready = yield from self._advance()

    def step(self) -> Evidence:
        if self._fault is not None:
            raise self._fault
        evidence, self._ready = self._ready, None
        return evidence or run_together(self._score, [self._advance()])[0]

    def finish(self) -> Evidence:
        self._work = np.inf
        run_together(self._score, [self._read_bits()])
        return Evidence(
            speech=0.0,
            score=self._watcher.score,
            reads=self._offer(last=True),
            plain_bits=self._plain_message(CELL_FRAMES + 12),
        )

    def forget(self, read: Read | None) -> None:
        if read is None:
            # The bits stay: on a recording of both parties, the next turn will add to them.
            self._unlock()
            self._search = None
            self._watcher.sightings.clear()
        elif self._lock:
            self._lock.settle(self._offered[read])
            self._patience, self._fruitless_blocks, self._offers = _FIRST_PATIENCE, 0, 0

    @property
    def _grid(self) -> View | None:
        lock = self._lock
        return lock.candidates[0].view if lock and lock.stale_since is None else None

    def _advance(self) -> Task[Evidence]:
        block = self._block = self._blocks.popleft()
        marked = yield from self._watcher.watch(block, self._grid)
        self._credit = min(self._credit + marked, _MOST_CREDIT)
        self._work = min(self._work, 0) + WORK_A_BLOCK
        score = self._watcher.score
        if self._lock or self._search or score >= THRESHOLD:
            yield from self._read_bits()
        present = marked and score >= THRESHOLD
        age = (block + 1) * BLOCK_FRAMES - self._watcher.onset() if present else 0
        speech, sound = self._heard.popleft()
        self._tape.release(block)
        return Evidence(
            speech=speech,
            sound=sound,
            score=score,
            present=present,
            supported=marked,
            age=age * _FRAME_SECONDS,
            reads=self._offer(),
            plain_bits=self._plain_message(2 * CELL_FRAMES),
        )

    def _read_bits(self) -> Task[None]:
        while self._work > 0:
            self._search = self._search or self._start_search()
            if self._search:
                yield from self._continue_search(self._search)
            elif self._lock and self._lock.next_block <= self._block:
                windows = 1 + len(self._lock.candidates)  # about one more goes on following drift
                if (yield from self._lock.advance()):
                    self._work -= windows * BLOCK_FRAMES
                    self._unoffered = True
                    self._fruitless_blocks += 1
            else:
                return

    def _start_search(self) -> _Search | None:
        lock, watcher = self._lock, self._watcher
        retry = self._fruitless_blocks >= self._patience
        if self._credit < _SEARCH_PRICE:
            return None
        if lock is None and watcher.score >= THRESHOLD:
            since = watcher.onset() // BLOCK_FRAMES
        elif lock and lock.stale_since is not None:
            since = lock.stale_since
        elif lock and retry:
            since = max(lock.found_at + 1, lock.next_block - 3)
        else:
            return None
        since = max(since, self._tape.oldest)
        enough = QUICK_FRAMES / 2
        hits = [
            s for s in watcher.sightings if s.block >= since and s.is_hit and s.marked >= enough
        ]
        if not hits:
            return None
        # From the first few, as later ones may already belong to another turn.
        block = max(hits[:3], key=lambda hit: hit.marked).block
        self._credit -= _SEARCH_PRICE
        self._unlock()
        if retry:
            self._patience, self._fruitless_blocks = min(2 * self._patience, _LONGEST_PATIENCE), 0
        task = search(
            self._tape.audio(block),
            self._tape.speech(block),
            frames=BLOCK_FRAMES if retry else QUICK_FRAMES,
            step=self._profile.search_step,
            inverted=bool(self._last_grid and self._last_grid.inverted) != retry,
        )
        return _Search(task, next(task), since, block)

    def _continue_search(self, pending: _Search) -> Task[None]:
        self._work -= work_of(pending.waiting_for)
        logits = yield pending.waiting_for
        try:
            pending.waiting_for = pending.task.send(logits)
        except StopIteration as end:
            peaks: list[Peak] = end.value
            if last := self._last_grid:
                if last.is_near(peaks[0].view, 3):
                    self._credit -= _NEEDLESS_SEARCH_PRICE
                elif not any(last.is_near(peak.view, 3) for peak in peaks):
                    self._fruitless_blocks = 0
                    peaks.append(Peak(0.0, last))  # one noisy search should not lose a good grid
            self._search = None
            self._lock = Lock(self._tape, peaks, self._log, pending.start, pending.block)

    def _unlock(self) -> None:
        if self._lock:
            self._log, self._last_grid = self._lock.candidates[0].log, self._lock.candidates[0].view
        self._lock = None

    def _offer(self, last: bool = False) -> list[Read]:
        self._offered = {}
        if not (self._lock and self._unoffered and (last or self._block >= self._next_offer)):
            return []
        self._unoffered = False
        guesses = [
            (candidate, cycle)
            for candidate in self._lock.candidates
            for cycle in _usable(candidate.log)
        ]
        if not guesses:
            return []
        if len(guesses) > 2 and not last:  # the best, and each of the others in turn
            guesses = [guesses[0], guesses[1 + self._offers % (len(guesses) - 1)]]
        self._offers += 1
        self._next_offer = self._block + (2 if self._offers < _EAGER_OFFERS else 4)
        for candidate, cycle in guesses:
            soft = cycle.soft()
            for turn in range(CELLS):
                read = Read(np.roll(soft, turn, axis=0).ravel(), cycle.filled == CELLS)
                self._offered[read] = candidate
        return list(self._offered)

    def _plain_message(self, least_frames: int) -> str | None:
        if not (self._plain_bits and self._lock):
            return None
        return plain_message(self._lock.candidates[0].log, least_frames)


def compile_kernels() -> None:
    """Otherwise the first marked call would hold up all the others while they compile."""
    bits = np.ones((BLOCK_FRAMES, CELL_BITS + 1), np.float32)[:, 1:]  # a slice, like the scorer's
    margin_of(bits, np.ones(BLOCK_FRAMES, np.bool_))
    guess_cycles([Stretch(0, bits, bits[:, 0])])


def _usable(log: Sequence[Stretch]) -> list[Cycle]:
    too_short = len(log) * BLOCK_FRAMES < (LEAST_CELLS - 1) * CELL_FRAMES
    if too_short or plain_message(log, 4 * CELL_FRAMES):
        return []
    return [cycle for cycle in guess_cycles(log) if cycle.filled >= LEAST_CELLS]
