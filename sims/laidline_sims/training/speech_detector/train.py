"""Fits the detector's network to random scenes."""

from pathlib import Path

import numpy as np
import torch
from torch import Tensor, nn

from laidline_sims.training.speech_detector.scenes import Scenes
from laidline_stream.carriers.spectra import OVERLAP, spectra_of
from laidline_stream.carriers.speech.detector import LAYERS, WIDTH, features_of, new_state
from laidline_stream.carriers.speech.features import FEATURES

_BATCH = 64
_SWAPPED_SHARE = 0.4
_MUSIC_SHARE = 1 / 3  # of scenes have only music, which is the hardest to turn down


class Network(nn.Module):
    def __init__(self, features: Tensor) -> None:
        super().__init__()
        self.mean, self.spread = features.mean((0, 1)), features.std((0, 1))
        self.entry = nn.Linear(FEATURES, WIDTH)
        self.gru = nn.GRU(WIDTH, WIDTH, batch_first=True)
        self.exit = nn.Linear(WIDTH, 2)

    def forward(self, features: Tensor) -> Tensor:
        inputs = self.entry((features - self.mean) / self.spread).relu()
        cut = int(torch.randint(5, inputs.shape[1] - 20, ()))
        before, state = self.gru(inputs[:, :cut])
        # Some scenes go on from another's state. Otherwise one wrong guess can hold for a minute.
        swapped = torch.rand(len(inputs), 1) < _SWAPPED_SHARE
        after, _ = self.gru(inputs[:, cut:], torch.where(swapped, state.roll(1, 1).detach(), state))
        logits: Tensor = self.exit(torch.cat((before, after), 1))
        return logits

    @torch.no_grad()
    def save(self, file: Path) -> None:
        entry, gru = self.entry.weight / self.spread, dict(self.gru.named_parameters())
        layers = (
            (entry, self.entry.bias - entry @ self.mean),
            (gru["weight_ih_l0"], gru["bias_ih_l0"]),
            (gru["weight_hh_l0"], gru["bias_hh_l0"]),
            (self.exit.weight, self.exit.bias),
        )
        arrays = (torch.column_stack(layer).T.contiguous().numpy() for layer in layers)
        np.savez(file, allow_pickle=False, **dict(zip(LAYERS, arrays, strict=True)))


def examples(scenes: Scenes, count: int, seed: int) -> list[Tensor]:
    """Features, labels and weights."""
    rng, rows = np.random.default_rng(seed), []
    for _ in range(count):
        audio, labels, weights = scenes.draw(rng, rng.random() < _MUSIC_SHARE)
        spectra = spectra_of(np.pad(audio, (OVERLAP, 0))[None])
        rows.append((features_of(spectra, new_state()[None])[0], labels, weights))
    return [torch.from_numpy(np.stack(column)) for column in zip(*rows, strict=True)]


def fit(features: Tensor, labels: Tensor, weights: Tensor, steps: int) -> Network:
    torch.manual_seed(0)
    network = Network(features[:2000])
    optimiser = torch.optim.AdamW(network.parameters(), weight_decay=0.1)
    schedule = torch.optim.lr_scheduler.OneCycleLR(
        optimiser, 6e-3, total_steps=steps, pct_start=0.1
    )
    hardness = torch.full((len(features),), 0.3)  # each scene's last loss; hard ones come oftener
    for step in range(steps):
        batch = torch.multinomial(hardness + hardness.mean(), _BATCH)
        # One step in four runs on from scene to scene, as a long call does.
        shape = (_BATCH // 2 if step % 4 == 0 else _BATCH, -1, FEATURES)
        logits = network(features[batch].reshape(shape)).reshape(_BATCH, -1, 2)
        losses = nn.functional.binary_cross_entropy_with_logits(
            logits, labels[batch], weights[batch], reduction="none"
        ).mean((1, 2))
        hardness[batch] = losses.detach().clamp(max=0.3)
        optimiser.zero_grad()
        torch.autograd.backward(losses.mean())
        nn.utils.clip_grad_norm_(network.parameters(), 1.0)
        optimiser.step()
        schedule.step()
    return network
