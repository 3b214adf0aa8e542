"""Which engine runs the networks on this machine."""

import ctypes
from importlib.util import find_spec

from laidline_stream.base.errors import LaidlineError
from laidline_stream.carriers.audioseal.engine import Engine
from laidline_stream.system.process import CUDA_DRIVER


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
        ctypes.CDLL(CUDA_DRIVER)
    except OSError:
        return "no NVIDIA driver is installed"
    if find_spec("torch") is None:
        return "PyTorch is not installed (pip install torch)"
    import torch

    if not torch.cuda.is_available():
        return f"PyTorch {torch.__version__} sees no GPU"
    return None
