"""Loads models and compiles kernels before the first call needs them."""

from collections.abc import Iterable
from functools import lru_cache
from typing import Any

import numpy as np

from laidline_stream.carriers import load_carrier
from laidline_stream.carriers.base import Carrier
from laidline_stream.payload.code import encode
from laidline_stream.payload.keys import SECRET_BYTES, Key
from laidline_stream.reading.detector import Detector

_RATE = 24_000  # no carrier's own, so that resampling is exercised too
_KEY = Key(0, bytes(SECRET_BYTES))


@lru_cache(maxsize=8)
def _warm_reading(carrier: Carrier[Any]) -> None:
    # Ripple's marker is always at hand, and its mark takes the reader through to a decoding.
    noise = np.random.default_rng(0).normal(0, 0.05, 3 * _RATE).astype(np.float32)
    mark = load_carrier("ripple").embedder(encode(_KEY.seal(0)), _RATE).feed(noise)
    detector = Detector([_KEY], _RATE, carrier=carrier)
    detector.feed(noise[: len(mark)] + mark)
    detector.close()


def warm_reading(carriers: Iterable[Carrier[Any]]) -> None:
    for carrier in carriers:
        _warm_reading(carrier)
