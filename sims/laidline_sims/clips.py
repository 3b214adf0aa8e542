"""Recordings as test material: measured once, then read an excerpt at a time."""

import zlib
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from laidline_sims.sound import fitted, resample
from laidline_stream.audiofile import AudioFile
from laidline_stream.base.arrays import Floats
from laidline_stream.base.errors import LaidlineError

RATE = 16000  # what campaigns run at, whatever the recordings' own rates


@dataclass(frozen=True, slots=True)
class Clip:
    name: str  # the path from the corpus's folder
    seconds: float
    checksum: int


@dataclass(frozen=True, slots=True)
class Skipped:
    name: str
    reason: str


def measure(file: Path, corpus: Path) -> Clip | Skipped:
    """Decodes the whole file, since a header's length may be wrong."""
    name = file.relative_to(corpus).as_posix()
    samples, checksum, peak = 0, 0, np.float32(0)
    try:
        with AudioFile(file, name=name) as audio:
            for block in audio:
                mono = block.mean(0)
                samples += len(mono)
                checksum = zlib.crc32(mono.tobytes(), checksum)
                peak = np.maximum(peak, np.abs(mono).max(initial=0))
    except LaidlineError as error:
        return Skipped(name, str(error).removeprefix(f"{name}: "))
    except OSError as error:
        return Skipped(name, error.strerror or "cannot be read")
    if not np.isfinite(peak):
        return Skipped(name, "it holds NaN or infinite samples")
    if not peak:
        return Skipped(name, "it is silent")
    return Clip(name, samples / audio.sample_rate, checksum)


def read_excerpt(file: Path, start: float, seconds: float) -> Floats:
    """Mono at `RATE`. Only the excerpt is held in memory."""
    with AudioFile(file) as audio:
        first, last = round(start * audio.sample_rate), round((start + seconds) * audio.sample_rate)
        pieces, position = [], 0
        for block in audio:
            if position + block.shape[1] > first:
                pieces.append(block[:, max(0, first - position) : last - position].mean(0))
            position += block.shape[1]
            if position >= last:
                break
    samples = np.concatenate([np.zeros(0, np.float32), *pieces])
    if audio.sample_rate != RATE:
        samples = resample(samples, audio.sample_rate, RATE)
    return fitted(samples, round(seconds * RATE))
