"""Loads a model and compiles its kernels before the first call needs them."""

from functools import lru_cache
from typing import Any

import numpy as np

from laidline_stream.carriers.base import Carrier
from laidline_stream.marking.marker import Marker
from laidline_stream.payload.keys import Key

_RATE = 24_000  # no carrier's own, so that resampling is exercised too


@lru_cache(maxsize=8)
def warm_marking(carrier: Carrier[Any]) -> None:
    noise = np.random.default_rng(0).integers(-2000, 2000, 3 * _RATE, np.int16)
    Marker(Key.generate(0), 0, _RATE, carrier=carrier).feed(noise)
