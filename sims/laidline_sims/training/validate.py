"""Scores on the tuning speakers and rooms, with the real quality measures."""

from copy import deepcopy
from dataclasses import replace
from itertools import cycle, islice
from pathlib import Path

import numpy as np
import soxr
import torch
from pesq import pesq
from pystoi import stoi
from torch import Tensor

from laidline_sims.sound import amplitude, scaled_to
from laidline_sims.stages.rooms import synthetic_response
from laidline_sims.training import framing
from laidline_sims.training.channel import Channel, Scene
from laidline_sims.training.compatible import released_networks
from laidline_sims.training.loop import LN2, information
from laidline_sims.training.networks import MarkerNetwork, ReaderNetwork
from laidline_sims.training.speech import SPEECH_FOLDERS, Voices, files_in
from laidline_sims.training.transmission import transmit
from laidline_stream.audiofile import read_mono
from laidline_stream.base.arrays import Floats
from laidline_stream.carriers.ripple import layout

WIDE_RATE = 16_000
SECONDS = 6
CODEC_PATHS = ("bandpass > g711u", "bandpass > amr-nb:12.2", "bandpass > amr-nb:4.75", "opus:6")

type Scores = dict[str, float]


def _paths(corpus: Path, voices: Voices, count: int, length: int) -> dict[str, list[Scene]]:
    rng = np.random.default_rng(1)

    def under(noise: Floats, snr_db: float) -> Scene:
        return Scene(noise=scaled_to(noise, amplitude(-snr_db)))

    paths = {path.split()[-1]: [Scene(stages=path)] * count for path in CODEC_PATHS}
    # Half of the power of white noise over 8 kHz lies above a phone line's band.
    paths["white:10"] = [under(rng.standard_normal(length, np.float32), 13) for _ in range(count)]
    paths["babble:20"] = [under(voices.babble(length, 8, rng), 20) for _ in range(count)]
    paths["reverb>amr"] = [
        Scene(synthetic_response(0.3, 0, layout.RATE, rng), stages=CODEC_PATHS[1])
        for _ in range(count)
    ]
    rooms = Channel(corpus, "tune", voices).measured_rooms
    paths["rooms"] = [Scene(room) for room in islice(cycle(rooms), count)]
    paths["rooms>rnnoise"] = [replace(room, stages="rnnoise > opus:24") for room in paths["rooms"]]
    return paths


def _bits(reader: ReaderNetwork, heard: Tensor, chips: Tensor) -> float:
    bits = information(framing.read(reader, heard), chips) / LN2
    return bits.clamp(min=3e-3).log().mean().exp().item()


@torch.no_grad()
def validate(marker: MarkerNetwork, reader: ReaderNetwork, corpus: Path) -> dict[str, Scores]:
    """Mean quality, and the bits that a chip carries over each path (geometric mean of clips).

    The bits are given for these networks together, and for each with its released partner.
    """
    marker, reader = deepcopy(marker).cpu(), deepcopy(reader).cpu()
    rng = np.random.default_rng(0)
    files = files_in(corpus, "tune", SPEECH_FOLDERS)
    wide = [read_mono(file, WIDE_RATE)[: SECONDS * WIDE_RATE] for file in files]
    clean = torch.from_numpy(np.stack([soxr.resample(x, WIDE_RATE, layout.RATE) for x in wide]))
    length = clean.shape[1]
    signs = rng.choice([-1, 1], (len(wide), length // layout.FRAME + 1, layout.CHIPS))
    chips = torch.tensor(signs, dtype=torch.float32)
    mark = framing.embed(marker, clean, chips)[0]

    marks = [soxr.resample(m.numpy(), layout.RATE, WIDE_RATE) for m in mark]
    pairs = [(x, x + m) for x, m in zip(wide, marks, strict=True)]
    pesqs = [pesq(WIDE_RATE, x, y, "wb") for x, y in pairs]
    quality = {
        "snr": np.mean([20 * np.log10(x.std() / (y - x).std()) for x, y in pairs]),
        "stoi": np.mean([stoi(x, y, WIDE_RATE) for x, y in pairs]),
        "pesq": np.mean(pesqs),
        "least pesq": min(pesqs),
    }

    old_marker, old_reader = released_networks()
    old_mark = framing.embed(old_marker, clean, chips)[0]
    scores = {"quality": {name: float(score) for name, score in quality.items()}}
    for name, scenes in _paths(corpus, Voices(files), len(wide), length).items():
        heard, old_heard = (
            transmit(reader, clean + added, scenes, np.random.default_rng(2))
            for added in (mark, old_mark)
        )
        for pairing, bits in {
            "bits": _bits(reader, heard, chips),
            "released marker": _bits(reader, old_heard, chips),
            "released reader": _bits(old_reader, heard, chips),
        }.items():
            scores.setdefault(pairing, {})[name] = bits
    return scores
