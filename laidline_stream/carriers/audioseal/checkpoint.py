"""Reading a PyTorch checkpoint with neither PyTorch nor any code that the file names."""

import pickle
import zipfile
from collections import OrderedDict
from pathlib import Path
from typing import Any

import numpy as np

from laidline_stream.base.arrays import Floats
from laidline_stream.base.errors import LaidlineError

_MAX_VALUES = 1 << 26  # in one tensor; the largest published one has 2 million
_STORAGE_TYPES = {"FloatStorage": "<f4", "HalfStorage": "<f2", "DoubleStorage": "<f8"}
# Old-style and new-style names for the length and the direction of a weight-normed weight.
_WEIGHT_NORMS = (
    ("weight_g", "weight_v"),
    ("parametrizations.weight.original0", "parametrizations.weight.original1"),
)


class Checkpoint:
    """A file's tensors. Each is taken once, by name and expected shape."""

    def __init__(self, path: Path) -> None:
        self._path = path
        try:
            with zipfile.ZipFile(path) as archive:
                saved = _Unpickler(archive).load()
        except OSError:
            raise
        except Exception as error:  # a damaged pickle can raise anything at all
            raise self.error(f"not a readable PyTorch checkpoint ({error})") from error
        self.settings = saved.get("xp.cfg") if isinstance(saved, dict) else None
        for wrapper in ("best_state", "model"):
            if isinstance(saved, dict) and wrapper in saved:
                saved = saved[wrapper]
        if not isinstance(saved, dict):
            raise self.error("it holds no table of tensors")
        # The audioseal package's own modules nest one level deeper than its published files.
        self._tensors = {str(k).replace(".inner_conv.", "."): v for k, v in saved.items()}

    def error(self, cause: str) -> LaidlineError:
        return LaidlineError(f"cannot load AudioSeal weights from {self._path}: {cause}")

    def take(self, name: str, *shape: int | None) -> Floats:
        """None in `shape` is a width that the file may choose."""
        tensor = self._tensors.pop(name, None)
        if not isinstance(tensor, np.ndarray):
            raise self.error(f"no floating-point tensor named {name}")
        fits = tensor.ndim == len(shape) and all(
            size > 0 and wanted in (None, size)
            for size, wanted in zip(tensor.shape, shape, strict=True)
        )
        if not fits:
            expected = ", ".join("any" if size is None else str(size) for size in shape)
            raise self.error(f"{name} has shape {tensor.shape}, expected ({expected})")
        if not np.isfinite(tensor).all():
            raise self.error(f"{name} holds values that are not finite")
        return tensor.astype(np.float32)

    def take_weight(self, layer: str, *shape: int | None) -> Floats:
        """A convolution's weight, with any weight norm multiplied out."""
        for length, direction in _WEIGHT_NORMS:
            if f"{layer}.{length}" in self._tensors or f"{layer}.{direction}" in self._tensors:
                weight = self.take(f"{layer}.{direction}", *shape)
                norm = np.sqrt(np.square(weight).sum(axis=(1, 2), keepdims=True, dtype=np.float64))
                if not norm.all():
                    raise self.error(f"{layer}.{direction} has a row of zeros")
                weight *= (self.take(f"{layer}.{length}", *norm.shape) / norm).astype(np.float32)
                return weight
        return self.take(f"{layer}.weight", *shape)

    def check_all_taken(self) -> None:
        """A tensor left over means another architecture, which would run and give garbage."""
        if self._tensors:
            raise self.error(f"unexpected tensor {min(self._tensors)}")


class Inert:
    """Stands for an object of any class that a pickle names, and keeps only its attributes."""

    state: Any = None

    def __setstate__(self, state: Any) -> None:
        self.state = state


class _Unpickler(pickle.Unpickler):
    """Builds tensors and dictionaries. Any other name in the file becomes an inert object.

    Checkpoints pickle their training configuration too, in classes that we need not know.
    """

    def __init__(self, archive: zipfile.ZipFile) -> None:
        self._archive = archive
        index = [name for name in archive.namelist() if name.endswith("/data.pkl")]
        if len(index) != 1:
            raise ValueError("no data.pkl in the archive")
        self._folder = index[0].removesuffix("data.pkl")
        super().__init__(archive.open(index[0]))

    def find_class(self, module: str, name: str) -> Any:
        # Fresh functions and classes, since a pickle can set attributes on what it is given.
        match module, name:
            case "collections", "OrderedDict":
                return OrderedDict
            case "torch._utils", "_rebuild_tensor_v2":
                return lambda storage, offset, shape, strides, *_: _view(
                    storage, offset, shape, strides
                )
            case "torch._utils", "_rebuild_parameter":
                return lambda tensor, *_: tensor
            case "torch", _ if name in _STORAGE_TYPES:
                return _STORAGE_TYPES[name]
        ignored = ("__init__", "__call__", "__setitem__", "append", "extend")
        return type("Inert", (Inert,), dict.fromkeys(ignored, lambda *_, **__: None))

    def persistent_load(self, pid: Any) -> tuple[str, bytes] | None:
        _, dtype, key, *_ = pid
        if dtype not in _STORAGE_TYPES.values():
            return None
        entry = self._archive.getinfo(f"{self._folder}data/{key}")
        if entry.file_size > 8 * _MAX_VALUES:
            raise ValueError(f"a tensor of {entry.file_size} bytes")
        return dtype, self._archive.read(entry)


def _view(
    storage: tuple[str, bytes] | None, offset: int, shape: tuple[int, ...], strides: tuple[int, ...]
) -> Any:
    if storage is None or storage[0] not in _STORAGE_TYPES.values():
        return None
    dtype = np.dtype(storage[0])
    # This constructor, unlike as_strided, refuses a view that reaches outside its buffer.
    view = np.ndarray(
        shape, dtype, storage[1], offset * dtype.itemsize, [s * dtype.itemsize for s in strides]
    )
    if view.size > _MAX_VALUES:
        raise ValueError(f"a tensor of shape {shape}")
    return view
