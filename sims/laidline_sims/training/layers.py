"""Causal layers that run alike on whole clips and, through `Past`, on a stream."""

import numpy as np
import torch
from torch import Tensor, nn

BANDS = 48
CENTRES_HZ = np.linspace(200.0, 3725.0, BANDS)  # 75 Hz apart
POOLING_WIDTH = 1.8  # in band spacings: wide enough that a gliding harmonic changes little
DYNAMIC_RANGE = 15.0  # nats of power (65 dB) under the recent peak that still count
WEIGHT_STEPS = 63  # of a rounded layer; with more, 8-bit sums overflow on x86 CPUs without VNNI


class Past:
    """The rows that each layer remembers between calls, packed into one row per stream.

    Without a state, everything before the clip is zero, which is also a new stream's state.
    """

    def __init__(self, state: Tensor | None = None) -> None:
        self._state = state
        self._used = 0
        self._kept: list[Tensor] = []

    def extend(self, x: Tensor, rows: int, width: int) -> Tensor:
        """Put the previous `rows` time steps before `x` (batch, time, width)."""
        if self._state is None:
            before = x.new_zeros(x.shape[0], rows, width)
        else:
            before = self._state[:, self._used : self._used + rows * width].reshape(-1, rows, width)
        self._used += rows * width
        joined = torch.cat([before, x], 1)
        self._kept.append(joined[:, -rows:].reshape(-1, rows * width))
        return joined

    def state(self) -> Tensor:
        return torch.cat(self._kept, 1)


def delayed(joined: Tensor, rows: int, delay: int) -> Tensor:
    """From the output of `Past.extend`, the input as it was `delay` steps ago."""
    return joined[:, rows - delay : -delay or None]


class Dense(nn.Module):
    """A linear layer stored (in, out), so that its ONNX weights keep their names for resuming."""

    def __init__(self, inputs: int, outputs: int, scale: float = 1.0) -> None:
        super().__init__()
        self.weight = nn.Parameter(torch.randn(inputs, outputs) * scale / inputs**0.5)
        self.bias = nn.Parameter(torch.randn(outputs) * 1e-3)
        self.is_rounded = False  # it will run in integers, so it learns with rounded weights

    def steps(self) -> Tensor:
        return self.weight.detach().abs().amax(0) / WEIGHT_STEPS

    def forward(self, x: Tensor) -> Tensor:
        weight: Tensor = self.weight
        if self.is_rounded and not torch.onnx.is_in_onnx_export():
            steps = self.steps()
            weight = weight + (torch.round(weight / steps) * steps - weight).detach()
        return x @ weight + self.bias


def gated(x: Tensor, width: int) -> Tensor:
    value, gate = torch.split_with_sizes(x, [width, width], -1)  # one ONNX node; chunk() is seven
    return value * torch.sigmoid(gate)


class GatedBlock(nn.Module):
    """A residual block over three time steps."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.width = width
        self.mix = Dense(3 * width, 2 * width, 0.7)

    def forward(self, x: Tensor, past: Past, dilation: int) -> Tensor:
        rows = 2 * dilation
        joined = past.extend(x, rows, self.width)
        taps = [x, delayed(joined, rows, dilation), delayed(joined, rows, rows)]
        return x + gated(self.mix(torch.cat(taps, -1)), self.width)


def band_shapes(bins: int, bin_hz: float, width: float = 1.0) -> Tensor:
    """Triangles, (bins, BANDS), that pool power into bands and spread gains back over bins."""
    spacing = CENTRES_HZ[1] - CENTRES_HZ[0]
    distance = np.abs(np.arange(bins)[:, None] * bin_hz - CENTRES_HZ) / spacing
    return torch.tensor(np.maximum(0, 1 - distance / width), dtype=torch.float32)


class Bands(nn.Module):
    """Band power from a spectrum given as interleaved real and imaginary parts."""

    pooling: Tensor

    def __init__(self, bins: int, bin_hz: float) -> None:
        super().__init__()
        pooling = band_shapes(bins, bin_hz, POOLING_WIDTH).repeat_interleave(2, 0)
        self.register_buffer("pooling", pooling, persistent=False)

    def forward(self, spectrum: Tensor) -> Tensor:
        return (spectrum * spectrum) @ self.pooling


def log_levels(power: Tensor, past: Past, memory: int) -> tuple[Tensor, Tensor]:
    """Log band power, and the strongest band's over the last `memory` steps.

    The networks see only differences between these, so the stream's level cannot matter.
    Digital silence maps to zero, like a new stream's state.
    """
    logs = torch.log(power * 1e14 + 1)
    recent = past.extend(logs.amax(-1, keepdim=True), memory - 1, 1).reshape(power.shape[0], 1, -1)
    peak = nn.functional.max_pool1d(recent, memory, 1).reshape(power.shape[0], -1, 1)
    return torch.maximum(logs, peak - DYNAMIC_RANGE), peak


def centred(heights: Tensor) -> Tensor:
    """Log power over the floor of DYNAMIC_RANGE, brought to about -2..2."""
    return heights * 0.25 - 2


def ripple_filter() -> nn.Parameter:
    """Starts as each band less the mean of its neighbours: speech moves whole regions at once."""
    index = torch.arange(BANDS)
    near = torch.exp(-0.5 * ((index[:, None] - index) / 6.0) ** 2)
    return nn.Parameter(torch.eye(BANDS) - near / near.sum(0))
