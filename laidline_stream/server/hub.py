"""What every route shares: the pipeline, the limit on calls, and where events go."""

import asyncio
import logging
import secrets
import time
from collections.abc import AsyncIterator, Awaitable, Callable, Iterable
from contextlib import asynccontextmanager
from typing import Unpack

from laidline_stream.base.errors import failure_cause
from laidline_stream.base.events import Event, Summary
from laidline_stream.live.pipeline import Pipeline
from laidline_stream.live.workers import ScoringProcesses
from laidline_stream.payload.keys import Key
from laidline_stream.reading.inlet import Backlog, Inlet
from laidline_stream.server.board import Board, Entry
from laidline_stream.server.feed import Feed
from laidline_stream.server.metrics import Metrics
from laidline_stream.server.naps import Naps
from laidline_stream.server.settings import Settings
from laidline_stream.streams import ReadingOptions, StreamSet

MAX_ID_CHARS = 256

_WARNING_SECONDS = 60

log = logging.getLogger(__name__)


class Refused(Exception):
    """We will not take this call or request. `reason` is its label in the metrics."""

    def __init__(self, reason: str, message: str, status: int = 503) -> None:
        super().__init__(message)
        self.reason = reason
        self.status = status


class Call:
    """One connection or registration, which holds one of the `max_calls` places."""

    def __init__(self, hub: Hub, route: str, deadline: asyncio.Timeout) -> None:
        self.hub = hub
        self.route = route
        self.call_id: str | None = None
        self.heard_at = time.monotonic()
        self.idle_seconds = hub.settings.idle_seconds
        self.ended_by: str | None = None  # set if we ended it
        self.released = asyncio.Event()
        self._deadline = deadline
        self._inlets: list[Inlet] = []

    def stream_name(self, stream_id: str | None = None) -> str:
        return f"{self.route}/{stream_id or self.call_id or secrets.token_hex(4)}"

    def open(self, stream: str, call_id: str | None = None) -> Inlet:
        self._inlets = [inlet for inlet in self._inlets if not inlet.closed]
        self._inlets.append(self.hub.open(self.route, stream, call_id or self.call_id))
        return self._inlets[-1]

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

    def fail(self, error: Exception) -> None:
        if not self.ended_by:
            cause = failure_cause(error, self.stream_name())
            for inlet in self._inlets:
                inlet.fail(cause)
            self.end(cause)

    def end(self, why: str) -> None:
        """Interrupt the `async with hub.call()` block, which then ends without an error."""
        if not self.ended_by and not self.released.is_set():
            self.ended_by = why
            self._deadline.reschedule(0)


class SharedPort:
    """The intake of the RTP port that needs no registration."""

    def __init__(self, hub: Hub) -> None:
        self._hub = hub
        self.on_tick, self.room = hub.pipeline.on_tick, hub.pipeline.room

    def open(self, stream: str, call_id: str | None = None) -> Inlet:
        return self._hub.open_lone(stream)


class Hub:
    def __init__(
        self, settings: Settings, keys: Iterable[Key], **options: Unpack[ReadingOptions]
    ) -> None:
        self.workers = ScoringProcesses(settings.workers)
        scoring = self.workers if settings.workers else None
        self.pipeline = Pipeline(keys, scoring=scoring, **options)
        self.settings = settings
        self.metrics = Metrics(self.workers)
        self.board = Board()
        self.naps = Naps(self.pipeline)
        self.feed = Feed(self.metrics.unsent.inc)
        self.sinks: list[Callable[[Event], object]] = [self.metrics.count, self.feed.publish]
        self.calls: set[Call] = set()
        self.draining = False
        self._lone_streams: set[str] = set()  # on the shared RTP port, where each is a call
        self._lives: set[asyncio.Task[None]] = set()
        self._warned_at: dict[str, float] = {}
        self.metrics.active.set_function(lambda: self.active)
        self.metrics.backlog.set_function(lambda: max(self.streams.backlog.seconds, 0))
        self.metrics.keys.set_function(lambda: len(self.streams.keyring))

    @property
    def streams(self) -> StreamSet:
        return self.pipeline.streams

    @property
    def active(self) -> int:
        return len(self.calls) + len(self._lone_streams)

    def refusal(self, reason: str, message: str, status: int = 503) -> Refused:
        """Count and log a refusal, and return it to be raised."""
        self.metrics.refused.labels(reason).inc()
        now = time.monotonic()
        if now - self._warned_at.get(reason, -_WARNING_SECONDS) >= _WARNING_SECONDS:
            self._warned_at[reason] = now
            log.warning("refused: %s", message)
        return Refused(reason, message, status)

    def _admit(self, route: str) -> None:
        if self.draining:
            raise self.refusal("draining", "the server is shutting down")
        if self.active >= (most := self.settings.max_calls):
            raise self.refusal("max_calls", f"the limit of {most} calls at once is reached")
        self.metrics.calls.labels(route).inc()

    @asynccontextmanager
    async def call(self, route: str) -> AsyncIterator[Call]:
        """Hold a place for a call, or raise `Refused`."""
        self._admit(route)
        deadline = asyncio.timeout(None)
        self.calls.add(call := Call(self, route, deadline))
        try:
            async with deadline:
                yield call
        except TimeoutError:
            if not deadline.expired():
                raise
        finally:
            self.calls.remove(call)
            call.released.set()

    async def start_call[T](
        self, route: str, life: Callable[[Call, Callable[[T], None]], Awaitable[None]]
    ) -> T:
        """For a call that outlasts its request: runs `life(call, reply)`, and returns its reply."""
        reply: asyncio.Future[T] = asyncio.get_running_loop().create_future()

        async def live() -> None:
            try:
                async with self.call(route) as call:
                    try:
                        await life(call, reply.set_result)
                    finally:  # a call without audio still gets its verdict
                        if reply.done() and call.call_id and not self.board.of_call(call.call_id):
                            call.open(call.stream_name()).close()
                if not reply.done():
                    raise self.refusal("draining", f"the call was stopped: {call.ended_by}")
            except Exception as error:
                if reply.done():
                    raise
                reply.set_exception(error)

        self._lives.add(task := asyncio.create_task(live()))
        task.add_done_callback(self._lives.discard)
        return await asyncio.shield(reply)

    def open(self, route: str, stream: str, call_id: str | None) -> Inlet:
        inlet = self.pipeline.open(self.board.unused_name(stream), call_id)
        inlet.on_event = self.publish
        self.board.add(Entry(inlet.stream, route, call_id, inlet))
        return inlet

    def open_lone(self, stream: str) -> Inlet:
        """A stream on the shared RTP port is a call by itself."""
        try:
            self._admit("rtp")
        except Refused:  # RTP has no way to say no, so its audio goes nowhere
            (unheard := Inlet(-1, stream, None, Backlog())).close()
            return unheard
        inlet = self.open("rtp", stream, None)
        self._lone_streams.add(inlet.stream)
        return inlet

    def publish(self, event: Event) -> None:
        self.board.record(event)
        if isinstance(event, Summary):
            self._lone_streams.discard(event.stream)
        for sink in self.sinks:
            sink(event)

    async def end_idle_calls(self) -> None:
        while True:
            await asyncio.sleep(min(1.0, self.settings.idle_seconds / 4))
            now = time.monotonic()
            for call in self.calls:
                if now - call.heard_at > call.idle_seconds:
                    call.end(f"nothing came for {call.idle_seconds:g} s")

    @staticmethod
    async def end_calls(calls: Iterable[Call], why: str) -> None:
        for call in (calls := list(calls)):
            call.end(why)
        for call in calls:
            await call.released.wait()
