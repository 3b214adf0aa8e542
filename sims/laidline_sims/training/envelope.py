"""Fits the projection that ripple's binding uses: `python -m laidline_sims.training.envelope`.

It is part of format 2. Marks made under one projection do not verify under another.
"""

import argparse
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import normalize, softplus

from laidline_sims.corpus import audio_files
from laidline_sims.path import parse_path
from laidline_sims.sound import Signal, fitted
from laidline_stream import Key, Marker
from laidline_stream.audiofile import read_mono
from laidline_stream.base.arrays import Floats
from laidline_stream.carriers.ripple import layout
from laidline_stream.carriers.ripple.envelope import BANDS, FEATURES, MARKER, READER, SLICES
from laidline_stream.carriers.spectra import OVERLAP, spectra_of

# Each path, and how much it matters that genuine speech matches after it.
PATHS = {
    "bandpass > g711u > loss:10,conceal=zero": 1.0,
    "bandpass > amr-nb:12.2": 1.5,
    "opus:12": 1.5,
    "opus:8": 1.0,
    "reverb:0.3,0 > g711u": 0.7,
    "white:20 > g711u": 0.7,
    "babble:20 > denoise > g711u": 0.7,
}
MIXED_IN_DB = -9
STEERING_DB = 4.5  # root mean square, of the gains that a forger may tune
_SECONDS, _EVERY = 5, 4  # of each clip; frames between examples


def _slices(powers: Floats, lasts: np.typing.NDArray[np.intp], reader: bool) -> Tensor:
    grid = READER if reader else MARKER
    rows = lasts[:, None] + 1 - grid.reach + grid.spacing * np.arange(SLICES)
    return torch.from_numpy(sum(tap * powers[rows + n] for n, tap in enumerate(grid.taps))).mT


def _examples(file: Path, rng: np.random.Generator) -> Tensor:
    """(example, version, band, slice): the marker's view, then the reader's after each path."""
    clean = read_mono(file, layout.RATE)[: _SECONDS * layout.RATE]
    marker = Marker(Key.generate(0), 0, layout.RATE)
    marked = np.concatenate([marker.feed(clean), np.asarray(marker.flush())])
    windows = np.lib.stride_tricks.sliding_window_view(np.pad(clean, (160, 0)), 320)[::160]
    spectra = np.fft.rfft(windows * layout.marker_window(320))[:, : layout.MARKER_BINS]
    powers = MARKER.powers(np.ascontiguousarray(spectra, np.complex64).view(np.float32))
    frames = np.arange(20, len(powers) - 10, _EVERY)
    versions = [_slices(powers, frames - 1, False)]
    for path in PATHS:
        sent = Signal(marked, layout.RATE, frames.astype(float) * layout.FRAME_SECONDS)
        heard = parse_path(path).process(sent, rng).at_rate(layout.RATE)
        audio = np.pad(fitted(heard.samples, len(clean)), (OVERLAP, 0))
        centres = (heard.landmarks * layout.RATE + layout.READER_WINDOW / 2) / layout.HOP - 1
        lasts = np.rint(centres).astype(np.intp) - 1
        versions.append(_slices(READER.powers(spectra_of(audio[None]))[0], lasts, True))
    examples = torch.stack(versions, 1) / float(powers.mean())
    return examples[examples[:, 0].mean((1, 2)) > 0.2]


class Projection(torch.nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.floors = torch.nn.Parameter(torch.full((2, BANDS), -3.0))
        self.weights = torch.nn.Parameter(torch.randn(BANDS * SLICES, FEATURES) * 0.02)

    def levels(self, powers: Tensor) -> Tensor:
        by_band, overall = self.floors.exp()[..., None]
        floor = by_band * powers.mean(-1, True) + overall * powers.mean((-2, -1), True) + 1e-12
        levels = torch.log1p(powers / floor)
        return (levels - levels.mean(-1, True)).flatten(-2)

    def forward(self, powers: Tensor) -> Tensor:
        return normalize(self.levels(powers) @ self.weights, dim=-1)


def _forgeries(model: Projection, true: Tensor, aims: Tensor, pool: Tensor) -> Iterator[Tensor]:
    """Other speech made to resemble `true`, in ways that leave its own words."""
    other = pool[: len(true)] * (true.mean((1, 2)) / pool[: len(true)].mean((1, 2)))[:, None, None]
    yield other + true * 10 ** (MIXED_IN_DB / 10)
    louder = other * (true.mean(1, True) + 1e-3) / (other.mean(1, True) + 1e-3)
    yield louder
    yield other * ((true + 1e-3) / (other + 1e-3)) ** 0.25
    with torch.no_grad():
        nearest = (aims @ model(pool).T).argmax(1)
    yield pool[nearest]
    gains = torch.zeros_like(other, requires_grad=True)
    for _ in range(2):
        (slope,) = torch.autograd.grad((model(other * gains.exp()) * aims.detach()).sum(), gains)
        size = STEERING_DB * np.log(10) / 10 / 2 / slope.square().mean((1, 2), True).sqrt()
        gains = (gains + size.nan_to_num(0, 0) * slope).detach().requires_grad_()
    yield other * gains.detach().exp()


def fit(examples: Tensor, steps: int) -> Projection:
    model, weights = Projection(), torch.tensor(list(PATHS.values()))
    groups = [{"params": [model.weights], "lr": 2e-3}, {"params": [model.floors], "lr": 3e-2}]
    optimiser = torch.optim.Adam(groups)
    schedule = torch.optim.lr_scheduler.LinearLR(optimiser, 1, 0.02, steps)
    for step in range(steps):
        batch, pool = (examples[torch.randint(len(examples), (n,))] for n in (192, 256))
        features = model(batch)
        aims = features[:, 0]
        genuine = (features[:, 1:] * aims[:, None]).sum(-1).mean(0)
        fakes = _forgeries(model, batch[:, 0], aims, pool[:, 0])
        forged = torch.stack([(model(fake) * aims).sum(-1).mean() for fake in fakes])
        # Either sign of a chance likeness serves a forger who may erase chips.
        likeness = (aims @ model(pool[:, 0]).T).square().mean().sqrt()
        loss = softplus(forged - 0.3, 10).sum() / 2 + likeness - 2 * (genuine * weights).mean()
        optimiser.zero_grad()
        loss.backward()
        optimiser.step()
        schedule.step()
        if step % 200 == 0 or step == steps - 1:
            shown = (np.round(x.detach().numpy(), 2) for x in (genuine, forged, likeness))
            print("step {}: genuine {}, forged {}, unrelated {}".format(step, *shown), flush=True)
    return model


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--corpus", type=Path, required=True)
    parser.add_argument("--out", type=Path, required=True, help="an .npz file")
    parser.add_argument("--steps", type=int, default=600)
    args = parser.parse_args()
    torch.manual_seed(0)
    rng = np.random.default_rng(0)
    files = [f for part in ("speech", "tts") for f in audio_files(args.corpus / part, "train")]
    examples = torch.cat([_examples(file, rng) for file in files])
    model = fit(examples, args.steps).requires_grad_(False)
    typical = (model.levels(examples[:, 0]) @ model.weights).norm(dim=-1).median()
    floors, projection = model.floors.exp().numpy(), (model.weights / typical).numpy()
    np.savez(args.out, floors=floors, projection=projection)


if __name__ == "__main__":
    main()
