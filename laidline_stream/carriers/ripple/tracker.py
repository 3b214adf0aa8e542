"""A search over every path that the pilot pattern may take through the audio.

A path says at which hop each pattern frame was heard. It normally advances one frame every two
hops, but may slip (jitter buffers, drift, tempo) or wait (a pause between turns). Its weight is
the probability of those moves times 1 + TRUST * pilot * tanh(logit / 2) for each pilot passed.
`search` sums weights to detect a mark, and `align` to say where its bits are.
"""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from laidline_stream.base.arrays import Floats
from laidline_stream.base.jit import kernel, wide_vectors
from laidline_stream.carriers.ripple import layout
from laidline_stream.payload.decode import TRUST

f32 = np.float32

FRAMES = layout.PATTERN_FRAMES
BLOCK_HOPS = 10

# Moves after a frame. They sum to one, which the false-alarm bound needs.
SLIP = 0.01  # the next frame comes 10 ms early; the same for late
LEAP = 0.002  # a frame is dropped; the same for 20 ms late
STEADY = 1 - 2 * SLIP - 2 * LEAP
PAUSE_IN_SPEECH, PAUSE_IN_QUIET = 0.002, 0.02
STOP = 0.002
# Moves each hop.
RESUME, GIVE_UP = 0.008, 0.004
KEEP_WAITING = 1 - RESUME - GIVE_UP
BEGIN = 0.005

PAD = 2  # columns before frame 0, from which paths enter it
PAST = 4  # hops back that a move can come from
_SATURATED = f32(math.exp(60))  # keeps float32 finite; a cap only lowers the false-alarm rate

# For audio made without knowledge of the pattern, every factor has mean 1 over the pattern's
# draw. In a bank that cuts the pattern's loop open no path meets a pilot twice, so the total
# weight is a submartingale along the pattern, and Doob's inequality bounds the chance that any
# sum reaches e^h by (paths begun) * e^-h. Two banks, cut at opposite points, miss no run.
BANKS = 2
_PATHS_PER_HOUR = BANKS * FRAMES * 3600 * layout.RATE / layout.HOP
THRESHOLD = math.log(_PATHS_PER_HOUR / 1e-3)
# What a block adds to the score if every pilot in it is heard beyond doubt.
MOST_BLOCK_NATS: float = (
    BLOCK_HOPS / layout.PHASES * layout.PILOT_SLOTS.shape[1] * math.log1p(TRUST)
)

_PILOTS = np.zeros((layout.CHIPS, FRAMES), np.float32)
for _slots in layout.PILOT_SLOTS.T:
    _PILOTS[_slots, np.arange(FRAMES)] = TRUST * layout.SIGNS[np.arange(FRAMES), _slots]
_SLOTS = np.hstack([layout.PILOT_SLOTS, layout.DATA_SLOTS])
_SIGNS = np.take_along_axis(layout.SIGNS, _SLOTS, 1)

# A frame of the pattern, as heard in one block. Its chips are beliefs over their public signs,
# the pilots first, times the chance that it was heard there at all.
PLACED = np.dtype(
    [("block", "i4"), ("hop", "i4"), ("frame", "i4"), ("chance", "f4"), ("chips", "f4", 4)]
)
_MOST_PLACED = 6  # for each hop, on average
_LEAST_CHANCE = f32(0.01)
_GROUP = 32  # frames looked over at once, since nearly all are unlikely


def false_alarms_per_hour(score: float) -> float:
    """The bound on how often unmarked audio of any kind reaches `score`."""
    return _PATHS_PER_HOUR * math.exp(-score)


def new_banks() -> Floats:
    """For each bank, the last hops' weights (a ring of PAST + 1 rows), then those waiting."""
    return np.zeros((BANKS, PAST + 2, PAD + FRAMES), np.float32)


def new_checkpoint() -> Floats:
    """The last PAST hops' weights, then those waiting. The weight of no mark is 1."""
    return np.zeros((PAST + 1, PAD + FRAMES), np.float32)


@kernel
def _pilot_factors(belief: Floats, out: Floats) -> None:
    wide_vectors()
    one = np.float32(1)
    a, b, c, d = belief[0], belief[1], belief[2], belief[3]
    for k in range(FRAMES):
        out[k] = ((one + a * _PILOTS[0, k]) * (one + b * _PILOTS[1, k])) * (
            (one + c * _PILOTS[2, k]) * (one + d * _PILOTS[3, k])
        )


@kernel
def _advance(
    rows: Floats, now: int, waiting: Floats, factors: Floats, begun: float, pause: float
) -> None:
    """Fill row `now` from the rows before it; negative indices make `rows` a ring."""
    wide_vectors()
    early, due, late, later = rows[now - 1], rows[now - 2], rows[now - 3], rows[now - 4]
    out, goes_on = rows[now], f32(1 - pause - STOP)
    paused = f32(pause / (1 - pause - STOP))
    for k in range(FRAMES):
        moved = f32(STEADY) * due[k + 1] + f32(SLIP) * (early[k + 1] + late[k + 1])
        moved += f32(LEAP) * (later[k + 1] + due[k]) + f32(RESUME) * waiting[k + 1]
        out[k + PAD] = min((moved + f32(begun)) * factors[k] * goes_on, _SATURATED)
    for k in range(PAD, PAD + FRAMES):
        waiting[k] = f32(KEEP_WAITING) * waiting[k] + paused * out[k]


@kernel
def _greatest(weights: Floats) -> np.float32:
    """Positive floats order like their bit patterns, and an integer maximum vectorises."""
    wide_vectors()
    bits, top = weights.view(np.int32), np.int32(0)
    for k in range(FRAMES):
        top = np.maximum(top, bits[k])
    return np.int32(top).view(np.float32)


@kernel
def _total(weights: Floats) -> np.float32:
    wide_vectors()
    total = f32(0)
    for k in range(FRAMES):
        total += weights[k]
    return total


@kernel
def search(banks: Floats, first_hop: int, beliefs: Floats, pause: float) -> float:
    """Take a block's tanh(logit / 2), and return the best score in it, in nats."""
    wide_vectors()
    factors = np.empty(FRAMES + FRAMES // 2, np.float32)
    best = f32(0)
    for hop in range(len(beliefs)):
        _pilot_factors(beliefs[hop], factors)
        for k in range(FRAMES // 2):
            factors[FRAMES + k] = factors[k]
        now = (first_hop + hop) % (PAST + 1)
        for bank in range(BANKS):
            rotated = factors[bank * FRAMES // 2 :]
            _advance(banks[bank, : PAST + 1], now, banks[bank, -1], rotated, 1.0, pause)
            best = max(best, _greatest(banks[bank, now, PAD:]))
    return math.log(best)


@kernel
def _scale(rows: Floats, factor: np.float32) -> None:
    wide_vectors()
    flat = rows.reshape(-1)
    for k in range(len(flat)):
        flat[k] *= factor


@kernel
def _forward(
    checkpoint: Floats, factors: Floats, pauses: Floats, commit_hops: int
) -> tuple[Floats, NDArray[np.float64]]:
    """Every hop's weights, and the share of the final total that each row counts in.

    `checkpoint` moves on by `commit_hops`. After each block, no mark's weight is made 1 again.
    """
    rows = np.empty((PAST + len(factors), PAD + FRAMES), np.float32)
    units, unit = np.ones(len(rows)), 1.0
    rows[:PAST] = checkpoint[:PAST]
    waiting, unmarked = checkpoint[PAST:].copy(), 1.0
    for hop in range(len(factors)):
        now, pause = PAST + hop, pauses[hop // BLOCK_HOPS]
        given_up = GIVE_UP * _total(waiting[0, PAD:])
        _advance(rows, now, waiting[0], factors[hop], unmarked * BEGIN / FRAMES, pause)
        for k in range(PAD):  # here the pattern is a closed loop
            rows[now, k], waiting[0, k] = rows[now, FRAMES + k], waiting[0, FRAMES + k]
        stopped = _total(rows[now, PAD:]) * STOP / (1 - pause - STOP)
        unmarked, units[now] = unmarked * (1 - BEGIN) + given_up + stopped, unit
        if (hop + 1) % BLOCK_HOPS == 0:
            _scale(rows[hop + 1 : now + 1], f32(1 / unmarked))
            _scale(waiting, f32(1 / unmarked))
            unit, unmarked = unit * unmarked, 1.0
            units[hop + 1 : now + 1] = unit
        if hop + 1 == commit_hops:
            checkpoint[:PAST], checkpoint[PAST:] = rows[hop + 1 : now + 1], waiting
    total = unmarked + _total(waiting[0, PAD:])
    for back, under_way in enumerate((1.0, 1 - SLIP, SLIP + LEAP, LEAP)):
        total += under_way * _total(rows[-1 - back, PAD:])
    return rows, units / (unit * total)


@kernel
def _step_back(
    ahead: Floats, hop: int, waiting: Floats, after: Floats, unmarked: float, pause: float
) -> float:
    """Fill `after`, the weight to come once each frame is heard at `hop`. Returns no mark's."""
    wide_vectors()
    early, due = ahead[(hop + 1) % (PAST + 1)], ahead[(hop + 2) % (PAST + 1)]
    late, later = ahead[(hop + 3) % (PAST + 1)], ahead[(hop + 4) % (PAST + 1)]
    given_up = f32(GIVE_UP * unmarked)
    for k in range(FRAMES):
        waiting[k] = f32(KEEP_WAITING) * waiting[k] + f32(RESUME) * early[k + 1] + given_up
    unmarked = unmarked * (1 - BEGIN) + float(_total(early)) * BEGIN / FRAMES
    goes_on, stopped = f32(1 - pause - STOP), f32(STOP * unmarked)
    for k in range(FRAMES):
        moved = f32(STEADY) * due[k + 1] + f32(SLIP) * (early[k + 1] + late[k + 1])
        moved += f32(LEAP) * (later[k + 1] + due[k + 2])
        after[k] = goes_on * moved + f32(pause) * waiting[k] + stopped
    return unmarked


@kernel
def align(
    checkpoint: Floats, beliefs: Floats, pauses: Floats, commit_blocks: int
) -> tuple[Floats, NDArray[Any]]:
    """Forward-backward over some blocks, from `checkpoint`, which moves on by `commit_blocks`.

    Returns the share of each block that is marked, and the PLACED frames in the order of time.
    The blocks' units are doubles, which do not overflow in 10 s.
    """
    wide_vectors()
    hops = len(beliefs)
    factors = np.empty((hops, FRAMES), np.float32)
    for hop in range(hops):
        _pilot_factors(beliefs[hop], factors[hop])
    rows, units = _forward(checkpoint, factors, pauses, commit_blocks * BLOCK_HOPS)

    marked = np.zeros(len(pauses), np.float32)
    placed = np.zeros(_MOST_PLACED * hops, PLACED)  # filled from the end
    first, row_of = len(placed), np.full(FRAMES, -1)
    # The weight to come, from hearing frame k at a hop; the last row is from waiting after it.
    ahead = np.ones((PAST + 2, FRAMES + PAD), np.float32)
    after, chances = np.empty(FRAMES, np.float32), np.empty(FRAMES, np.float32)
    unmarked = unit = 1.0
    for hop in range(hops - 1, -1, -1):
        block = hop // BLOCK_HOPS
        pause = float(pauses[block])
        unmarked = _step_back(ahead, hop, ahead[-1], after, unmarked, pause)
        out, before = ahead[hop % (PAST + 1)], rows[PAST + hop]
        scale = f32(unit * units[PAST + hop] / (1 - pause - STOP))
        for k in range(FRAMES):
            out[k] = after[k] * factors[hop, k]
        out[FRAMES], out[FRAMES + 1] = out[0], out[1]
        for k in range(FRAMES):
            chances[k] = before[k + PAD] * after[k] * scale
        if hop % BLOCK_HOPS == 0:
            _scale(ahead, f32(1 / unmarked))
            unit, unmarked = unit * unmarked, 1.0

        for group in range(FRAMES // _GROUP):
            likely = 0
            for k in range(_GROUP):
                likely += chances[group * _GROUP + k] > _LEAST_CHANCE
            if not likely:
                continue
            for k in range(group * _GROUP, (group + 1) * _GROUP):
                chance = chances[k]
                if chance <= _LEAST_CHANCE:
                    continue
                marked[block] += chance * layout.PHASES / BLOCK_HOPS
                if row_of[k] < 0 or placed[row_of[k]].block != block:
                    if not first:
                        continue
                    first -= 1
                    row_of[k], placed[first].block, placed[first].frame = first, block, k
                one = placed[row_of[k]]
                if chance > one.chance:
                    one.hop = hop
                one.chance += chance
                for j in range(layout.CHIPS):
                    one.chips[j] += chance * beliefs[hop, _SLOTS[k, j]] * _SIGNS[k, j]
    return marked, placed[first:]
