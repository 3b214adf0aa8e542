"""Added noise. The SNR compares whole-clip powers, over the band the audio has at that point."""

import functools
from abc import abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from laidline_sims.clips import RATE
from laidline_sims.corpus import audio_files, typed_path
from laidline_sims.sound import Signal, amplitude, resample, scaled_to
from laidline_sims.stages import recordings
from laidline_sims.stages.base import Rng, Stage, number, required
from laidline_stream.base.arrays import Floats
from laidline_stream.base.errors import LaidlineError
from laidline_stream.samples import speech_paths

_BABBLE_SECONDS = 30
_BABBLE_SPEEDS = np.linspace(0.85, 1.2, 8)  # one a talker, so that a few voices pass for a crowd


def excerpt(samples: Floats, length: int, rng: Rng) -> Floats:
    """`length` samples from a random start, looping as needed."""
    start = int(rng.integers(len(samples)))
    if start + length <= len(samples):
        return samples[start : start + length]
    return np.resize(np.roll(samples, -start), length)


@dataclass(frozen=True)
class _Added(Stage):
    snr_db: float = number(-40, 120)

    def process(self, signal: Signal, rng: Rng) -> Signal:
        noise = self._noise(len(signal.samples), signal.sample_rate, rng)
        level = signal.rms * amplitude(-self.snr_db)
        return signal.with_samples(signal.samples + scaled_to(noise, level))

    @abstractmethod
    def _noise(self, length: int, sample_rate: int, rng: Rng) -> Floats: ...


class White(_Added):
    def _noise(self, length: int, sample_rate: int, rng: Rng) -> Floats:
        return rng.standard_normal(length, np.float32)


class Babble(_Added):
    """Eight talkers at once, mixed from the bundled speech."""

    def _noise(self, length: int, sample_rate: int, rng: Rng) -> Floats:
        return excerpt(_babble(sample_rate), length, rng)


@functools.lru_cache(maxsize=4)
def _babble(sample_rate: int) -> Floats:
    if sample_rate != RATE:
        return resample(_babble(RATE), RATE, sample_rate)
    voices = [recordings.load(str(file), sample_rate) for file in speech_paths()]
    rng = np.random.default_rng(0)
    mix = np.zeros(_BABBLE_SECONDS * sample_rate, np.float32)
    for talker, speed in enumerate(_BABBLE_SPEEDS):
        voice = resample(voices[talker % len(voices)], sample_rate * speed, sample_rate)
        mix += scaled_to(excerpt(voice, len(mix), rng), 1.0)
    return mix


@dataclass(frozen=True)
class _Recording(_Added):
    def check(self) -> None:
        recordings.load(self._files[0], RATE)

    @functools.cached_property
    def _files(self) -> list[str]:
        return list(map(str, self._find()))

    @abstractmethod
    def _find(self) -> Sequence[Path]: ...

    def _noise(self, length: int, sample_rate: int, rng: Rng) -> Floats:
        file = self._files[rng.integers(len(self._files))]
        return excerpt(recordings.load(file, sample_rate), length, rng)


@dataclass(frozen=True)
class Noise(_Recording):
    """A recording, or one drawn from a folder."""

    file: str = required()

    def _find(self) -> Sequence[Path]:
        return audio_files(typed_path(self.file))


@dataclass(frozen=True)
class Talker(_Recording):
    """One other voice, from a recording, a folder or else the bundled speech."""

    file: str | None = None
    part: str | None = None

    def check(self) -> None:
        if self.part and not self.file:
            raise LaidlineError("part needs file, a folder of a corpus")
        super().check()

    def _find(self) -> Sequence[Path]:
        return audio_files(typed_path(self.file), self.part) if self.file else speech_paths()
