"""Noise and room recordings that a stage draws from."""

import functools

from laidline_stream.audiofile import read_mono
from laidline_stream.base.arrays import Floats
from laidline_stream.base.errors import LaidlineError


@functools.lru_cache(maxsize=64)
def load(file: str, sample_rate: int) -> Floats:
    samples = read_mono(file, sample_rate)
    if not samples.any():
        raise LaidlineError(f"{file} is silent")
    return samples
