"""From a log of frames to the cycle's 8 cells: where cells begin, and which repeat which.

A turn, a splice or a playout slip moves the cell edges and may skip any part of the cycle.
So the log is first cut into cells, preferring whole ones, and unbroken runs of cells are then
fitted to each other. Only the rotation of the whole is left, for the code to decide.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from laidline_stream.base.arrays import Floats
from laidline_stream.base.jit import kernel
from laidline_stream.carriers.audioseal.calibrate import calibrate
from laidline_stream.carriers.audioseal.layout import CELL_BITS, CELL_FRAMES, CELLS

type Ints = NDArray[np.int64]

_LEAST_FRAMES = 4  # of speech; a cell with fewer is an erasure
_ODD_CELL_COST = 0.5  # of a typical cell's gain: noise alone gains up to about a third
_TURN_GAP = 35  # frames of silence that may hide the start of a new turn
_RECENT_PLACES = 7
_BEAM = 6
_MISMATCH = -4.0  # nats for two cells that disagree: the word may simply have changed


class Stretch(NamedTuple):
    frame: int  # where it starts in the stream
    bits: Floats  # (frames, 16) logits
    weights: Floats  # 1 for a frame of speech, else 0


@dataclass(frozen=True, slots=True)
class Cycle:
    """Sums for each cell of the cycle, in order, but starting from any one of them."""

    sums: Floats  # (8, 16)
    weights: Floats

    @classmethod
    def fold(cls, sums: Floats, weights: Floats, places: Ints) -> Cycle:
        belongs = (places % CELLS == np.arange(CELLS)[:, None]).astype(np.float32)
        return cls(belongs @ sums, belongs @ weights)

    @property
    def filled(self) -> int:
        return int(np.count_nonzero(self.weights))

    def soft(self) -> Floats:
        """(8, 16) log-likelihood ratios.

        Calibrated after summing, since an error that returns every cycle does not average out.
        """
        means = self.sums / np.maximum(self.weights, 1)[:, None]
        return calibrate(means.astype(np.float32), self.weights)


class _Cell(NamedTuple):
    middle: float  # frame
    follows: bool  # it is certainly the next of the cycle after the cell before
    in_step: bool  # only whole cells lie between them


def guess_cycles(log: Sequence[Stretch]) -> list[Cycle]:
    """Sums of the whole log, the likeliest first, and of its end alone in case the word changed."""
    weighted, weights = _lay_out(log)
    typical_gain = np.mean([np.square(s.weights @ s.bits).sum() / s.weights.sum() for s in log])
    whole_cell = typical_gain * CELL_FRAMES / len(log[0].weights)
    cells, sums, counts = _cut(weighted, weights, _edges(weighted, weights, whole_cell))
    if not cells:
        return []
    best, *others = _placements(cells, calibrate(sums / counts[:, None], counts))
    cycles = [Cycle.fold(sums, counts, best)]
    latest = next(
        (n for n in range(len(cells), 0, -1) if len(set(best[n:] % CELLS)) >= _RECENT_PLACES), 0
    )
    halfway = len(cells) // 2 if len(cells) > 3 * CELLS else 0
    for first in (latest, halfway):
        if first:
            cycles.append(Cycle.fold(sums[first:], counts[first:], best[first:]))
    cycles += [Cycle.fold(sums, counts, places) for places in others[:1]]
    if len(cells) > CELLS + 2 and not all(cell.follows for cell in cells[1:]):
        cycles.insert(1, _unbroken(weighted, weights))
    return cycles


def _unbroken(weighted: Floats, weights: Floats) -> Cycle:
    """The log as one cycle repeating on time: all there is to go by when noise hides the edges."""
    period = CELLS * CELL_FRAMES
    frames = np.pad(np.column_stack([weighted, weights]), ((0, -len(weights) % period), (0, 0)))
    once = frames.reshape(-1, period, CELL_BITS + 1).sum(axis=0)
    running = np.vstack([once, once[:CELL_FRAMES]]).cumsum(axis=0)
    cells = (running[CELL_FRAMES:] - running[:period]).reshape(CELLS, CELL_FRAMES, -1)
    sums, counts = cells[..., :-1], cells[..., -1]
    edge = (np.square(sums).sum(axis=2) / (counts + 1)).sum(axis=0).argmax()
    return Cycle(sums[:, edge].copy(), counts[:, edge].copy())


def _lay_out(log: Sequence[Stretch]) -> tuple[Floats, Floats]:
    """Frames in time order, with a cell of silence at each end and whole silent cycles cut out."""
    starts = [CELL_FRAMES]
    for before, after in pairwise(log):
        apart, least = after.frame - before.frame, 3 * CELL_FRAMES
        starts.append(starts[-1] + min(apart, least + (apart - least) % (CELLS * CELL_FRAMES)))
    weights = np.zeros(starts[-1] + len(log[-1].weights) + CELL_FRAMES, np.float32)
    weighted = np.zeros((len(weights), CELL_BITS), np.float32)
    for start, stretch in zip(starts, log, strict=True):
        span = slice(start, start + len(stretch.weights))
        weights[span], weighted[span] = stretch.weights, stretch.bits * stretch.weights[:, None]
    return weighted, weights


@kernel
def _edges(weighted: Floats, weights: Floats, whole_cell: float) -> Ints:
    """The cut that explains the most energy as constant cells, by dynamic programming."""
    frames = len(weights)
    sums, counts = np.zeros((frames + 1, CELL_BITS)), np.zeros(frames + 1)
    for frame in range(frames):
        counts[frame + 1] = counts[frame] + weights[frame]
        for bit in range(CELL_BITS):
            sums[frame + 1, bit] = sums[frame, bit] + weighted[frame, bit]
    best, came_from = np.zeros(frames + 1), np.full(frames + 1, -1)
    for end in range(CELL_FRAMES, frames + 1):
        best[end] = -1e30
        for start in range(end - CELL_FRAMES, end):
            gain = 0.0
            if counts[end] > counts[start]:
                for bit in range(CELL_BITS):
                    gain += (sums[end, bit] - sums[start, bit]) ** 2
                gain /= counts[end] - counts[start] + 1
            if end - start < CELL_FRAMES:
                gain -= _ODD_CELL_COST * whole_cell
            if best[start] + gain > best[end]:
                best[end], came_from[end] = best[start] + gain, start
    edges = [frames - CELL_FRAMES + 1 + int(best[-CELL_FRAMES:].argmax())]
    while came_from[edges[-1]] >= 0:
        edges.append(came_from[edges[-1]])
    return np.array(edges[::-1])


def _cut(weighted: Floats, weights: Floats, edges: Ints) -> tuple[list[_Cell], Floats, Floats]:
    """The cells that hold speech, with the sum and the count of each one's frames."""
    cells, sums, counts = [], [], []
    last_heard, last_end, in_step = 0, -1, True
    for start, end in pairwise(edges.tolist()):
        whole = end - start == CELL_FRAMES
        in_step &= whole
        heard = start + np.flatnonzero(weights[start:end])
        if len(heard) >= _LEAST_FRAMES:
            follows = in_step and start == last_end and heard[0] - last_heard < _TURN_GAP
            cells.append(_Cell((start + end) / 2, bool(follows), in_step))
            sums.append(weighted[start:end].sum(axis=0))
            counts.append(len(heard))
            last_heard, last_end, in_step = heard[-1], end, whole
    return cells, np.array(sums, np.float32), np.array(counts, np.float32)


def _placements(cells: Sequence[_Cell], ratios: Floats) -> list[Ints]:
    """Each cell's place in the cycle, by a beam search over where each run resumes. Best first."""
    breaks = [0, *(n for n, cell in enumerate(cells) if n and not cell.follows), len(cells)]
    turned = (np.arange(CELLS)[:, None] + np.arange(CELLS)) % CELLS  # [first place, cell of run]
    scores, places = np.zeros(1), np.zeros((1, 0), np.int64)
    cycles = np.zeros((1, CELLS, CELL_BITS), np.float32)
    for first, end in pairwise(breaks):
        offsets = np.arange(end - first)
        run = Cycle.fold(ratios[first:end], np.ones(end - first, np.float32), offsets).sums
        if first == 0:
            places, cycles = offsets[None], run[None]
            continue
        alike = np.tanh(cycles / 2)[:, turned] * np.tanh(run / 2)
        agreement = np.maximum(np.log1p(0.9 * alike).sum(axis=3), _MISMATCH).sum(axis=2)
        prior = _step_prior(cells[first - 1], cells[first])
        totals = scores[:, None] + agreement + prior[(np.arange(CELLS) - places[:, -1:]) % CELLS]
        kept = np.argsort(-totals, axis=None, kind="stable")[:_BEAM]
        parent, start = np.divmod(kept, CELLS)
        scores = totals[parent, start]
        places = np.hstack([places[parent], start[:, None] + offsets])
        cycles = cycles[parent] + run[(np.arange(CELLS) - start[:, None]) % CELLS]
    return [row for row, score in zip(places, scores, strict=True) if score > scores[0] - 3]


def _step_prior(before: _Cell, after: _Cell) -> NDArray[np.float64]:
    """Log-odds that the cycle moved on by 0 to 7 cells between two that were heard."""
    # A marker resumes a new turn where the last one stopped, perhaps after some silence.
    odds: NDArray[np.float64] = np.array([0.2, 0.4, 0.08, 0.02, 0.01, 0.01, 0.01, 0.01])
    by_the_clock = round((after.middle - before.middle) / CELL_FRAMES) % CELLS
    odds[by_the_clock] += 1.5 if after.in_step else 0.1
    return np.log(odds)
