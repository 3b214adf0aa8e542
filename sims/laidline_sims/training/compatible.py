"""Keeps new networks in step with the released ones, whose marks and readers are in use."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from laidline_sims.training import framing, weights
from laidline_sims.training.channel import Scene
from laidline_sims.training.layers import Dense
from laidline_sims.training.networks import MarkerNetwork, ReaderNetwork
from laidline_sims.training.transmission import Spread, transmit

FORMAT_1_WEIGHTS = Path(__file__).with_name("format1")
_KEPT = 4000  # examples, of 31 kB each


def released_networks() -> tuple[MarkerNetwork, ReaderNetwork]:
    marker, reader = weights.load(FORMAT_1_WEIGHTS)
    for layer in reader.modules():
        if isinstance(layer, Dense):
            layer.is_rounded = False  # as it was released
    return marker.requires_grad_(False), reader.requires_grad_(False)


class Released:
    """The released marker never changes, so its recordings are used again, to spare the codecs."""

    def __init__(self, device: str, spread: Spread) -> None:
        marker, reader = released_networks()
        self.marker, self.reader = marker.to(device), reader.to(device)
        self._spread = spread
        self._heard = self._chips = torch.empty(0, device=device)

    def record(
        self, clean: Tensor, chips: Tensor, scenes: Sequence[Scene], rng: np.random.Generator
    ) -> None:
        marked = clean + framing.embed(self.marker, clean, chips)[0]
        heard = transmit(self.reader, marked, scenes, rng, self._spread)
        self._heard = torch.cat([self._heard, heard])[-_KEPT:]
        self._chips = torch.cat([self._chips, chips])[-_KEPT:]

    def draw(self, count: int) -> tuple[Tensor, Tensor]:
        """The band power and the chips of some recordings."""
        drawn = torch.randint(len(self._heard), (count,), device=self._heard.device)
        return self._heard[drawn], self._chips[drawn]
