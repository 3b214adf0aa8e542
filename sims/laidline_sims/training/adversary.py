"""Compositional adversarial training (CAT; Satheesh et al., 2026), carried over to audio.

A recurrent controller picks two path stages in a row, to make the reader's loss greatest.
"""

import numpy as np
import torch
from torch import Tensor, nn

from laidline_sims.training.channel import (
    CODECS,
    LEVELLERS,
    SNR_DB,
    SUPPRESSORS,
    Channel,
    Scene,
)
from laidline_sims.training.framing import heard_power
from laidline_sims.training.layers import BANDS
from laidline_sims.training.networks import ReaderNetwork
from laidline_sims.training.transmission import Spread, carry, off_grid, received_power

STAGES = [
    "room",
    "noise",
    "gain:0",
    "bandpass > g711u",
    "loss:10",
    *SUPPRESSORS,
    *LEVELLERS,
    *CODECS,
]
# A room comes first or not at all, and no plausible call is coded twice at the lowest rates.
_FIRST_ONLY = torch.tensor([stage in ("room", "amr-nb:4.75", "opus:6") for stage in STAGES])
ENTROPY_BONUS = 0.2  # at a tenth of this, four first picks in five are the harshest codec
_WIDTH = 32


class Adversary(nn.Module):
    def __init__(self, channel: Channel, spread: Spread) -> None:
        super().__init__()
        self._channel = channel
        self._spread = spread
        self.memory = nn.GRUCell(2 * BANDS, _WIDTH)
        self.choose = nn.Linear(_WIDTH, len(STAGES))
        self._optimiser = torch.optim.Adam(self.parameters(), 3e-3, maximize=True)
        self._entropy = torch.zeros(())

    def _scene(self, stage: str, length: int, rng: np.random.Generator) -> Scene:
        if stage == "room":
            return Scene(response=self._channel.room(rng), stages="gain:0")
        if stage == "noise":
            noise = self._channel.noise(length, rng.uniform(*SNR_DB), rng)
            return Scene(noise=noise, stages="gain:0")
        return Scene(stages=stage)

    def transmit(self, reader: ReaderNetwork, marked: Tensor, rng: np.random.Generator) -> Tensor:
        """The band power that reaches the reader through the two stages picked."""

        def spectrum(audio: Tensor) -> Tensor:
            return (heard_power(reader, audio.detach()) + 1e-9).log()

        heard = off_grid(marked, rng)
        logs, state = spectrum(heard), marked.new_zeros(len(marked), _WIDTH)
        sent, nudge, self._entropy = None, marked.new_zeros(()), marked.new_zeros(())
        for step in range(2):
            shape = logs.mean(1) - logs.mean((1, 2))[:, None]
            state = self.memory(torch.cat([shape, logs.std(1) - 2], -1) / 2, state)
            logits = self.choose(state).masked_fill(_FIRST_ONLY.to(state.device) & (step > 0), -1e4)
            self._entropy = self._entropy + torch.distributions.Categorical(logits=logits).entropy()
            picked, picks = nn.functional.gumbel_softmax(logits, hard=True).max(-1)
            scenes = [self._scene(STAGES[pick], marked.shape[1], rng) for pick in picks.tolist()]
            reached, heard = carry(heard, scenes, rng, self._spread)
            sent = reached if sent is None else sent
            before, logs = logs, spectrum(heard)
            # Only the picked stage is run. Its gradient is that of a little more of its change.
            nudge = nudge + (picked - picked.detach())[:, None, None] * (logs - before)
        assert sent is not None
        return received_power(reader, sent, heard) * nudge.exp()

    def bonus(self) -> Tensor:
        """Add this to the loss, which the controller climbs."""
        return ENTROPY_BONUS * self._entropy.mean()

    def learn(self) -> None:
        self._optimiser.step()
        self._optimiser.zero_grad()
