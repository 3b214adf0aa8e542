"""Loads the system's codec libraries, and owns the states they allocate."""

import ctypes
import ctypes.util
import functools
import weakref
from abc import abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from laidline_codecs.base import Decoder, MissingLibrary, Samples, joined

# The loader does not search Homebrew's folder on Apple silicon.
_HOMEBREW = "/opt/homebrew/lib"


@dataclass(frozen=True, slots=True)
class Library:
    name: str
    abi: int
    apt: str
    brew: str

    def load(self) -> ctypes.CDLL:
        return _load(self)

    def missing(self) -> MissingLibrary:
        return MissingLibrary(
            f"lib{self.name} is not installed: "
            f"`apt install {self.apt}` or `brew install {self.brew}`"
        )

    def new_state(self, owner: object, create: str, destroy: str, *args: Any) -> ctypes.c_void_p:
        """Call `create(*args)`, and `destroy` on the result once `owner` is collected."""
        library = self.load()
        constructor = getattr(library, create)
        constructor.restype = ctypes.c_void_p
        state = ctypes.c_void_p(constructor(*args))
        if not state:
            raise MemoryError(f"{create} returned no state")
        weakref.finalize(owner, getattr(library, destroy), state).atexit = False
        return state


@functools.cache
def _load(library: Library) -> ctypes.CDLL:
    # find_library runs other programs, so it comes after the usual names.
    candidates: list[Callable[[], str | None]] = [
        lambda: f"lib{library.name}.so.{library.abi}",
        lambda: f"{_HOMEBREW}/lib{library.name}.dylib",
        lambda: ctypes.util.find_library(library.name),
        # On Windows that searches PATH. MSYS2 and conda-forge name their libraries these ways.
        lambda: ctypes.util.find_library(f"lib{library.name}-{library.abi}.dll"),
        lambda: ctypes.util.find_library(f"lib{library.name}.dll"),
    ]
    for candidate in candidates:
        if name := candidate():
            try:
                return ctypes.CDLL(name)
            except OSError:
                continue
    raise library.missing()


def pointer(samples: Samples) -> Any:
    """The array as a C argument; several times cheaper than `samples.ctypes`."""
    return ctypes.byref(ctypes.c_char.from_buffer(samples.data))


class ConcealingDecoder(Decoder):
    """A decoder whose library makes up one lost frame at a time."""

    def conceal(self, n_samples: int) -> Samples:
        frames: list[Samples] = []
        made = 0
        while made < n_samples:
            frames.append(self._lost_frame())
            made += len(frames[-1])
        return joined(frames)[:n_samples]

    @abstractmethod
    def _lost_frame(self) -> Samples: ...


def blank(n_samples: int) -> Samples:
    return np.zeros(n_samples, np.int16)
