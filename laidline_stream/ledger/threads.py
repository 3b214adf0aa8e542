"""Runs a database call off the event loop."""

import asyncio
import threading
from collections.abc import Callable
from concurrent.futures import Future


async def off_loop[*Args, T](work: Callable[[*Args], T], *args: *Args) -> T:
    """Not in an executor, which a hung database would fill, and then keep from exiting."""
    done: Future[T] = Future()

    def run() -> None:
        if done.set_running_or_notify_cancel():
            try:
                done.set_result(work(*args))
            except Exception as error:
                done.set_exception(error)

    threading.Thread(target=run, name="laidline-ledger", daemon=True).start()
    return await asyncio.wrap_future(done)
