"""The training loop."""

import itertools
import math
import multiprocessing
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import softplus

from laidline_sims.training import framing, quality
from laidline_sims.training.channel import draw_example
from laidline_sims.training.compatible import Released
from laidline_sims.training.networks import MarkerNetwork, ReaderNetwork
from laidline_sims.training.optimiser import Optimiser
from laidline_sims.training.progress import Progress
from laidline_sims.training.transmission import Spread, seeds, transmit
from laidline_stream.carriers.ripple import layout

LN2 = math.log(2)
RELEASED_MARKS = 0.4  # of a batch, added for the reader alone
RELEASED_READS = 0.25  # of a batch, which the released reader hears too
RECORD_EVERY = 12  # steps between batches recorded with the released mark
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
    marker: MarkerNetwork,
    reader: ReaderNetwork,
    corpus: Path,
    progress: Progress,
    device: str = "cpu",
    workers: int = 0,
) -> Iterator[Progress]:
    """Train both networks in place, yielding after each step until the minutes are spent.

    The real codecs run on the CPU, so a GPU needs `workers` processes to feed it.
    """
    marker.to(device)
    reader.to(device)
    if not workers:
        yield from _steps(marker, reader, corpus, progress, device, map, time.process_time)
        return
    with ProcessPoolExecutor(workers, multiprocessing.get_context("spawn")) as pool:
        spread = partial(pool.map, chunksize=2)
        yield from _steps(marker, reader, corpus, progress, device, spread, time.monotonic)


def _steps(
    marker: MarkerNetwork,
    reader: ReaderNetwork,
    corpus: Path,
    progress: Progress,
    device: str,
    spread: Spread,
    clock: Callable[[], float],
) -> Iterator[Progress]:
    recipe, started = progress.recipe, clock() / 60 - progress.minutes
    rng = np.random.default_rng([recipe.seed, progress.step])
    optimisers = [Optimiser(marker, 0.7 * recipe.rate), Optimiser(reader, recipe.rate)]
    released = Released(device, spread)
    released_reads = math.ceil(RELEASED_READS * recipe.batch)
    # The multipliers start where they settle, or lower for a new mark that has yet to pay its way.
    pressure = 1.0 if recipe.resumed else 0.2
    budgets = {
        "snr": quality.Budget(10 ** (-recipe.snr_db / 10), 0.008 * pressure),
        "stoi": quality.Budget(1 - recipe.stoi, 0.022 * pressure),
        "distance": quality.Budget(recipe.distance_db**2, 0.09 * pressure),
    }
    for name, multiplier in progress.multipliers.items():
        budgets[name].multiplier = multiplier
    draw = partial(draw_example, corpus, recipe.frames * layout.FRAME)
    examples = spread(draw, seeds(recipe.batch, rng))
    for step in itertools.count(1):
        crops, scenes = zip(*examples, strict=True)
        clean = torch.from_numpy(np.stack(crops)).to(device)
        signs = rng.choice([-1, 1], (recipe.batch, recipe.frames + 1, layout.CHIPS))
        chips = torch.from_numpy(signs).to(clean)
        if step % RECORD_EVERY == 1:
            released.record(clean, chips, scenes, rng)
        mark, gains, power = framing.embed(marker, clean, chips)
        marked = clean + mark
        heard = transmit(reader, marked, scenes, rng, spread)
        examples = spread(draw, seeds(recipe.batch, rng))  # workers draw while the networks learn
        old_heard, old_chips = released.draw(math.ceil(RELEASED_MARKS * recipe.batch))
        logits = framing.read(reader, torch.cat([heard, old_heard]))
        carried = information(logits, torch.cat([chips, old_chips]))
        old_logits = framing.read(released.reader, heard[:released_reads])
        loss = (
            budgets["snr"].penalty(quality.noise_ratio(clean, mark))
            + budgets["stoi"].penalty(quality.stoi_shortfall(clean, marked))
            + budgets["distance"].penalty(quality.spectral_distance(gains, power))
            - (carried * _urgency(logits)).sum() / recipe.batch
            - RELEASED_READER_WEIGHT * information(old_logits, chips[:released_reads]).mean()
        )
        loss.backward()
        for optimiser in optimisers:
            optimiser.step(progress.schedule(step))
        progress.step += 1
        progress.minutes = clock() / 60 - started
        bits = carried[: recipe.batch].mean().item() / LN2
        progress.bits_per_chip += max(1 / progress.step, 0.01) * (bits - progress.bits_per_chip)
        progress.usage = {name: budget.usage for name, budget in budgets.items()}
        progress.multipliers = {name: budget.multiplier for name, budget in budgets.items()}
        finished = progress.fraction >= 1
        yield progress
        if finished:
            return
