"""One call: its streams, and the faults that end it and no other."""

import asyncio
import secrets
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any, Protocol

from laidline_stream.base.errors import failure_cause
from laidline_stream.live.pipeline import Pipeline
from laidline_stream.reading.inlet import Inlet
from laidline_stream.server.board import Board, CallRecord
from laidline_stream.server.metrics import Metrics
from laidline_stream.server.settings import Settings

MAX_ID_CHARS = 256

# UDP is read in callbacks of the event loop, which inherit this from the task that set them up.
on_fault = ContextVar[Callable[[Exception], None] | None]("on_fault", default=None)


def route_fault(loop: asyncio.AbstractEventLoop, report: dict[str, Any]) -> None:
    """The loop's exception handler. It runs in the context of the callback that failed."""
    error, fail = report.get("exception"), on_fault.get()
    if fail and "handle" in report and isinstance(error, Exception):
        fail(error)
    else:
        loop.default_exception_handler(report)


class _Hub(Protocol):
    board: Board
    metrics: Metrics
    pipeline: Pipeline
    settings: Settings

    def open(self, route: str, stream: str, call: CallRecord, party: str | None) -> Inlet: ...


class Call:
    """One connection or registration, which holds one of the `max_calls` places."""

    def __init__(self, hub: _Hub, route: str, deadline: asyncio.Timeout) -> None:
        self.hub = hub
        self.route = route
        self.heard_at = time.monotonic()
        self.idle_seconds = hub.settings.idle_seconds
        self.accepted = False  # its peer was told so, and is owed a verdict
        self.ended_by: str | None = None  # set if we ended it
        self.released = asyncio.Event()
        self._call_id: str | None = None
        self._record: CallRecord | None = None
        self._carried: dict[str | None, CallRecord] = {}
        self._deadline = deadline
        self.failure: str | None = None
        self._inlets: list[Inlet] = []

    @property
    def call_id(self) -> str | None:
        return self._call_id

    @call_id.setter
    def call_id(self, call_id: str | None) -> None:
        if call_id != self._call_id:
            self.hub.board.release(self._record)
            self._call_id = call_id
            self._record = self.hub.board.hold(self.route, call_id) if call_id else None

    def stream_name(self, stream_id: str | None = None) -> str:
        return f"{self.route}/{stream_id or self.call_id or secrets.token_hex(4)}"

    def record_for(self, call_id: str | None = None) -> CallRecord:
        """Its own, or that of another call that it carries, as a capture does."""
        if call_id in (None, self._call_id):
            self._record = self._record or self.hub.board.hold(self.route, None)
            return self._record
        if call_id not in self._carried:
            self._carried[call_id] = self.hub.board.hold(self.route, call_id)
        return self._carried[call_id]

    def open(self, stream: str, call_id: str | None = None, party: str | None = None) -> Inlet:
        inlet = self.hub.open(self.route, stream, self.record_for(call_id or None), party)
        self._inlets = [*(other for other in self._inlets if not other.closed), inlet]
        if self.failure:
            inlet.fail(self.failure)
        return inlet

    def on_tick(self, callback: Callable[[], object]) -> Callable[[], None]:
        """As the pipeline's, but a fault in `callback` ends this call alone."""

        def guarded() -> None:
            try:
                callback()
            except Exception as error:
                self.fail(error)

        return self.hub.pipeline.on_tick(guarded)

    async def room(self, inlet: Inlet) -> None:
        await self.hub.pipeline.room(inlet)

    @contextmanager
    def guard(self) -> Iterator[None]:
        """A fault in the block fails the call. Close streams outside it, to keep the cause."""
        try:
            yield
        except Exception as error:
            self.fail(error)

    def fail(self, error: Exception) -> None:
        self.failure = self.failure or failure_cause(error, self.route)
        for inlet in self._inlets:
            inlet.fail(self.failure)
        self.end(self.failure)

    def end_if_all_failed(self) -> None:
        causes = [inlet.findings.failure for inlet in self._inlets]
        if causes and all(causes):
            self.end(str(causes[0]))

    def end(self, why: str) -> None:
        """Interrupt the `async with hub.call()` block, which then ends without an error."""
        if not self.ended_by and not self.released.is_set():
            self.ended_by = why
            self._deadline.reschedule(0)

    def release(self) -> None:
        """However it ended, each stream gets its verdict, and so does a call without audio."""
        self.released.set()
        silent = self.accepted and self._record and not self._record.entries
        if silent or (self.failure and not self._inlets):
            self.open(self.stream_name())
        for inlet in self._inlets:
            inlet.close()
        for record in (self._record, *self._carried.values()):
            self.hub.board.release(record)
        self._record, self._carried = None, {}
