"""AudioSeal's detector and generator (SEANet), assembled from a checkpoint for any engine."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from laidline_stream.base.arrays import Floats
from laidline_stream.carriers.audioseal.checkpoint import Checkpoint
from laidline_stream.carriers.audioseal.engine import (
    Conv,
    Engine,
    Layer,
    LstmLayer,
    Recurrent,
    Signal,
)
from laidline_stream.carriers.audioseal.layout import CELL_BITS, FRAME

_STRIDES = (2, 4, 5, 8)
TRUNK_STRIDE = FRAME // _STRIDES[-1]


@dataclass(frozen=True, slots=True)
class DetectorNetwork:
    """Cut in two, since grid phases a multiple of TRUNK_STRIDE apart can share the trunk."""

    trunk: Layer  # audio -> features every TRUNK_STRIDE samples
    top: Layer  # features -> for each frame, 16 bit logits and then 320 presence logits


@dataclass(frozen=True, slots=True)
class GeneratorNetwork:
    """Cut wherever a stream must keep state or add the message."""

    downsample: Layer
    encoder_lstm: Recurrent
    to_latent: Layer
    embedding: Floats  # (bit position, bit value, latent width)
    from_latent: Layer
    decoder_lstm: Recurrent
    upsample: Layer


def build_detector(checkpoint: Checkpoint, engine: Engine, causal: bool) -> DetectorNetwork:
    stack = _Stack(checkpoint, engine, causal, "detector.0.model", width=1)
    *trunk, last_stride = stack.downsampling()
    lstm = stack.lstm(13)
    to_latent = stack.conv("15", kernel=7)
    head = engine.conv(_folded_head(checkpoint, stack.width))
    checkpoint.check_all_taken()
    return DetectorNetwork(
        _chain(trunk), _chain([last_stride, lambda x: lstm(x, None)[0], to_latent, head])
    )


def build_generator(checkpoint: Checkpoint, engine: Engine, causal: bool) -> GeneratorNetwork:
    encoder = _Stack(checkpoint, engine, causal, "encoder.model", width=1)
    downsample = _chain(encoder.downsampling())
    encoder_lstm = encoder.lstm(13)
    to_latent = encoder.conv("15", kernel=7)
    embedding = checkpoint.take("msg_processor.msg_processor.weight", 2 * CELL_BITS, encoder.width)

    decoder = _Stack(checkpoint, engine, causal, "decoder.model", encoder.width)
    from_latent = decoder.conv("0", kernel=7, elu=False)
    decoder_lstm = decoder.lstm(1)
    upsample = []
    for index, stride in zip((3, 6, 9, 12), reversed(_STRIDES), strict=True):
        upsample += [decoder.transposed(index, stride), decoder.residual(index + 1)]
    upsample.append(decoder.conv("15", kernel=7, outputs=1))
    checkpoint.check_all_taken()
    return GeneratorNetwork(
        downsample,
        encoder_lstm,
        to_latent,
        embedding.reshape(CELL_BITS, 2, -1),
        from_latent,
        decoder_lstm,
        _chain(upsample),
    )


def _chain(layers: Sequence[Layer]) -> Layer:
    def run(x: Signal) -> Signal:
        for layer in layers:
            x = layer(x)
        return x

    return run


def _folded_head(checkpoint: Checkpoint, width: int) -> Conv:
    """The two linear layers at the sample rate, as one at the frame rate: 30 times less work.

    Bits are only ever averaged over time, and presence is the difference of a softmax pair.
    """
    spread = checkpoint.take("detector.0.reverse_convolution.weight", width, None, FRAME)
    spread_bias = checkpoint.take("detector.0.reverse_convolution.bias", spread.shape[1])
    last = checkpoint.take("detector.1.weight", 2 + CELL_BITS, spread.shape[1], 1)[..., 0]
    bias = last @ spread_bias + checkpoint.take("detector.1.bias", 2 + CELL_BITS)
    bits = np.einsum("bc,wc->bw", last[2:], spread.mean(axis=2))
    presence = np.einsum("c,wcs->sw", last[1] - last[0], spread)
    return Conv(
        np.vstack([bits, presence])[..., None],
        np.concatenate([bias[2:], np.full(FRAME, bias[1] - bias[0])]),
    )


@dataclass(slots=True)
class _Stack:
    """Takes one layer after another from a checkpoint, checking that each fits the last."""

    checkpoint: Checkpoint
    engine: Engine
    causal: bool
    prefix: str
    width: int

    def downsampling(self) -> list[Layer]:
        layers = [self.conv("0", kernel=7, elu=False)]
        for index, stride in zip((1, 4, 7, 10), _STRIDES, strict=True):
            layers += [self.residual(index), self.conv(str(index + 2), 2 * stride, stride)]
        return layers

    def conv(
        self, name: str, kernel: int, stride: int = 1, elu: bool = True, outputs: int | None = None
    ) -> Layer:
        layer = f"{self.prefix}.{name}.conv.conv"
        weight = self.checkpoint.take_weight(layer, outputs, self.width, kernel)
        self.width = len(weight)
        bias = self.checkpoint.take(f"{layer}.bias", self.width)
        right = 0 if self.causal else (kernel - stride) // 2
        # stride - 1 more zeros finish a partial last frame, and are never reached otherwise.
        padding = (kernel - stride - right, right + stride - 1)
        return self.engine.conv(Conv(weight, bias, stride, padding, elu))

    def residual(self, index: int) -> Layer:
        width = self.width
        squeeze = self.conv(f"{index}.block.1", kernel=3)
        expand = self.conv(f"{index}.block.3", kernel=1, outputs=width)

        def run(x: Signal) -> Signal:
            y = expand(squeeze(x))
            y += x
            return y

        return run

    def transposed(self, index: int, stride: int) -> Layer:
        """A kernel of two strides makes it a 2-tap convolution with `stride` times the outputs."""
        layer = f"{self.prefix}.{index}.convtr.convtr"
        weight = self.checkpoint.take_weight(layer, self.width, None, 2 * stride)
        inputs, outputs = weight.shape[:2]
        self.width = outputs
        taps = weight.reshape(inputs, outputs, 2, stride)[:, :, ::-1].transpose(3, 1, 0, 2)
        bias = np.tile(self.checkpoint.take(f"{layer}.bias", outputs), stride)
        conv = self.engine.conv(Conv(taps.reshape(-1, inputs, 2).copy(), bias, 1, (1, 1), True))
        trim = 0 if self.causal else stride - stride // 2
        return lambda x: conv(x).reshape(len(x), -1, outputs)[:, trim : trim + stride * x.shape[1]]

    def lstm(self, index: int) -> Recurrent:
        def take(name: str, *shape: int) -> Floats:
            return self.checkpoint.take(
                f"{self.prefix}.{index}.lstm.{name}", 4 * self.width, *shape
            )

        lstm = self.engine.lstm(
            [
                LstmLayer(
                    take(f"weight_ih_l{depth}", self.width),
                    take(f"weight_hh_l{depth}", self.width),
                    take(f"bias_ih_l{depth}") + take(f"bias_hh_l{depth}"),
                )
                for depth in range(2)
            ]
        )

        def run(x: Signal, state: Any) -> tuple[Signal, Any]:
            y, state = lstm(x, state)
            return y + x, state

        return run
