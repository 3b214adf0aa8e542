"""Moving a mark to other speech, which needs no key. The demo and the forgery campaign show it.

Audio is at 8 kHz, with a frame of the mark centred on its first sample.
"""

from typing import Any, cast

import numpy as np

from laidline_stream.base.arrays import Floats
from laidline_stream.carriers.base import Carrier
from laidline_stream.carriers.ripple import oracle
from laidline_stream.carriers.ripple.carrier import Ripple
from laidline_stream.carriers.ripple.embedder import RippleEmbedder
from laidline_stream.carriers.ripple.layout import FRAME, RATE


def read_chips(carrier: Carrier[Any], marked: Floats) -> Floats:
    """Every frame's four chips, as the public reader hears them."""
    starts = np.arange(0, len(marked), FRAME)
    return np.sign(oracle.aligned_beliefs(carrier, marked, starts))


class _GivenChips:
    def __init__(self, chips: Floats) -> None:
        self._chips = chips

    def start_turn(self, frame: int) -> None: ...

    def end_turn(self) -> None: ...

    def after(self, first: int, spectra: Floats) -> Floats:
        return self._chips.take(np.arange(len(spectra)) + first + 1, axis=0, mode="clip")


def write_chips(carrier: Carrier[Any], speech: Floats, chips: Floats) -> Floats:
    """Through the public marker. A chip of 0 is erased."""
    embedder = RippleEmbedder(cast(Ripple, carrier).marker_network, _GivenChips(chips), RATE)
    mark: Floats = np.concatenate([embedder.feed(speech), embedder.flush()])
    return speech + mark
