"""The two kinds of layer that AudioSeal is made of, and the choice of what runs them."""

import ctypes
import sys
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from importlib.util import find_spec
from typing import Any, Protocol

from laidline_stream.base.arrays import Floats
from laidline_stream.base.errors import LaidlineError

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


def open_engine(device: str) -> Engine:
    if device not in ("auto", "cpu", "cuda"):
        raise LaidlineError(f"unknown device {device!r}; choose auto, cpu or cuda")
    if device != "cpu":
        obstacle = cuda_obstacle()
        if obstacle is None:
            from laidline_stream.carriers.audioseal.torch_engine import TorchEngine

            return TorchEngine("cuda")
        if device == "cuda":
            raise LaidlineError(f"cannot use CUDA: {obstacle}")
    from laidline_stream.carriers.audioseal.cpu_engine import CpuEngine

    return CpuEngine()


def cuda_obstacle() -> str | None:
    """Why CUDA cannot be used, or None. Without a driver, it spares the import of torch."""
    try:
        ctypes.CDLL("nvcuda.dll" if sys.platform == "win32" else "libcuda.so.1")
    except OSError:
        return "no NVIDIA driver is installed"
    if find_spec("torch") is None:
        return "PyTorch is not installed (pip install torch)"
    import torch

    if not torch.cuda.is_available():
        return f"PyTorch {torch.__version__} sees no GPU"
    return None
