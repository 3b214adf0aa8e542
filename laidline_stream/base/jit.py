"""Numba compilation, set up the same way for every kernel."""

from collections.abc import Callable
from typing import Any, cast

import numba
from numba.extending import intrinsic


def kernel[**P, R](function: Callable[P, R]) -> Callable[P, R]:
    """Compile on first use, cache on disk, and release the GIL so that the event loop runs on."""
    fast = {"reassoc", "contract", "nsz"}
    options: dict[str, Any] = {"nogil": True, "fastmath": fast, "error_model": "numpy"}
    try:
        compiled = numba.njit(cache=True, **options)(function)
    except RuntimeError:  # neither the install nor the home directory is writable
        compiled = numba.njit(**options)(function)
    return cast(Callable[P, R], compiled)


def _wide_vectors(context: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, args: Any) -> None:
        # llvmlite's own `add` knows only the attributes that have no value.
        set.add(builder.function.attributes, '"prefer-vector-width"="512"')

    return numba.types.void(), generate


# Lets the kernel that calls it use 512-bit registers, which LLVM leaves idle on Intel's CPUs.
wide_vectors = cast(Callable[[], None], intrinsic(_wide_vectors))
