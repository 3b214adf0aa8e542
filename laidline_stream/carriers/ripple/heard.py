"""Aligned frames, measured against one payload: what a binder weighs."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from laidline_stream.base.arrays import Floats
from laidline_stream.base.jit import kernel
from laidline_stream.carriers.ripple import binding, envelope, layout, tracker
from laidline_stream.carriers.ripple.history import RUN_UP_BLOCKS
from laidline_stream.payload.trellis import TRELLIS

type Table = NDArray[Any]

HOP_SECONDS = layout.HOP / layout.RATE
BLOCK_SECONDS = tracker.BLOCK_HOPS * HOP_SECONDS

# `strength` is how well the chips that are known agree, from 0 to 1: the line's clarity there.
# `word_nats` is the evidence for this payload against any other, and 0 where no mark is heard.
BLOCKS = np.dtype(
    [("end", "f8"), ("speech", "?"), ("marked", "?"), ("strength", "f4"), ("word_nats", "f4")]
)
# `belief` is of the stamp or binding chip, if there is one. For a binding chip, `leaning` is
# what the speech says of it, in standard deviations, `weight` how much the speech moved,
# and `loudness` is its power over the recent peak.
FRAMES = np.dtype(
    [
        *[("time", "f8"), ("block", "i8"), ("frame", "i8"), ("nats", "f4")],
        *[("belief", "f4"), ("leaning", "f4"), ("weight", "f4"), ("loudness", "f4")],
    ]
)

_KNOWN_CHIPS = 17.2  # in a block: the pilots and the payload's
_LEAST_CHANCE, _LEAST_POWER = 0.3, 0.05  # of a frame, for it to show where it lies
_TRACE_CHANCE = 0.1  # under this, a frame is not worth keeping
_LEAST_FRAMES = 1.5  # of a block's five
_OTHER_WORD_NATS = -3.0
_FULL_SIZE = 0.7  # of features; the median for speech is 1
_REACH, _CHIP_OF = envelope.READER.reach, binding.CHIP_OF.copy()
_PEAK_DECAY = 0.985  # for each binding chip: 1.3 dB a second


class Stretch(NamedTuple):
    """Blocks whose alignment is final."""

    age: float  # seconds from the start of their audio to now
    speech: NDArray[np.bool_]
    placed: Table  # `tracker.PLACED`
    features: Floats  # for each frame with a binding chip; the last column is the speech's power


def stretch_of(age: float, speech: NDArray[np.bool_], placed: Table, powers: Floats) -> Stretch:
    """`powers` begin RUN_UP_BLOCKS before the blocks."""
    placed = placed.compress(placed["chance"] > _TRACE_CHANCE)
    lasts, levels = _bound_levels(placed, powers)
    features = np.concatenate((envelope.READER.features(powers, lasts), levels), axis=1)
    return Stretch(age, speech, placed, features)


def joined(first: Table, second: Table) -> Table:
    """As bytes, since NumPy would compare and copy the fields one by one."""
    return np.concatenate((first.view(np.uint8), second.view(np.uint8))).view(first.dtype)


@kernel
def _bound_levels(placed: Table, powers: Floats) -> tuple[NDArray[np.intp], Floats]:
    """For each frame with a binding chip: the last row of `powers` that it binds, and their sum."""
    lasts, levels, count = np.empty(len(placed), np.intp), np.empty((len(placed), 1), np.float32), 0
    for one in placed:
        if _CHIP_OF[one.frame] >= 0:
            last = lasts[count] = one.hop + RUN_UP_BLOCKS * tracker.BLOCK_HOPS - envelope.READER_LAG
            levels[count, 0] = powers[max(last + 1 - _REACH, 0) : last + 1].sum()
            count += 1
    return lasts[:count], levels[:count]


class Measurer:
    def __init__(self, message: int, bound: binding.Binding) -> None:
        self._binding = bound
        self._peak = 0.0
        self._signs = np.ones((layout.PATTERN_FRAMES, layout.CHIPS), np.float32)
        self._signs[:, 2:] = layout.data_signs(TRELLIS, TRELLIS.encode(message))

    def measure(self, stretch: Stretch, t: float, first_block: int) -> tuple[Table, Table]:
        """BLOCKS, and the FRAMES of those that carry this payload."""
        placed, speech = stretch.placed, stretch.speech
        blocks, frames, kept = _measure(placed, speech, self._signs, t - stretch.age, first_block)
        chips = _CHIP_OF.take(placed["frame"])
        if (rows := (chips >= 0).nonzero()[0]).size:
            leanings = self._binding.leanings(chips[rows], stretch.features)
            self._peak = _weigh(frames, rows, leanings, stretch.features, self._peak)
        return blocks, frames.compress(kept)


@kernel
def _weigh(
    frames: Table, rows: NDArray[np.intp], leanings: Floats, features: Floats, peak: float
) -> float:
    for n in range(len(rows)):
        frame, level = frames[rows[n]], float(features[n, -1])
        size = np.sqrt(np.square(features[n, :-1]).sum()) + 1e-9
        peak = max(peak * _PEAK_DECAY, level)
        frame.leaning, frame.loudness = leanings[n] / size, level / (peak + 1e-30)
        # Flattened speech is cheap to steer, and steady sound is mostly the line's noise.
        frame.weight = min(1.0, size / _FULL_SIZE) ** 2
    return peak


@kernel
def _measure(
    placed: Table, speech: NDArray[np.bool_], signs: Floats, start: float, first_block: int
) -> tuple[Table, Table, NDArray[np.bool_]]:
    blocks, frames = np.zeros(len(speech), BLOCKS), np.zeros(len(placed), FRAMES)
    counts, word_nats = np.zeros(len(speech)), np.zeros(len(speech))
    for n in range(len(placed)):
        one = placed[n]
        counts[one.block] += one.chance
        for chip in range(layout.CHIPS):
            agreement = one.chips[chip] * signs[one.frame, chip]
            nats = np.log1p(0.95 * min(max(agreement, -1.0), 1.0))
            blocks[one.block].strength += agreement / _KNOWN_CHIPS
            frames[n].nats += nats
            word_nats[one.block] += nats * (chip >= 2)
    for n in range(len(blocks)):
        blocks[n].end, blocks[n].speech = start + (n + 1) * BLOCK_SECONDS, speech[n]
        if counts[n] > _LEAST_FRAMES:
            blocks[n].marked, blocks[n].word_nats = word_nats[n] > _OTHER_WORD_NATS, word_nats[n]
    kept = np.empty(len(placed), np.bool_)
    for n in range(len(placed)):
        one, frame, power = placed[n], frames[n], 0.0
        for chip in range(layout.CHIPS):
            power += one.chips[chip] ** 2
        kept[n] = blocks[one.block].marked and one.chance > _LEAST_CHANCE and power > _LEAST_POWER
        frame.time, frame.block = start + one.hop * HOP_SECONDS, first_block + one.block
        frame.frame, frame.belief = one.frame, min(max(one.chips[3], -1.0), 1.0)
    return blocks, frames, kept
