"""A server process's signals and limits. Windows has no SIGHUP, and no limit on descriptors."""

import asyncio
import signal
import sys
from collections.abc import Callable
from contextlib import suppress

NO_LIMIT = 1 << 30
CUDA_DRIVER = "nvcuda.dll" if sys.platform == "win32" else "libcuda.so.1"

if sys.platform == "win32":
    RELOAD_SIGNALS: tuple[signal.Signals, ...] = ()
else:
    import resource

    RELOAD_SIGNALS = (signal.SIGHUP,)


def on_signal(number: int, handle: Callable[[], object]) -> None:
    """Run `handle` on this event loop."""
    loop = asyncio.get_running_loop()
    if sys.platform == "win32":
        signal.signal(number, lambda *_: loop.call_soon_threadsafe(handle))
    else:
        loop.add_signal_handler(number, handle)


def hold_reloads(held: bool) -> None:
    """A signal to reload that comes while they are held is kept for later."""
    if sys.platform != "win32":
        signal.pthread_sigmask(signal.SIG_BLOCK if held else signal.SIG_UNBLOCK, RELOAD_SIGNALS)


def descriptor_limit() -> int:
    if sys.platform != "win32":
        limit = resource.getrlimit(resource.RLIMIT_NOFILE)[0]
        if limit != resource.RLIM_INFINITY:
            return limit
    return NO_LIMIT


def raise_descriptor_limit() -> None:
    """Each call is a socket, and the usual limit is 1024."""
    if sys.platform != "win32":
        with suppress(OSError, ValueError):
            most = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
            resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))
