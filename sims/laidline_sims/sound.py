"""Audio on its way down a path."""

from dataclasses import dataclass, field, replace
from typing import Self

import numpy as np
import soxr
from numpy.typing import NDArray

from laidline_stream.audio import pcm
from laidline_stream.base.arrays import Floats

Seconds = NDArray[np.float64]


@dataclass(frozen=True, slots=True)
class Signal:
    """Mono audio, and the times at which chosen instants of the path's input now lie.

    Stages that move audio in time move `landmarks` with it. That is how an oracle knows the
    true alignment.
    """

    samples: Floats
    sample_rate: int
    landmarks: Seconds = field(default_factory=lambda: np.zeros(0))

    @property
    def seconds(self) -> float:
        return len(self.samples) / self.sample_rate

    @property
    def rms(self) -> float:
        return rms(self.samples)

    def count(self, seconds: float) -> int:
        return round(seconds * self.sample_rate)

    def with_samples(self, samples: NDArray[np.floating], delay: float = 0.0) -> Self:
        return replace(
            self, samples=samples.astype(np.float32, copy=False), landmarks=self.landmarks + delay
        )

    def at_rate(self, sample_rate: int) -> Self:
        if sample_rate == self.sample_rate:
            return self
        samples = resample(self.samples, self.sample_rate, sample_rate)
        if len(self.samples) and not len(samples):  # stages count on audio staying audio
            samples = fitted(samples, 1)
        return replace(self, samples=samples, sample_rate=sample_rate)


def resample(samples: Floats, rate_in: float, rate_out: float) -> Floats:
    """Time-aligned, at any ratio."""
    return np.asarray(soxr.resample(samples, rate_in, rate_out), np.float32)


def rms(samples: NDArray[np.floating]) -> float:
    return float(np.sqrt(np.mean(np.square(samples), dtype=np.float64))) if len(samples) else 0.0


def amplitude(db: float) -> float:
    return float(10 ** (db / 20))


def fitted(samples: Floats, length: int) -> Floats:
    """Cut, or padded with zeros, to `length`."""
    if len(samples) >= length:
        return samples[:length]
    return np.concatenate([samples, np.zeros(length - len(samples), np.float32)])


def scaled_to(samples: NDArray[np.floating], level: float) -> Floats:
    """At an RMS of `level`; silence stays silence."""
    return (samples * (level / (rms(samples) or 1.0))).astype(np.float32, copy=False)


def to_int16(signal: Signal) -> NDArray[np.int16]:
    return pcm.to_int16(signal.samples)


def from_int16(samples: NDArray[np.int16]) -> Floats:
    return np.asarray(samples / np.float32(32768), np.float32)
