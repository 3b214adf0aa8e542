"""What a line carries when nobody speaks. Each takes the times of its samples, in seconds."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial

import numpy as np
from numpy.typing import NDArray

from laidline_sims.sound import Seconds
from laidline_sims.stages.base import Rng
from laidline_stream.base.arrays import Floats

# Frequencies in Hz, and seconds on and off in turn, from several national tone plans.
Tone = tuple[tuple[float, ...], tuple[float, ...]]
_STEADY = (1.0,)
_DIAL: Sequence[Tone] = [((350, 440), _STEADY), ((425,), _STEADY), ((400,), _STEADY)]
_BUSY: Sequence[Tone] = [
    ((480, 620), (0.5, 0.5)),
    ((480, 620), (0.25, 0.25)),
    ((425,), (0.48, 0.48)),
    ((425,), (0.2, 0.2)),
    ((400,), (0.375, 0.375)),
]
_RINGING: Sequence[Tone] = [
    ((440, 480), (2, 4)),
    ((425,), (1, 4)),
    ((400, 450), (0.4, 0.2, 0.4, 2)),
]
_MACHINES: Sequence[Tone] = [((1100,), (0.5, 3)), ((2100,), (3.3, 0.7)), ((1004,), _STEADY)]
_DTMF_ROWS, _DTMF_COLUMNS = (697, 770, 852, 941), (1209, 1336, 1477, 1633)


def _segment(t: Seconds, lengths: Seconds) -> NDArray[np.intp]:
    """Which of the segments, played in a loop, each sample is in."""
    ends = np.cumsum(lengths)
    return np.asarray(np.searchsorted(ends, t % ends[-1], "right"))


def _sine(hz: float | NDArray[np.int_], t: Seconds) -> Floats:
    return np.sin((2 * np.pi * (hz * t % 1)).astype(np.float32))


def _tone(plans: Sequence[Tone], t: Seconds, rng: Rng) -> Floats:
    frequencies, cadence = plans[int(rng.integers(len(plans)))]
    on = _segment(t + rng.uniform(0, 6), np.array(cadence)) % 2 == 0
    return np.asarray(on * sum(_sine(hz, t) for hz in frequencies))


def _dtmf(t: Seconds, rng: Rng) -> Floats:
    digits = int(rng.choice((1, 4, 11, 200)))  # the same number, dialled again and again
    segment = _segment(t, rng.uniform(0.05, 0.3, 2 * digits))
    pair = (rng.choice(hz, digits)[segment // 2] for hz in (_DTMF_ROWS, _DTMF_COLUMNS))
    return np.asarray((segment % 2 == 0) * sum(_sine(hz, t) for hz in pair))


def _clicks(t: Seconds, rng: Rng) -> Floats:
    """As regular as pulse dialling or a packet clock, or at random."""
    count = int(rng.choice((1, 500)))
    gaps = rng.choice((0.02, 0.04, 0.1, 0.5, 1.0)) * (
        rng.exponential(1, count) if count > 1 else np.ones(1)
    )
    return np.asarray(np.diff(_segment(t, np.tile(gaps, 2)), prepend=0) != 0, np.float32)


def _hum(t: Seconds, rng: Rng) -> Floats:
    mains = int(rng.choice((50, 60)))
    return np.asarray(sum(_sine(mains * harmonic, t) / harmonic for harmonic in (1, 3, 5, 7, 9)))


SIGNALS: Mapping[str, Callable[[Seconds, Rng], Floats]] = {
    "busy tone": partial(_tone, _BUSY),
    "dial tone": partial(_tone, _DIAL),
    "DTMF": _dtmf,
    "clicks": _clicks,
    "silence": lambda t, rng: np.zeros(len(t), np.float32),
    "ringing tone": partial(_tone, _RINGING),
    "fax and test tones": partial(_tone, _MACHINES),
    "hum": _hum,
    "hiss": lambda t, rng: rng.standard_normal(len(t), np.float32),
}
