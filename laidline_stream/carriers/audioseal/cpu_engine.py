"""The layers in Numba: float32 on the calling thread, with no framework to import."""

from collections.abc import Sequence
from contextlib import AbstractContextManager, nullcontext

import numpy as np

from laidline_stream.base.arrays import Floats
from laidline_stream.base.jit import kernel
from laidline_stream.carriers.audioseal import winograd
from laidline_stream.carriers.audioseal.engine import Conv, Layer, LstmLayer, Recurrent
from laidline_stream.carriers.audioseal.matmul import convolve, pack

f32 = np.float32


class CpuEngine:
    device = "cpu"
    wide_batch = 1  # one window's activations already fill the cache
    narrow_batch = 24

    def conv(self, conv: Conv) -> Layer:
        (left, right), stride, elu = conv.padding, conv.stride, conv.elu
        outputs, inputs, _ = conv.weight.shape
        taps = conv.weight.transpose(2, 1, 0).reshape(-1, stride * inputs, outputs)
        if not winograd.pays(taps):
            packed = pack(taps.reshape(-1, outputs), conv.bias)
            return lambda x: convolve(_padded(x, elu, left, right), packed, stride)[..., :outputs]
        fast = winograd.Winograd(taps, conv.bias)

        def run(x: Floats) -> Floats:
            rows = (left + x.shape[1] + right) // stride + winograd.SPARE_ROWS
            padded = _padded(x, elu, left, rows * stride - left - x.shape[1])
            return fast(padded.reshape(len(x), rows, -1))[..., :outputs]

        return run

    def lstm(self, layers: Sequence[LstmLayer]) -> Recurrent:
        width = len(layers[0].bias) // 4
        packed = [
            (pack(one.input_weight.T, one.bias), pack(one.state_weight.T, np.zeros_like(one.bias)))
            for one in layers
        ]

        def run(x: Floats, state: Floats | None) -> tuple[Floats, Floats]:
            if state is None:
                state = np.zeros((len(packed), 2, len(x), 1, width), f32)
            for (from_input, from_state), (hidden, cell) in zip(packed, state, strict=True):
                gates = convolve(np.ascontiguousarray(x), from_input, 1)
                x = np.empty(x.shape, f32)
                for step in range(len(x[0])):
                    _lstm_step(gates, convolve(hidden, from_state, 1), step, hidden, cell, x)
            return x, state

        return run

    def put(self, array: Floats) -> Floats:
        return array

    def get(self, signal: Floats) -> Floats:
        return signal

    def join(self, signals: Sequence[Floats]) -> Floats:
        return np.concatenate(signals)

    def running(self) -> AbstractContextManager[object]:
        return nullcontext()


def _padded(x: Floats, elu: bool, left: int, right: int) -> Floats:
    return _activate_and_pad(np.ascontiguousarray(x), elu, left, right)


@kernel
def _expm1(x: np.float32) -> np.float32:
    """exp(x) - 1 for x <= 0, to 3e-7. Unlike a call to libm, it vectorises."""
    r = max(x, f32(-17)) * f32(1 / 16)
    e = r + r * r * (f32(1 / 2) + r * (f32(1 / 6) + r * (f32(1 / 24) + r * f32(1 / 120))))
    for _ in range(4):
        e *= e + f32(2)  # doubles the argument
    return e


@kernel
def _tanh(x: np.float32) -> np.float32:
    e = _expm1(f32(-2) * abs(x))
    size = -e / (f32(2) + e)
    return size if x > 0 else -size


@kernel
def _sigmoid(x: np.float32) -> np.float32:
    return f32(0.5) + f32(0.5) * _tanh(f32(0.5) * x)


@kernel
def _activate_and_pad(x: Floats, elu: bool, left: int, right: int) -> Floats:
    batch, length, channels = x.shape
    out = np.empty((batch, left + length + right, channels), f32)
    for item in range(batch):
        out[item, :left] = 0
        out[item, left + length :] = 0
        source, target = x[item].reshape(-1), out[item].reshape(-1)[left * channels :]
        floor = f32(0) if elu else f32(-np.inf)
        for i in range(len(source)):
            value = source[i]
            below = _expm1(min(value, f32(0)))
            target[i] = value if value > floor else below
    return out


@kernel
def _lstm_step(
    from_input: Floats, from_state: Floats, step: int, hidden: Floats, cell: Floats, out: Floats
) -> None:
    width = out.shape[2]
    for item in range(len(out)):
        gates, extra = from_state[item, 0], from_input[item, step]
        for i in range(4 * width):
            gates[i] += extra[i]
        enter, keep = gates[:width], gates[width : 2 * width]
        fresh, emit = gates[2 * width : 3 * width], gates[3 * width :]
        c, h, y = cell[item, 0], hidden[item, 0], out[item, step]
        for i in range(width):
            c[i] = _sigmoid(keep[i]) * c[i] + _sigmoid(enter[i]) * _tanh(fresh[i])
        for i in range(width):
            h[i] = y[i] = _sigmoid(emit[i]) * _tanh(c[i])
