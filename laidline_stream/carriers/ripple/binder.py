"""Decides which speech one payload's mark was made for.

Speech is verified only up to just before a new peak of the running score, so no good stretch
vouches for what comes after it. A fall from the peak ends the span, and the next must earn its own
start.
"""

from collections.abc import Callable, Iterator
from itertools import takewhile

import numpy as np
from numpy.typing import NDArray

from laidline_stream.base.arrays import Floats
from laidline_stream.carriers.base import Claim
from laidline_stream.carriers.ripple import binding, layout, scoring
from laidline_stream.carriers.ripple.dating import Dater, Dating, well_placed
from laidline_stream.carriers.ripple.heard import (
    BLOCK_SECONDS,
    BLOCKS,
    FRAMES,
    Measurer,
    Stretch,
    Table,
    joined,
)
from laidline_stream.payload.keys import Key

START_NATS, FALL_NATS = 7.5, 5.0
MARGIN_NATS = 1.0  # a span stops this far short of the peak, which other words may reach by luck
# After speech that did not fit its mark, a start needs this share of that evidence too.
DEBT_SHARE, MOST_DEBT = 0.3, 8.0
EDGE_NATS, EDGE_BLOCKS = 2.5, 15  # at a stream's ends, speech may cost this much and be covered
# Chips are counted by their power: a clean line brings about 17 a second.
COPIED_CHIPS, COPIED_NATS = 55, -4.5
COPIED_STRENGTH = 0.4  # under talk-over or noise, a genuine mark may fit as badly as a copy
LEAST_STRENGTH = 0.3  # in any one block of speech that such a chip depends on
CLEAR, VERY_CLEAR = 0.52, 0.62  # strength

_COPIED_TEMPO = 0.03  # a greater change moves the speech's features too far from their chips
_MOST_BLOCKS = 300  # waiting for a decision
_FIRST_SEARCH_CHIPS, _SEARCH_CHIPS, _FOUND_NATS = 20, 50, 3.0
_UNMARKED_BLOCKS = 10  # of speech in a row on a clear line
_OTHER_MARK_NATS = -8.0  # against the payload, over blocks in a row


class RippleBinder:
    def __init__(self, key: Key, id: int, clock: Callable[[], float]) -> None:
        bound = binding.Binding(key, id)
        self._measurer, self._dater = Measurer(key.seal(id), bound), Dater(bound, clock)
        self._blocks, self._frames = np.zeros(0, BLOCKS), np.zeros(0, FRAMES)  # undecided
        self._first_block = 0
        self._pad: tuple[int, int] | None = None  # the salt and step last found
        self._anchor = self._frames  # the last frame verified, if it was under that pad
        self._reached: dict[int, int] = {}  # by salt, the last position verified
        self._strength = 0.0  # the mean, over marked speech
        self._marked_blocks = 0
        self._chips = self._searched_at = self._copy_checked_at = 0.0
        self._hole: list[float] = []
        self._word_nats = self._word_held_at = 0.0  # summed since it last favoured the payload
        self._scored: tuple[Floats, NDArray[np.int64], Table, Dating] | None = None
        self._out_of_order = self._ever_verified = False
        self.is_weighing = False

    @property
    def doubt(self) -> str:
        if self._out_of_order:
            return "some of the marked speech is repeated or out of order"
        if self._strength < CLEAR:
            return "the line is too weak to bind the mark to all of its words"
        if self._ever_verified or self._chips > COPIED_CHIPS:
            return "the mark could not be bound to all of the speech"
        return "the speech is too short to bind the mark to its words"

    def hear(self, placed: Stretch, t: float) -> list[Claim]:
        blocks, frames = self._measurer.measure(placed, t, self._first_block + len(self._blocks))
        others = list(self._find_other_marks(blocks))
        claims = [*others, *self._follow_line(blocks)]
        if not len(frames) and not blocks["speech"].any():  # a hold must not push anything out
            return claims
        self._blocks = joined(self._blocks, blocks)
        self._frames = joined(self._frames, frames)
        self._drop(len(self._blocks) - _MOST_BLOCKS)
        for other in others:
            self._disown(other)
        self._chips += float(_power(frames).sum())
        if len(frames) or self.is_weighing:
            claims += self._verify()
        if len(frames) and not self.is_weighing:
            claims += self._search() or self._copied()
        return claims

    def finish(self) -> list[Claim]:
        claims = [] if self.is_weighing else self._search(last=True) or self._copied(last=True)
        short = np.count_nonzero(self._blocks["speech"]) <= 2 * EDGE_BLOCKS
        if self.is_weighing and short and self._score():
            assert self._scored
            if count := _affordable(self._scored[0]):
                claims += self._commit(0, count)
        return claims

    def _find_other_marks(self, blocks: Table) -> Iterator[Claim]:
        """Such as another bot's turn. One block in three of it passes for this payload's."""
        for end, *_, nats in blocks.tolist():
            if self._word_nats == 0:
                self._word_held_at = end - BLOCK_SECONDS
            self._word_nats = min(self._word_nats + nats, 0.0)
            if self._word_nats < _OTHER_MARK_NATS:
                yield Claim("other", self._word_held_at, end)
                self._word_nats, self._word_held_at = _OTHER_MARK_NATS, end

    def _disown(self, other: Claim) -> None:
        """Another mark's frames would mislead the search for the pad, and pass for repeats."""
        middles = self._blocks["end"] - BLOCK_SECONDS / 2
        self._blocks["marked"][(other.start < middles) & (middles < other.end)] = False
        marked = self._blocks["marked"][self._frames["block"] - self._first_block]
        self._frames = self._frames[marked]

    def _follow_line(self, blocks: Table) -> Iterator[Claim]:
        """Learns the line's strength. On a clear one, speech that lacks the mark shows at once."""
        for end, speech, marked, strength, _ in blocks.tolist():
            if speech and marked:
                self._marked_blocks += 1
                self._strength += (strength - self._strength) / min(self._marked_blocks, 50)
                self._hole = []
            elif speech:
                self._hole = [*self._hole[1 - _UNMARKED_BLOCKS :], end]
                if len(self._hole) == _UNMARKED_BLOCKS and self._strength > CLEAR:
                    yield Claim("unmarked", self._hole[0] - BLOCK_SECONDS, end)

    def _drop(self, count: int) -> None:
        if count > 0:
            self._blocks, self._first_block = self._blocks[count:], self._first_block + count
            self._frames = self._frames[np.searchsorted(self._frames["block"], self._first_block) :]

    def _score(self) -> bool:
        """Score the undecided blocks under the pad last found."""
        frames = well_placed(joined(self._anchor, self._frames))
        if not (self._pad and len(frames) and len(self._blocks)):
            return False
        salt, step = self._pad
        dating = self._dater.near(frames, salt, step, step if len(self._anchor) else None)
        positions = dating.steps * layout.PATTERN_FRAMES + frames["frame"]
        reached = self._reached.get(salt, 0)
        scores, rows = scoring.block_scores(
            *(self._blocks, self._first_block, frames, positions, dating.pad_signs),
            *(reached, self._strength),
        )
        repeated = int(np.count_nonzero(positions < reached))
        self._out_of_order |= dating.nats > 20 and repeated > 1 / layout.FRAME_SECONDS
        self._scored = scores, rows, frames, dating
        return True

    def _verify(self) -> list[Claim]:
        claims: list[Claim] = []
        while self._score():
            assert self._scored
            scores = self._scored[0]
            first, end, fell = _rise(scores.tolist(), self.is_weighing)
            if not self.is_weighing and end:
                first -= _affordable(scores[:first][::-1]) * (not self._ever_verified)
            if end:
                claims += self._commit(first, end)
            elif not self.is_weighing:
                break
            waited = np.count_nonzero(self._blocks["speech"] & self._blocks["marked"])
            # A weak line needs longer to reach its next peak.
            if not fell and waited * BLOCK_SECONDS < min(12, 2 / (self._strength**2 + 1e-3)):
                break
            self.is_weighing = False
        return claims

    def _commit(self, first: int, end: int) -> list[Claim]:
        """Verify these blocks, but for any long hole in the mark."""
        assert self._scored
        _, rows, frames, dating = self._scored
        positions = (dating.steps * layout.PATTERN_FRAMES + frames["frame"]).tolist()
        times = frames["time"].tolist()
        claims: list[Claim] = []
        hole, last, reached = 0, -1, 0
        start: float | None = None  # of short holes that wait for a block to go with
        for (time, speech, *_), row in zip(
            self._blocks[first:end].tolist(), rows[first:end].tolist(), strict=True
        ):
            start = time - BLOCK_SECONDS if start is None else start
            if row < 0:
                hole += speech
                continue
            whole = hole < scoring.HOLE_BLOCKS + 8 * (CLEAR - min(self._strength, CLEAR))
            start = start if whole else time - BLOCK_SECONDS
            offset = positions[row] * layout.FRAME_SECONDS - times[row]
            if claims and whole and abs(claims[-1].spoken_at - claims[-1].start - offset) < 1:
                verdict, began, _, spoken_at, resumes, seconds = claims.pop()
                claims.append(
                    Claim(verdict, began, time, spoken_at, resumes, seconds + BLOCK_SECONDS)
                )
            else:
                resumes = self.is_weighing or bool(claims)
                claims.append(
                    Claim("verified", start, time, start + offset, resumes, BLOCK_SECONDS)
                )
            hole, last, start = 0, row, time
            reached = positions[row] if speech else reached
        # Not the furthest: a few frames on the way may be placed wrongly, and far ahead.
        self._reached[dating.salt] = max(reached, self._reached.get(dating.salt, 0))
        if last >= 0:
            self._pad = dating.salt, int(dating.steps[last])
            self._anchor = frames[last : last + 1].copy()
            self._anchor["nats"], self._anchor["weight"] = np.inf, 0
        if hole:  # which may go on past these blocks
            after = zip(self._blocks["speech"][end:].tolist(), rows[end:].tolist(), strict=True)
            hole += sum([speech for speech, _ in takewhile(lambda block: block[1] < 0, after)])
        if claims and start is not None and hole < scoring.HOLE_BLOCKS:
            claims[-1] = claims[-1]._replace(end=float(self._blocks[end - 1]["end"]))
        self._drop(end)
        self.is_weighing = self._ever_verified = True
        return claims

    def _search(self, last: bool = False) -> list[Claim]:
        """Look for another pad. The work is bounded by how fast chips come."""
        frames = well_placed(self._frames)
        power = np.cumsum(_power(frames)[::-1])
        if not len(power) or power[-1] < _FIRST_SEARCH_CHIPS:
            return []
        if not last and self._chips - self._searched_at < min(power[-1] / 8, _FIRST_SEARCH_CHIPS):
            return []
        self._searched_at = self._chips
        recent = frames[-int(np.searchsorted(power, _SEARCH_CHIPS)) - 1 :]
        if self._pad and self._dater.near(recent, *self._pad, None).nats > _FOUND_NATS:
            return []
        found = self._dater.anywhere(recent, [frames, recent])
        if found.nats < _FOUND_NATS:
            return []
        self._pad, self._anchor = (found.salt, int(found.steps[0])), self._anchor[:0]
        return self._verify()

    def _copied(self, last: bool = False) -> list[Claim]:
        """Only if the line is clear, the era is certain, and no pad in it fits the speech."""
        if not last and self._chips - self._copy_checked_at < COPIED_CHIPS / 10:
            return []
        blocks, frames = self._blocks, well_placed(self._frames)
        if not len(frames):
            return []
        # A chip's features reach back three blocks, and another voice there would spoil them.
        unclear = np.convolve(blocks["speech"] & (blocks["strength"] < LEAST_STRENGTH), np.ones(4))
        speech = np.convolve(blocks["speech"], np.ones(4))
        strength = np.convolve(blocks["strength"] * blocks["speech"], np.ones(4))
        clear = (unclear == 0) & (strength > COPIED_STRENGTH * speech)
        chips = frames[clear[frames["block"] - self._first_block]]
        power = np.cumsum(_power(chips)[::-1])
        if not len(power) or power[-1] < COPIED_CHIPS:
            return []
        self._copy_checked_at = self._chips
        chips = chips[-int(np.searchsorted(power, 1.5 * COPIED_CHIPS)) - 1 :]
        among = blocks[chips[0]["block"] - self._first_block :]
        heard = among["strength"][among["speech"]]
        if heard.sum() < CLEAR * len(heard):  # as when two voices take turns on top
            return []
        frames = frames[frames["block"] >= chips[0]["block"]]
        if abs(_tempo(frames) - 1) > _COPIED_TEMPO:
            return []
        found = self._dater.surely(chips, frames)
        # A loud echo leaves a line only just clear, and can spoil a genuine fit a little.
        is_sure = heard.sum() > VERY_CLEAR * len(heard)
        if found is None or found.nats > COPIED_NATS * (1 if is_sure else 2):
            return []
        ends = blocks["end"][chips["block"][[0, -1]] - self._first_block]
        return [Claim("copied", float(ends[0]) - BLOCK_SECONDS, float(ends[1]))]


def _power(frames: Table) -> Floats:
    power: Floats = frames["weight"] * np.square(frames["belief"])
    return power


def _tempo(frames: Table) -> float:
    """How fast the pattern runs, between its pauses."""
    moved = np.diff(frames["frame"]) % layout.PATTERN_FRAMES * layout.FRAME_SECONDS
    passed = np.diff(frames["time"])
    steady = (passed < 2 * BLOCK_SECONDS) & (abs(moved - passed) < BLOCK_SECONDS / 2)
    return float(moved[steady].sum() / (passed[steady].sum() + 1e-9))


def _rise(scores: list[float], started: bool) -> tuple[int, int, bool]:
    """Where the first good span starts, where it ends so far (0 if none), and whether it fell."""
    first = end = 0
    total = best = debt = 0.0
    totals = [0.0]
    for n, score in enumerate(scores, 1):
        total += score
        if not started and total <= 0:
            first, total, debt = n, 0.0, min(MOST_DEBT, debt - DEBT_SHARE * total)
        totals.append(total)
        if total > best and (started or total >= START_NATS + debt):
            started, best = True, total
            sure = (k for k in range(n, end, -1) if totals[k] <= best - MARGIN_NATS)
            end = next(sure, end)
        elif started and total < best - FALL_NATS:
            return first, end, True
    return first, end, False


def _affordable(scores: Floats) -> int:
    """How many of these blocks, at a span's edge, say nothing much against it."""
    poor = np.flatnonzero(np.cumsum(scores[:EDGE_BLOCKS]) < -EDGE_NATS)
    return 0 if poor.size else min(len(scores), EDGE_BLOCKS)
