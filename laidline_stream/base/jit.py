"""Numba compilation, set up the same way for every kernel."""

from collections.abc import Callable
from typing import Any, cast

import numba


def kernel[**P, R](function: Callable[P, R]) -> Callable[P, R]:
    """Compile on first use, cache on disk, and release the GIL so that the event loop runs on."""
    fast = {"reassoc", "contract", "nsz"}
    options: dict[str, Any] = {"nogil": True, "fastmath": fast, "error_model": "numpy"}
    try:
        compiled = numba.njit(cache=True, **options)(function)
    except RuntimeError:  # neither the install nor the home directory is writable
        compiled = numba.njit(**options)(function)
    return cast(Callable[P, R], compiled)
