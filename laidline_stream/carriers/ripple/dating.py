"""Finds which pad a stretch of frames was made with, and so when it was spoken."""

from collections.abc import Callable, Iterable
from functools import lru_cache
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from laidline_stream.base.arrays import Bits, Floats
from laidline_stream.base.jit import kernel
from laidline_stream.carriers.ripple import binding, layout
from laidline_stream.carriers.ripple.binding import ERA_BITS, ERA_STEPS, SALTS, STEP_SECONDS
from laidline_stream.carriers.ripple.chips import MOST_LEAD_SECONDS
from laidline_stream.carriers.ripple.heard import Table
from laidline_stream.payload.decode import SoftWord
from laidline_stream.payload.ordered import likeliest_message

type Numbers = NDArray[np.int64]

_FRAMES, _CHIP_OF = layout.PATTERN_FRAMES, binding.CHIP_OF.copy()
_BITS = (np.arange(256)[:, None] >> np.arange(8) & 1).astype(np.float32)
_LEAST_RUN_NATS = 5.0  # a shorter run may be placed wrongly
# What each guess costs, in nats: of the era, and of the step after a break in the pattern.
_RECENT_ERA, _ANY_ERA = 1.5, ERA_BITS * np.log(2)
_SAME_STEP, _NEXT_STEP, _ANY_STEP, _ANY_STEP_UNBROKEN = 0.3, 2.0, 7.0, 14.0
_SURE_NATS, _SURE_SHARE = 6.0, 0.45  # of a stamp, over its guess and of its ceiling
_SEARCH_NATS = np.log(SALTS * ERA_STEPS)

# Frames heard in one go, within one step. `broken`: the pattern paused or jumped before it.
RUNS = np.dtype([("first", "i8"), ("wraps", "i8"), ("broken", "?"), ("steps_later", "i8")])


class Dating(NamedTuple):
    salt: int
    steps: Numbers  # of each frame
    pad_signs: Floats  # ±1, for each frame's binding chip
    nats: float  # for genuine speech against random chips, less the cost of its guesses


@kernel
def runs_of(frames: Table) -> tuple[Table, NDArray[np.int64]]:
    """RUNS, and each frame's number among them."""
    runs, run_of, count = np.zeros(len(frames), RUNS), np.empty(len(frames), np.int64), 0
    for n in range(len(frames)):
        now, before = frames[n], frames[max(n - 1, 0)]
        moved = (now.frame - before.frame + _FRAMES // 2) % _FRAMES - _FRAMES // 2
        passed = (now.time - before.time) / layout.FRAME_SECONDS
        wraps = (before.frame + moved) // _FRAMES
        broken = abs(moved - passed) > 3 + 0.15 * passed
        if n == 0 or wraps or broken:
            run = runs[count]
            run.first, run.wraps, run.broken = n, wraps, broken
            run.steps_later = int(passed / _FRAMES + 0.5)
            count += 1
        run_of[n] = count - 1
    return runs[:count], run_of


@kernel
def _is_well_placed(frames: Table) -> NDArray[np.bool_]:
    runs, run_of = runs_of(frames)
    unbroken, nats = np.zeros(len(runs), np.int64), np.zeros(len(runs) + 1)
    for n in range(len(runs)):
        unbroken[n] = unbroken[max(n - 1, 0)] + runs[n].broken
    for n in range(len(frames)):
        nats[unbroken[run_of[n]]] += frames[n].nats
    kept: NDArray[np.bool_] = (nats[unbroken[run_of]] > _LEAST_RUN_NATS) | (unbroken.sum() == 0)
    return kept


def well_placed(frames: Table) -> Table:
    """Without those in runs too short to be sure of."""
    return frames.compress(_is_well_placed(frames))


def _soft_stamp(frames: Table) -> Floats:
    chips = binding.STAMP_CHIP_OF[frames["frame"]]
    ratios = 2 * np.arctanh(0.995 * frames["belief"][chips >= 0])
    return np.bincount(chips[chips >= 0], ratios, binding.STAMP_CHIPS).astype(np.float32)


class Dater:
    def __init__(self, bound: binding.Binding, clock: Callable[[], float]) -> None:
        self._binding = bound
        self._clock = clock
        self._pads = lru_cache(maxsize=16)(bound.pads)

    def near(self, frames: Table, salt: int, step: int, first_step: int | None) -> Dating:
        """With the salt known, and the step about known. `first_step` is that of `frames[0]`."""
        steps = _steps_near(frames, step, first_step is None)
        return self._best(frames, steps, range(salt, salt + 1), first_step)

    def anywhere(self, frames: Table, stamped: Iterable[Table]) -> Dating:
        """The stamp names the era, so the work is the same for a recording of any age.

        Each of `stamped` offers an era, in case one ends among the frames.
        """
        eras = {self._era(each)[0] for each in stamped}
        runs, _ = runs_of(frames)
        if (wraps := runs["first"][runs["wraps"] > 0]).size:
            # Two eras' stamps read as a third. The pads of the earlier reach into the later.
            word = SoftWord(_soft_stamp(frames[: wraps[-1]]), code := self._binding.stamp)
            eras |= {era for era in self._recent() if word.evidence(code.encode(era)) > _RECENT_ERA}
        return max((self._in_era(frames, era) for era in eras), key=lambda dating: dating.nats)

    def surely(self, frames: Table, stamped: Table) -> Dating | None:
        """As `anywhere`, but only if the stamp leaves no doubt that the true pad was tried."""
        era, is_sure = self._era(stamped)
        return self._in_era(frames, era) if is_sure else None

    def _in_era(self, frames: Table, era: int) -> Dating:
        steps = np.arange(era * ERA_STEPS - 3, (era + 1) * ERA_STEPS + 3)
        dating = self._best(frames, steps, range(SALTS), None)
        return dating._replace(nats=dating.nats - _SEARCH_NATS)

    def _recent(self) -> list[int]:
        """The eras that a live call may be in."""
        now, era_seconds = self._clock(), ERA_STEPS * STEP_SECONDS
        times = now, max(now - era_seconds, 0), now + MOST_LEAD_SECONDS
        return [int(time / era_seconds) % 2**ERA_BITS for time in times]

    def _era(self, frames: Table) -> tuple[int, bool]:
        """The likeliest, and whether it is beyond doubt."""
        soft, code = _soft_stamp(frames), self._binding.stamp
        costs, target = np.abs(soft), (soft > 0) ^ code.mask
        decoded = likeliest_message(code.generator, target, costs, np.argsort(-costs), None)
        guesses = {decoded: _ANY_ERA} | dict.fromkeys(self._recent(), _RECENT_ERA)
        word = SoftWord(soft, code)
        nats = {era: word.evidence(code.encode(era)) for era in guesses}
        era = max(guesses, key=lambda era: nats[era] - guesses[era])
        return era, nats[era] > max(guesses[era] + _SURE_NATS, _SURE_SHARE * word.ceiling)

    def _best(self, frames: Table, steps: Numbers, salts: range, first_step: int | None) -> Dating:
        pads = np.array(
            [*map(self._pads if len(salts) == 1 else self._binding.pads, steps.tolist())]
        )
        return Dating(*_date(frames, steps, pads, salts.start, len(salts), first_step))


@kernel
def _steps_near(frames: Table, step: int, may_be_earlier: bool) -> Numbers:
    """Steps keep up with the clock, and lag it by the pauses that are not long enough to leap."""
    runs, _ = runs_of(frames)
    steps = np.empty(4 * len(runs), np.int64)
    for n in range(len(steps)):
        later = (frames[runs[n // 4].first].time - frames[0].time) / STEP_SECONDS
        steps[n] = step + int(later) + n % 4 - 1
    close = np.arange(step - 3 * may_be_earlier, step + 3 + int(np.log2(len(runs))))
    return np.unique(np.concatenate((steps, close)))


@kernel
def _is_turned(pad: Bits, salt: int) -> bool:
    return bool(pad[salt >> 3] >> (salt & 7) & 1)


@kernel
def _date(
    frames: Table, steps: Numbers, pads: Bits, first_salt: int, salts: int, first_step: int | None
) -> tuple[int, Numbers, Floats, float]:
    """Weighs each run under each step's pad and one salt, or all. Returns a `Dating`'s fields."""
    runs, run_of = runs_of(frames)
    nats = np.zeros((len(runs), len(steps), salts), np.float32)
    for n in range(len(frames)):
        frame = frames[n]
        bet = 0.9 * frame.belief * frame.weight * np.tanh(1.5 * frame.leaning)
        if bet != 0:
            straight, turned = np.float32(np.log1p(bet)), np.float32(np.log1p(-bet))
            for step in range(len(steps)):
                pad, row = pads[step, _CHIP_OF[frame.frame]], nats[run_of[n], step]
                if salts == 1:
                    row[0] += turned if _is_turned(pad, first_salt) else straight
                    continue
                for byte in range(len(pad)):  # eight salts at once, which vectorises
                    bits = _BITS[pad[byte]]
                    for i in range(8):
                        row[8 * byte + i] += straight + bits[i] * (turned - straight)
    if first_step is not None:
        for step in range(len(steps)):
            nats[0, step] -= np.float32(_ANY_STEP_UNBROKEN * (steps[step] != first_step))
    salt, path, total = _likeliest_steps(nats, runs, steps)
    signs = np.empty(len(frames), np.float32)
    for n in range(len(frames)):
        pad = pads[path[run_of[n]], _CHIP_OF[frames[n].frame]]
        signs[n] = -1 if _is_turned(pad, first_salt + salt) else 1
    return first_salt + salt, steps[path][run_of], signs, total


@kernel
def _likeliest_steps(nats: Floats, runs: Table, steps: Numbers) -> tuple[int, Numbers, float]:
    """Viterbi's search, in place. Steps advance with the pattern, and may leap at a pause."""
    count, choices, salts = nats.shape
    came_from = np.zeros(nats.shape, np.int16)
    best, best_at = np.empty(salts, np.float32), np.empty(salts, np.int16)
    for n in range(1, count):
        run, before = runs[n], nats[n - 1]
        best[:] = -1e9
        for old in range(choices):
            for salt in range(salts):
                if before[old, salt] > best[salt]:
                    best[salt], best_at[salt] = before[old, salt], old
        for new in range(choices):
            totals = best - np.float32(_ANY_STEP if run.broken else _ANY_STEP_UNBROKEN)
            came_from[n, new] = best_at
            for old in range(choices):
                leap = steps[new] - steps[old] - run.wraps
                if leap == 0:
                    cost = _SAME_STEP * run.broken
                elif run.broken and leap > 0 and abs(leap - run.steps_later) <= 1:
                    cost = _NEXT_STEP
                else:
                    continue
                for salt in range(salts):
                    if before[old, salt] - cost > totals[salt]:
                        totals[salt], came_from[n, new, salt] = before[old, salt] - cost, old
            nats[n, new] += totals
    end = nats[count - 1].argmax()
    path, salt = np.full(count, end // salts), end % salts
    for n in range(count - 1, 0, -1):
        path[n - 1] = came_from[n, path[n], salt]
    return salt, path, float(nats[count - 1, path[-1], salt])
