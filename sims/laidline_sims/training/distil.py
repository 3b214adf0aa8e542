"""Make a narrower, cheaper reader that copies a trained one."""

import argparse
import time
from pathlib import Path

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import binary_cross_entropy_with_logits as cross_entropy

from laidline_sims.training import framing, weights
from laidline_sims.training.channel import training_channel
from laidline_sims.training.compatible import released_networks
from laidline_sims.training.networks import MarkerNetwork, ReaderNetwork
from laidline_sims.training.optimiser import Optimiser
from laidline_sims.training.progress import Recipe
from laidline_sims.training.transmission import transmit
from laidline_stream.carriers.ripple import layout

_RECORDING_SHARE = 0.4  # of the CPU time; the rest goes over the recordings again and again
_RATE, _BATCH, _WARM_UP_STEPS = 5e-3, 24, 50


def pruned(reader: ReaderNetwork, width: int, heard: Tensor) -> ReaderNetwork:
    """Keep the channels whose loss would change the reading of `heard` most."""
    outputs: list[Tensor] = []
    hooks = [b.register_forward_hook(lambda _, __, x: outputs.append(x)) for b in reader.blocks]
    logits = framing.read(reader, heard)
    for hook in hooks:
        hook.remove()
    slopes = torch.autograd.grad(
        cross_entropy(logits, logits.detach().sigmoid().bernoulli()), outputs
    )
    effects = [(x - x.mean((0, 1))) * slope for x, slope in zip(outputs, slopes, strict=True)]
    kept = torch.cat(effects).square().sum((0, 1)).topk(width).indices

    narrow = ReaderNetwork(width)
    state = reader.state_dict()
    for name, wanted in narrow.state_dict().items():
        for axis, size in enumerate(wanted.shape):
            if size != state[name].shape[axis]:  # so this axis is several sets of channels
                index = torch.cat([kept + part * reader.width for part in range(size // width)])
                state[name] = state[name].index_select(axis, index)
    narrow.load_state_dict(state)
    return narrow


@torch.no_grad()
def _record(
    marker: MarkerNetwork, reader: ReaderNetwork, corpus: Path, until: float
) -> tuple[Tensor, Tensor]:
    """Band power, a third of it with the released mark, and what `reader` believes of each chip."""
    rng, recipe = np.random.default_rng(0), Recipe()
    channel, length = training_channel(corpus), recipe.frames * layout.FRAME
    voices = channel.voices
    markers = (marker, marker, released_networks()[0])
    heard: list[Tensor] = []
    while not heard or time.process_time() < until:
        clean = torch.from_numpy(np.stack([voices.crop(length, rng) for _ in range(recipe.batch)]))
        chips = torch.randint(2, (recipe.batch, recipe.frames + 1, layout.CHIPS)) * 2.0 - 1
        marked = clean + framing.embed(markers[len(heard) % len(markers)], clean, chips)[0]
        heard.append(transmit(reader, marked, [channel.scene(length, rng) for _ in marked], rng))
    return torch.cat(heard), torch.cat([framing.read(reader, power).sigmoid() for power in heard])


def distil(
    marker: MarkerNetwork, reader: ReaderNetwork, corpus: Path, width: int, minutes: float
) -> ReaderNetwork:
    heard, beliefs = _record(
        marker, reader, corpus, time.process_time() + 60 * minutes * _RECORDING_SHARE
    )
    narrow = pruned(reader, width, heard[:96])
    optimiser, step = Optimiser(narrow, _RATE), 0
    seconds, started = 60 * minutes * (1 - _RECORDING_SHARE), time.process_time()
    while (left := 1 - (time.process_time() - started) / seconds) > 0:
        step += 1
        drawn = torch.randint(len(heard), (_BATCH,))
        torch.autograd.backward(cross_entropy(framing.read(narrow, heard[drawn]), beliefs[drawn]))
        optimiser.step(min(step / _WARM_UP_STEPS, left))
    return narrow


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("weights", type=Path)
    parser.add_argument("--corpus", type=Path, required=True)
    parser.add_argument("--out", type=Path, required=True)
    parser.add_argument("--width", type=int, default=64)
    parser.add_argument("--minutes", type=float, default=4.0, help="CPU time")
    args = parser.parse_args()
    marker, reader = weights.load(args.weights)
    if not (0 < args.width < reader.width and 0 < args.minutes < np.inf):
        parser.error(f"--width is from 1 to {reader.width - 1}, and --minutes is above 0")
    torch.set_num_threads(1)
    torch.set_flush_denormal(True)
    torch.set_float32_matmul_precision("medium")
    torch.manual_seed(0)
    weights.save(marker, distil(marker, reader, args.corpus, args.width, args.minutes), args.out)


if __name__ == "__main__":
    main()
