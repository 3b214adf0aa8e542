"""The layers in PyTorch, for CUDA, held to strict float32 so that it decides as the CPU does."""

import threading
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager

import torch
from torch import Tensor
from torch.nn import functional

from laidline_stream.base.arrays import Floats
from laidline_stream.carriers.audioseal.engine import Conv, Layer, LstmLayer, Recurrent

_STRICT = (
    (torch.backends.cudnn.conv, "fp32_precision", "ieee"),  # type: ignore[attr-defined]
    (torch.backends.cudnn.rnn, "fp32_precision", "ieee"),
    (torch.backends.cuda.matmul, "fp32_precision", "ieee"),
    (torch.backends.cudnn, "deterministic", True),
    (torch.backends.cudnn, "benchmark", False),
)
# Those settings belong to the process: one thread must not restore them under another.
_SETTINGS_LOCK = threading.RLock()


class TorchEngine:
    wide_batch = 256  # about 1.5 GB of activations for half-second windows
    narrow_batch = 1024

    def __init__(self, device: str) -> None:
        self.device = device

    def conv(self, conv: Conv) -> Layer:
        weight, bias = self.put(conv.weight), self.put(conv.bias)
        padding, stride, elu = conv.padding, conv.stride, conv.elu

        def run(x: Tensor) -> Tensor:
            # The transposes are views, and cancel from one layer to the next.
            x = functional.elu(x.mT) if elu else x.mT
            if any(padding):
                x = functional.pad(x, padding)
            return functional.conv1d(x, weight, bias, stride).mT

        return run

    def lstm(self, layers: Sequence[LstmLayer]) -> Recurrent:
        width = layers[0].state_weight.shape[1]
        # Built on "meta" so as to draw nothing from the application's random generator.
        module = torch.nn.LSTM(
            width, width, len(layers), batch_first=True, device="meta", dtype=torch.float32
        ).to_empty(device=self.device)
        tensors = {}
        for index, layer in enumerate(layers):
            tensors[f"weight_ih_l{index}"] = self.put(layer.input_weight)
            tensors[f"weight_hh_l{index}"] = self.put(layer.state_weight)
            tensors[f"bias_ih_l{index}"] = self.put(layer.bias)
            tensors[f"bias_hh_l{index}"] = self.put(0 * layer.bias)
        module.load_state_dict(tensors)
        module.eval().flatten_parameters()
        return lambda x, state: module(x.contiguous(), state)

    def put(self, array: Floats) -> Tensor:
        return torch.from_numpy(array).to(self.device).contiguous()

    def get(self, signal: Tensor) -> Floats:
        return signal.contiguous().cpu().numpy()

    def join(self, signals: Sequence[Tensor]) -> Tensor:
        return torch.cat(list(signals))

    @contextmanager
    def running(self) -> Iterator[None]:
        with (
            _SETTINGS_LOCK,
            torch.inference_mode(),
            torch.autocast(self.device, enabled=False),
            ExitStack() as restore,
        ):
            for owner, name, value in _STRICT:
                restore.callback(setattr, owner, name, getattr(owner, name))
                setattr(owner, name, value)
            yield
