"""Sends a batch down its paths, keeping a gradient where the paths have none."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from laidline_sims.training.channel import Scene, through_stages
from laidline_sims.training.framing import heard_power
from laidline_sims.training.networks import ReaderNetwork
from laidline_stream.base.arrays import Floats
from laidline_stream.carriers.ripple import layout

type Spread = Callable[..., Iterator[Any]]  # `map`, or that of a pool of processes


def seeds(count: int, rng: np.random.Generator) -> list[int]:
    return [int(seed) for seed in rng.integers(1 << 62, size=count)]


def _shifted(audio: Tensor, by: Tensor, length: int) -> Tensor:
    index = by[:, None] + torch.arange(length, device=audio.device)
    return audio.gather(1, index % audio.shape[1])


def _reverberate(audio: Tensor, rooms: list[Floats]) -> Tensor:
    """Timed from when most of a frame's energy arrives, as the reader's path search would be."""
    responses = torch.nn.utils.rnn.pad_sequence(list(map(torch.from_numpy, rooms)), True).to(audio)
    size = 1 << (audio.shape[1] + responses.shape[1]).bit_length()

    def convolved(first: Tensor, second: Tensor) -> Tensor:
        result: Tensor = torch.fft.irfft(torch.fft.rfft(first, size) * torch.fft.rfft(second, size))
        return result

    window = torch.hann_window(2 * layout.FRAME + 1, periodic=False, device=audio.device)
    arrivals = convolved(responses.square(), window)[:, layout.FRAME :].argmax(1)
    wet = _shifted(convolved(audio, responses), arrivals, audio.shape[1])
    return wet * (audio.std(1, keepdim=True) / wet.std(1, keepdim=True)).detach()


def carry(
    marked: Tensor, scenes: Sequence[Scene], rng: np.random.Generator, spread: Spread = map
) -> tuple[Tensor, Tensor]:
    """The audio as far as gradients reach, and as it really arrives."""
    sent = marked
    if rooms := {i: s.response for i, s in enumerate(scenes) if s.response is not None}:
        rows = torch.tensor(list(rooms), device=marked.device)
        sent = marked.index_copy(0, rows, _reverberate(marked[rows], list(rooms.values())))
    clips = sent.detach().cpu().numpy()
    # The slowest stage goes first, so that no worker is left to run it alone at the end.
    order = sorted(range(len(scenes)), key=lambda i: "rnnoise" not in scenes[i].stages)
    jobs = zip(*((clips[i], scenes[i].noise, scenes[i].stages) for i in order), strict=True)
    heard = np.empty_like(clips)
    heard[order] = list(spread(through_stages, *jobs, seeds(len(scenes), rng)))
    return sent, torch.from_numpy(heard).to(sent)


def off_grid(audio: Tensor, rng: np.random.Generator) -> Tensor:
    """Shift each clip by up to half a hop, as the nearer of the reader's phases would hear it."""
    errors = rng.integers(-layout.HOP // 2, layout.HOP // 2 + 1, len(audio))
    return _shifted(audio, torch.tensor(errors, device=audio.device), audio.shape[1])


def received_power(reader: ReaderNetwork, sent: Tensor, heard: Tensor) -> Tensor:
    """The band power of `heard`, with the gradient of that of `sent`.

    That treats the path as added noise. Low-rate codecs do not keep the waveform, so a
    straight-through gradient on the samples themselves is mostly noise.
    """
    sent_power, real = heard_power(reader, sent), heard_power(reader, heard)
    slope = (real / (sent_power.detach() + 1e-12)).clamp(max=1)
    return real + slope * (sent_power - sent_power.detach())


def transmit(
    reader: ReaderNetwork,
    marked: Tensor,
    scenes: Sequence[Scene],
    rng: np.random.Generator,
    spread: Spread = map,
) -> Tensor:
    return received_power(reader, *carry(off_grid(marked, rng), scenes, rng, spread))
