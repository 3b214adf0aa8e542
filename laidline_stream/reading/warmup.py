"""Loads models and compiles kernels before the first call needs them."""

import time
from collections.abc import Iterable
from functools import lru_cache
from typing import Any

import numpy as np

from laidline_stream.carriers import load_carrier
from laidline_stream.carriers.base import Carrier
from laidline_stream.payload.decode import SoftWord
from laidline_stream.payload.keys import SECRET_BYTES, Key
from laidline_stream.payload.trellis import TRELLIS
from laidline_stream.reading.detector import Detector

_RATE = 24_000  # no carrier's own, so that resampling is exercised too
_KEY = Key(0, bytes(SECRET_BYTES))


@lru_cache(maxsize=8)
def _warm_reading(carrier: Carrier[Any]) -> None:
    # Ripple's marker is always at hand, and its mark takes the reader through to a binding.
    noise = np.random.default_rng(0).normal(0, 0.05, 6 * _RATE).astype(np.float32)
    noise *= np.repeat(np.random.default_rng(1).random(60, np.float32) ** 2, _RATE // 10)
    mark = load_carrier("ripple").embedder(_KEY, 0, _RATE, time.time).feed(noise)
    detector = Detector([_KEY], _RATE, carrier=carrier)
    detector.feed(noise[: len(mark)] + mark)
    detector.close()
    SoftWord(np.ones(len(TRELLIS.mask), np.float32), TRELLIS).decode()  # as on a weak line


def warm_reading(carriers: Iterable[Carrier[Any]]) -> None:
    for carrier in carriers:
        _warm_reading(carrier)
