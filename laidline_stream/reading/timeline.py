"""What a stream is made of, in the order of time."""

from dataclasses import dataclass
from typing import Any, Literal

import numpy as np

from laidline_stream.base.arrays import Floats

type GapCause = Literal["lost", "dropped", "silence"]  # the network's, ours, or the sender's choice

# A gap is heard as silence, which keeps the mark aligned. Past this it only moves the clock.
HEARD_GAP_SECONDS = 4


@dataclass(slots=True)
class Audio:
    samples: Floats
    sample_rate: int

    def __reduce__(self) -> tuple[Any, ...]:
        """Bytes pickle several times faster than an array, and workers get these all the time."""
        return _from_bytes, (self.samples.tobytes(), self.sample_rate)


def _from_bytes(samples: bytes, sample_rate: int) -> Audio:
    return Audio(np.frombuffer(samples, np.float32).copy(), sample_rate)


@dataclass(frozen=True, slots=True)
class Gap:
    seconds: float
    cause: GapCause


@dataclass(frozen=True, slots=True)
class OwnSpeech:
    """Our own bot queued this much for playing, which the line may echo. None: it stopped."""

    seconds: float | None


type Item = Audio | Gap | OwnSpeech
