"""A job reads sockets into streams. It runs beside its owner, or in a worker process.

The same code serves both, since it reaches its owner only through its `Site`.
"""

import asyncio
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any, Concatenate, Protocol, cast

from laidline_stream.base.errors import failure_cause
from laidline_stream.live.pipeline import Pipeline
from laidline_stream.reading.inlet import Inlet

# UDP is read in callbacks of the event loop, which inherit this from the task that set them up.
on_fault = ContextVar[Callable[[Exception], None] | None]("on_fault", default=None)


def route_fault(loop: asyncio.AbstractEventLoop, report: dict[str, Any]) -> None:
    """The loop's exception handler. It runs in the context of the callback that failed."""
    error, fail = report.get("exception"), on_fault.get()
    if fail and "handle" in report and isinstance(error, Exception):
        fail(error)
    else:
        loop.default_exception_handler(report)


class Site[Owner](ABC):
    """Where a job runs. An owner is itself the site of the jobs that run beside it."""

    def __init__(self, pipeline: Pipeline, name: str) -> None:
        self.pipeline = pipeline
        self.name = name  # for the log
        self.failure: str | None = None

    @abstractmethod
    def open(self, stream: str, call_id: str | None = None, party: str | None = None) -> Inlet: ...

    @abstractmethod
    def fail_for(self, cause: str) -> None:
        """End this site's streams, and no others."""

    def fail(self, error: Exception) -> None:
        """Only the first fault is logged."""
        self.fail_for(self.failure or failure_cause(error, self.name))

    @contextmanager
    def guard(self) -> Iterator[None]:
        """A fault in the block fails the site. Close streams outside it, to keep the cause."""
        try:
            yield
        except Exception as error:
            self.fail(error)

    def on_tick(self, callback: Callable[[], object]) -> Callable[[], None]:
        """As the pipeline's, but a fault in `callback` fails this site alone."""

        def guarded() -> None:
            try:
                callback()
            except Exception as error:
                self.fail(error)

        return self.pipeline.on_tick(guarded)

    def on_report(self, callback: Callable[[], object]) -> Callable[[], None]:
        """Run `callback` whenever it is cheap to `tell` the owner. Returns its remover."""
        return self.pipeline.on_tick(callback)

    async def room(self, inlet: Inlet) -> None:
        await self.pipeline.room(inlet)

    def tell[**P](
        self, method: Callable[Concatenate[Owner, P], object], *args: P.args, **named: P.kwargs
    ) -> None:
        """Call one of the owner's methods: in order, but maybe later."""
        method(cast(Owner, self), *args, **named)


class Job[Owner](Protocol):
    """To go to a worker it is pickled, with any sockets that it holds."""

    async def run(self, site: Site[Owner]) -> None:
        """Until the input ends, or the task is cancelled."""

    def resume(self, owner: Owner) -> bool:
        """Its worker has died. Get ready to run again, or return False."""
