"""The chips that one marker sends, frame after frame."""

import math
from collections.abc import Callable

import numpy as np

from laidline_stream.base.arrays import Floats
from laidline_stream.base.errors import LaidlineError
from laidline_stream.base.jit import kernel
from laidline_stream.carriers.ripple import binding, envelope, layout
from laidline_stream.carriers.ripple.binding import ERA_BITS, ERA_STEPS, SALTS, STEP_SECONDS
from laidline_stream.payload.keys import Key
from laidline_stream.payload.trellis import TRELLIS

# Speech is often made faster than it is played, and barge-in throws some away. Marks must not be
# dated far ahead by that, or they could be kept for a later replay.
MOST_LEAD_SECONDS = 60

_LAST_TIME = 2**ERA_BITS * ERA_STEPS * STEP_SECONDS
_FRAMES = layout.PATTERN_FRAMES
_LEAD = layout.CHIP_LOOKAHEAD - layout.MARKER_LOOKAHEAD  # of the chips, over the frames analysed
_REACH = envelope.MARKER.reach
_SLOTS = layout.DATA_SLOTS[:, 1].copy()


class Chips:
    """Arrays are replaced, never changed, so a shallow copy can run on by itself."""

    def __init__(self, key: Key, id: int, clock: Callable[[], float]) -> None:
        self._pattern = layout.chips_for(TRELLIS, TRELLIS.encode(key.seal(id)))
        self._binding = binding.Binding(key, id)
        self._clock = clock
        self._first_step: int | None = None  # of frame 0, as the latest turn counts it
        self._salt: int | None = None  # drawn at the first sound
        self._now = 0.0
        self._cycle: tuple[tuple[int, int], Floats] | None = None
        self.end_turn()

    def start_turn(self, frame: int) -> None:
        """Move by whole steps to the clock's time, so that the pattern runs on unbroken."""
        now = float(self._clock())
        if not 0 <= now < _LAST_TIME:
            raise LaidlineError(f"the clock must give Unix time in seconds, got {now!r}")
        self._now = now
        due = math.floor((now - frame * layout.FRAME_SECONDS) / STEP_SECONDS + 0.5)
        if self._first_step is None or due > self._first_step:
            self._first_step = due
        elif (self._first_step - due) * STEP_SECONDS > MOST_LEAD_SECONDS:
            self._first_step = due
            self._salt = None if self._salt is None else (self._salt + 1) % SALTS  # a new pad

    def end_turn(self) -> None:
        """The listener hears silence before the next one."""
        self._powers: Floats = np.zeros((_REACH - 1, envelope.BANDS), np.float32)

    def after(self, first: int, spectra: Floats) -> Floats:
        """The chips that the network takes with each of these frames' spectra."""
        powers = np.concatenate((self._powers, envelope.MARKER.powers(spectra)))
        self._powers = powers[len(spectra) :].copy()
        if self._salt is None and (loud := np.flatnonzero(powers.any(axis=1))).size:
            self._salt = self._binding.salt(self._now, powers[loud[0]])
        pieces, row = [], 0
        while row < len(spectra):
            cycle, at = divmod(first + _LEAD + row, _FRAMES)
            count = min(len(spectra) - row, _FRAMES - at)
            chips = self._chips_of(cycle)[at : at + count].copy()
            rows = np.flatnonzero(binding.CHIP_OF[at : at + count] >= 0)
            if rows.size:
                features = envelope.MARKER.features(powers, rows + (row + _REACH - 1))
                leanings = self._binding.leanings(binding.CHIP_OF[at + rows], features)
                _bind(chips, at, rows, leanings)
            pieces.append(chips)
            row += count
        return pieces[0] if len(pieces) == 1 else np.concatenate(pieces)

    def _chips_of(self, cycle: int) -> Floats:
        """With the stamp and the pad."""
        assert self._first_step is not None
        step, salt = wanted = self._first_step + cycle, self._salt or 0
        if not self._cycle or self._cycle[0] != wanted:
            chips, stamp, bound = self._pattern.copy(), layout.STAMP_FRAMES, layout.BINDING_FRAMES
            era = step // ERA_STEPS % 2**ERA_BITS
            chips[stamp, _SLOTS[stamp]] *= 2.0 * self._binding.stamp.encode(era) - 1
            pad = binding.pad_bits(self._binding.pads(step), np.arange(binding.CHIPS), salt)
            chips[bound, _SLOTS[bound]] *= 1 - 2.0 * pad
            self._cycle = wanted, chips
        return self._cycle[1]


@kernel
def _bind(chips: Floats, at: int, rows: np.typing.NDArray[np.intp], leanings: Floats) -> None:
    for n in range(len(rows)):
        slot = _SLOTS[at + rows[n]]
        if leanings[n] == 0:  # silence: there is nothing to bind, and no pad is spent on it
            chips[rows[n], slot] = 1
        elif leanings[n] < 0:
            chips[rows[n], slot] *= -1
