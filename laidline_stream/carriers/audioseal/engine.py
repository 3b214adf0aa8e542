"""The two kinds of layer that AudioSeal is made of, and the choice of what runs them."""

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from typing import Any, Protocol

from laidline_stream.base.arrays import Floats

# Shaped (batch, time, channels): a NumPy array or a torch tensor, as the engine prefers.
Signal = Any
Layer = Callable[[Signal], Signal]
# Takes and returns the state as well; None is the state at the start of a clip.
Recurrent = Callable[[Signal, Any], tuple[Signal, Any]]


@dataclass(frozen=True, slots=True)
class Conv:
    weight: Floats  # (out, in, kernel)
    bias: Floats
    stride: int = 1
    padding: tuple[int, int] = (0, 0)  # zeros, left and right
    elu: bool = False  # applied to the input


@dataclass(frozen=True, slots=True)
class LstmLayer:
    input_weight: Floats  # (4 * width, width), in PyTorch's gate order
    state_weight: Floats
    bias: Floats


class Engine(Protocol):
    device: str
    wide_batch: int  # windows at once in the layers that run near the sample rate
    narrow_batch: int  # and in those that run near the frame rate

    def conv(self, conv: Conv) -> Layer: ...

    def lstm(self, layers: Sequence[LstmLayer]) -> Recurrent: ...

    def put(self, array: Floats) -> Signal: ...

    def get(self, signal: Signal) -> Floats: ...

    def join(self, signals: Sequence[Signal]) -> Signal:
        """Concatenate along the batch."""

    def running(self) -> AbstractContextManager[object]:
        """To be held while layers run."""
