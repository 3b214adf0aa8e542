"""Errors that must not reach the call: they are logged, counted and handed to a callback."""

import asyncio
import inspect
import logging
import threading
from collections import Counter
from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager
from typing import Literal, get_args

Stage = Literal["marking", "reading", "callback"]

log = logging.getLogger(__name__)

_totals: Counter[Stage] = Counter()
_totals_lock = threading.Lock()  # a process may run several event loops


def failure_counts() -> dict[Stage, int]:
    """Failures over all the calls of this process, for export as a metric."""
    return {stage: _totals[stage] for stage in get_args(Stage)}


class Failures:
    """One call's failures, and the user's callbacks, whose errors are failures too."""

    def __init__(self, reference: str | None, callback: Callable[[Exception], object] | None):
        self.counts: Counter[Stage] = Counter()
        self.on_marking: Callable[[Exception], object] | None = None
        self._reference = reference
        self._callback = callback
        self._running: set[asyncio.Task[None]] = set()

    def report(self, stage: Stage, error: Exception) -> None:
        if not self.counts[stage]:  # a fault that repeats with each frame must not flood the log
            log.error("%s failed, call %r goes on", stage, self._reference, exc_info=error)
        self.counts[stage] += 1
        with _totals_lock:
            _totals[stage] += 1
        if stage == "marking" and self.on_marking:
            self.on_marking(error)
        if stage != "callback":
            self.call(self._callback, error)

    @contextmanager
    def caught(self, stage: Stage) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            self.report(stage, error)

    def call[T](
        self, callback: Callable[[T], object] | None, value: T
    ) -> asyncio.Task[None] | None:
        """Run a plain callback now. An async one becomes a task, which is returned."""
        with self.caught("callback"):
            if callback and inspect.isawaitable(result := callback(value)):
                self._running.add(task := asyncio.create_task(self._finish(result)))
                task.add_done_callback(self._running.discard)
                return task
        return None

    async def _finish(self, result: Awaitable[object]) -> None:
        with self.caught("callback"):
            await result
