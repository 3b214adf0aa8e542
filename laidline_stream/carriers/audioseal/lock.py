"""Following a grid once found: logging bits, tracking drift, and noticing when it has moved."""

import math
from collections import deque
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np

from laidline_stream.carriers.audioseal.cells import Stretch
from laidline_stream.carriers.audioseal.scorer import Logits, Task
from laidline_stream.carriers.audioseal.search import Peak, margin_of
from laidline_stream.carriers.audioseal.tape import BLOCK_FRAMES, Tape, View

_LOG_BLOCKS = 100  # six cycles of speech
_LEAST_SPEECH = 3  # frames for a block to be read
_JUDGED_SPEECH = 8  # and for its margin to count

# Shares of the lock's usual margin. With the published weights, the false peaks next to the
# true one reach 0.85, the next 0.73, and most phases about 0.35.
_WEAK = 0.65
_HEALTHY = 0.92
_STALE_SHORTFALL = 0.35  # summed over blocks, from _HEALTHY

_LONGEST_REST = 8  # blocks between looks at the neighbouring phases
_LONGEST_CLIMB = 3  # samples a block, or 390 ppm
_MOST_CANDIDATES = ((3, 8), (6, 4), (12, 3), (40, 1))  # after this many blocks, this many
_DECISIVE = 2.5  # standard errors behind the leader at which a rival is dropped


@dataclass(slots=True, eq=False)
class Candidate:
    """One guess at the grid, and the bits read from it."""

    view: View
    log: deque[Stretch]
    total_margin: float = 0.0


class Lock:
    """Races the search's candidates on more audio, until the margin or the code picks one."""

    def __init__(
        self, tape: Tape, peaks: Sequence[Peak], log: Iterable[Stretch], start: int, found_at: int
    ) -> None:
        """Read on from block `start`, after `log`. The peaks are from block `found_at`."""
        kept = [stretch for stretch in log if stretch.frame < start * BLOCK_FRAMES]
        # Best first.
        self.candidates = [Candidate(peak.view, deque(kept, _LOG_BLOCKS)) for peak in peaks]
        self.next_block = start
        self.found_at = found_at
        self._start = start
        self._tape = tape
        self._raced = 0
        self._race_variance = 0.0
        self._usual_margin = 0.85 * peaks[0].margin  # the search picked its best stretch
        self._usual_error = 0.0
        self._shortfall = 0.0
        self._falling_short: list[int] = []  # the blocks since it was last zero
        self._rest = self._rested = 0

    @property
    def stale_since(self) -> int | None:
        """The block at which the grid seems to have moved, or the mark stopped."""
        stale = len(self._falling_short) >= 2 and self._shortfall >= self._tolerance
        return self._falling_short[0] if stale else None

    def settle(self, candidate: Candidate) -> None:
        """`candidate` gave a word: start afresh, and end the race if that proves it right."""
        own = sum(stretch.frame >= self._start * BLOCK_FRAMES for stretch in candidate.log)
        if own >= 0.7 * len(candidate.log):
            self.candidates = [candidate]
        for each in self.candidates:
            each.log.clear()

    def advance(self) -> Task[bool]:
        """Read the next block, and return whether it added bits."""
        block = max(self.next_block, self._tape.oldest)
        self.next_block = block + 1
        speech = self._tape.speech(block)
        if speech.sum() < _LEAST_SPEECH:
            return False
        judged = speech.sum() >= _JUDGED_SPEECH
        looks = yield from self._look(block)
        if judged and (yield from self._follow_drift(block, looks[0])):
            looks = yield from self._look(block)
        margins, errors = zip(*[margin_of(logits.bits, speech) for logits in looks], strict=True)
        weak = max(margins) < _WEAK * self._usual_margin
        marked = (looks[0].marked_share() * speech).sum() >= 0.5 * speech.sum()
        if marked or not weak:
            weights = speech.astype(np.float32)
            for candidate, logits in zip(self.candidates, looks, strict=True):
                candidate.log.append(Stretch(block * BLOCK_FRAMES, logits.bits.copy(), weights))
        if judged:
            best = int(np.argmax(margins))
            self._check_health(block, margins[best], errors[best])
            if not weak:
                self._race(margins, errors[best])
        return bool(marked or not weak)

    @property
    def _tolerance(self) -> float:
        return max(_STALE_SHORTFALL * self._usual_margin, 3 * self._usual_error)

    def _look(self, block: int) -> Task[list[Logits]]:
        return self._tape.look([(block, candidate.view) for candidate in self.candidates])

    def _check_health(self, block: int, margin: float, error: float) -> None:
        """A cumulative sum, since a new turn may land on a false peak that is only a little low."""
        healthy = min(_HEALTHY * self._usual_margin, self._usual_margin - self._usual_error / 2)
        if block > self.found_at:
            shortfall = max(0.0, self._shortfall + healthy - margin)
            self._shortfall = min(shortfall, 1.1 * self._tolerance)  # so that it can recover
            self._falling_short = [*self._falling_short[-15:], block] if shortfall else []
        if margin >= _WEAK * self._usual_margin and len(self._falling_short) < 2:
            rate = max(0.1, 1 / (self._raced + 2))
            self._usual_margin += rate * (margin - self._usual_margin)
            self._usual_error += 2 * rate * (error - self._usual_error)

    def _follow_drift(self, block: int, here: Logits) -> Task[bool]:
        """Climb to a better phase nearby, and return whether there was one.

        A packet path keeps the grid exactly, so the looks grow rarer while they find nothing.
        """
        speech, view = self._tape.speech(block), self.candidates[0].view
        best, error = margin_of(here.bits, speech)
        self._rested += 1
        dipped = best + error < _HEALTHY * self._usual_margin and self.stale_since is None
        if self._rested <= self._rest and not dipped:
            return False
        moved, steps = 0, [-1, 1]
        while abs(moved) < _LONGEST_CLIMB:
            looks = yield from self._tape.look([(block, view.moved(moved + s)) for s in steps])
            margins = [margin_of(logits.bits, speech)[0] for logits in looks]
            if max(margins) <= best + max(error / 2, 0.02 * best):
                break
            best, steps = max(margins), [steps[int(np.argmax(margins))]]
            moved += steps[0]
        if best < _WEAK * self._usual_margin:  # nothing here to follow
            moved = 0
        self._rested, self._rest = 0, 0 if moved else min(2 * self._rest + 1, _LONGEST_REST)
        for candidate in self.candidates:
            candidate.view = candidate.view.moved(moved)
        return moved != 0

    def _race(self, margins: Sequence[float], error: float) -> None:
        self._raced += 1
        self._race_variance += error**2
        for candidate, margin in zip(self.candidates, margins, strict=True):
            candidate.total_margin += margin
        self.candidates.sort(key=lambda candidate: -candidate.total_margin)
        if self._raced >= 2:
            lead = self.candidates[0].total_margin
            least = min(0.93 * lead, lead - _DECISIVE * math.sqrt(self._race_variance))
            room = min((n for blocks, n in _MOST_CANDIDATES if self._raced >= blocks), default=None)
            self.candidates = [c for c in self.candidates if c.total_margin >= least][:room]
