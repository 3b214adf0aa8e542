"""The training loop."""

import itertools
import math
import time
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import softplus

from laidline_sims.training import framing, quality
from laidline_sims.training.adversary import Adversary
from laidline_sims.training.channel import Channel, transmit
from laidline_sims.training.compatible import Released
from laidline_sims.training.networks import MarkerNetwork, ReaderNetwork
from laidline_sims.training.optimiser import Optimiser
from laidline_sims.training.progress import Progress
from laidline_sims.training.speech import SPEECH_FOLDERS, Voices, files_in
from laidline_stream.carriers.ripple import layout

LN2 = math.log(2)
RELEASED_MARKS = 5  # examples added to the reader's batch
RELEASED_READS = 3  # examples that the released reader hears too
RELEASED_READER_WEIGHT = 0.08


def information(logits: Tensor, chips: Tensor) -> Tensor:
    """Nats that each example's average chip carried."""
    return LN2 - softplus(-logits * chips[:, : logits.shape[1]]).mean((1, 2))


def _urgency(logits: Tensor) -> Tensor:
    """Weights that favour slow examples: time to a payload goes as one over the information.

    They use the reader's own confidence, not its errors, which would skew its calibration.
    """
    expected = LN2 - (softplus(logits) - logits * torch.sigmoid(logits)).mean((1, 2))
    weights = 1 / (expected + 0.03)
    return (weights / weights.mean()).detach()


def train(
    marker: MarkerNetwork, reader: ReaderNetwork, corpus: Path, progress: Progress
) -> Iterator[Progress]:
    """Train both networks in place, yielding after each step until the minutes are spent."""
    recipe, started = progress.recipe, time.process_time() / 60 - progress.minutes
    rng = np.random.default_rng([recipe.seed, progress.step])
    voices = Voices(files_in(corpus, "train", SPEECH_FOLDERS))
    channel = Channel(corpus, "train", voices)
    optimisers = [Optimiser(marker, 0.7 * recipe.rate), Optimiser(reader, recipe.rate)]
    released = Released(channel)
    adversary = Adversary(channel) if recipe.adversarial else None
    # The multipliers start where they settle, or lower for a new mark that has yet to pay its way.
    pressure = 1.0 if recipe.resumed else 0.2
    budgets = {
        "snr": quality.Budget(10 ** (-recipe.snr_db / 10), 0.008 * pressure),
        "stoi": quality.Budget(1 - recipe.stoi, 0.022 * pressure),
        "distance": quality.Budget(recipe.distance_db**2, 0.09 * pressure),
    }
    for name, multiplier in progress.multipliers.items():
        budgets[name].multiplier = multiplier
    length = recipe.frames * layout.FRAME
    for step in itertools.count(1):
        clean = torch.from_numpy(np.stack([voices.crop(length, rng) for _ in range(recipe.batch)]))
        signs = rng.choice([-1, 1], (recipe.batch, recipe.frames + 1, layout.CHIPS))
        chips = torch.tensor(signs, dtype=torch.float32)
        mark, gains, power = framing.embed(marker, clean, chips)
        marked = clean + mark
        if adversary:
            heard = adversary.transmit(reader, marked, rng)
        else:
            heard = transmit(reader, marked, [channel.scene(length, rng) for _ in marked], rng)
        old_heard, old_chips = released.recordings(clean[-1:], chips[-1:], RELEASED_MARKS, rng)
        logits = framing.read(reader, torch.cat([heard, old_heard]))
        carried = information(logits, torch.cat([chips, old_chips]))
        old_logits = framing.read(released.reader, heard[:RELEASED_READS])
        loss = (
            budgets["snr"].penalty(quality.noise_ratio(clean, mark))
            + budgets["stoi"].penalty(quality.stoi_shortfall(clean, marked))
            + budgets["distance"].penalty(quality.spectral_distance(gains, power))
            - (carried * _urgency(logits)).sum() / recipe.batch
            - RELEASED_READER_WEIGHT * information(old_logits, chips[:RELEASED_READS]).mean()
        )
        (loss + adversary.bonus() if adversary else loss).backward()
        if adversary:
            adversary.learn()
        for optimiser in optimisers:
            optimiser.step(progress.schedule(step))
        progress.step += 1
        progress.minutes = time.process_time() / 60 - started
        bits = carried[: recipe.batch].mean().item() / LN2
        progress.bits_per_chip += max(1 / progress.step, 0.01) * (bits - progress.bits_per_chip)
        progress.usage = {name: budget.usage for name, budget in budgets.items()}
        progress.multipliers = {name: budget.multiplier for name, budget in budgets.items()}
        finished = progress.fraction >= 1
        yield progress
        if finished:
            return
