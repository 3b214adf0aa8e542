"""Keeps new networks in step with the released ones, whose marks and readers are in use."""

from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from laidline_sims.training import framing, weights
from laidline_sims.training.channel import Channel, transmit
from laidline_sims.training.networks import MarkerNetwork, ReaderNetwork

FORMAT_1_WEIGHTS = Path(__file__).with_name("format1")
_KEPT = 4000  # examples, of 31 kB each


def released_networks() -> tuple[MarkerNetwork, ReaderNetwork]:
    marker, reader = weights.load(FORMAT_1_WEIGHTS)
    return marker.requires_grad_(False), reader.requires_grad_(False)


class Released:
    def __init__(self, channel: Channel) -> None:
        self.marker, self.reader = released_networks()
        self._channel = channel
        self._examples: list[tuple[Tensor, Tensor]] = []

    def recordings(
        self, clean: Tensor, chips: Tensor, count: int, rng: np.random.Generator
    ) -> tuple[Tensor, Tensor]:
        """Record `clean` with the released mark, and draw the band power and chips of `count`.

        That marker never changes, so an example can be used again, which spares its codecs.
        """
        marked = clean + framing.embed(self.marker, clean, chips)[0]
        scenes = [self._channel.scene(clean.shape[1], rng) for _ in marked]
        self._examples += zip(transmit(self.reader, marked, scenes, rng), chips, strict=True)
        del self._examples[:-_KEPT]
        drawn = [self._examples[i] for i in rng.integers(len(self._examples), size=count)]
        return torch.stack([power for power, _ in drawn]), torch.stack([sent for _, sent in drawn])
