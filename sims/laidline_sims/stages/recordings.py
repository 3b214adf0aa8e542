"""Noise and room recordings that a stage draws from."""

import functools
from pathlib import Path

from laidline_stream.audiofile import read_mono
from laidline_stream.base.arrays import Floats
from laidline_stream.base.errors import LaidlineError


def load(file: str, sample_rate: int) -> Floats:
    """A cluster's workers outlive a run, so a file that has changed is read again."""
    status = Path(file).stat()
    return _load(file, sample_rate, (status.st_size, status.st_ctime_ns))


@functools.lru_cache(maxsize=64)
def _load(file: str, sample_rate: int, version: tuple[int, int]) -> Floats:
    samples = read_mono(file, sample_rate)
    if not samples.any():
        raise LaidlineError(f"{file} is silent")
    return samples
