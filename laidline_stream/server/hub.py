"""What every route shares: the pipeline, the limit on calls, and where events go."""

import asyncio
import importlib
import logging
import time
from collections.abc import AsyncIterator, Awaitable, Callable, Iterable
from contextlib import asynccontextmanager
from functools import partial
from typing import Unpack

from laidline_stream.base.events import Event, Summary
from laidline_stream.carriers import Models
from laidline_stream.ledger import Ledger, MarkingFailed, Record
from laidline_stream.live.jobs import on_fault
from laidline_stream.live.naps import LEAST_STREAMS
from laidline_stream.live.pipeline import Pipeline
from laidline_stream.live.workers import ScoringProcesses
from laidline_stream.payload.keys import Key
from laidline_stream.reading.inlet import MOST_KEPT_BACK_SECONDS, Inlet
from laidline_stream.reading.settings import LIVE_MAX_AGE
from laidline_stream.server.board import UPLOAD, Board, CallRecord, Entry
from laidline_stream.server.calls import Call
from laidline_stream.server.connections import SHORTAGE, Connections, descriptors_are_short
from laidline_stream.server.feed import Feed
from laidline_stream.server.history import History
from laidline_stream.server.keeping import Keeper
from laidline_stream.server.metrics import LedgerTotals, Metrics
from laidline_stream.server.refusals import Refusals, Seldom
from laidline_stream.server.settings import Settings
from laidline_stream.sources.rtp import warm_sockets
from laidline_stream.streams import ReadingOptions, StreamSet

_DRAINED = ("rtp", "sip", "whip", UPLOAD)  # routes that read all that has come as a call ends

log = logging.getLogger(__name__)


def _prepare_worker() -> None:
    for jobs in ("shared_port", "gateways.audiosocket", "routes.websockets"):
        importlib.import_module(f"laidline_stream.server.{jobs}")
    warm_sockets()


class Hub:
    def __init__(
        self, settings: Settings, keys: Iterable[Key], **options: Unpack[ReadingOptions]
    ) -> None:
        self.workers = ScoringProcesses(settings.workers, _prepare_worker)
        scoring = self.workers if settings.workers else None
        self.upload_max_age = options.get("max_age")  # a recording is old by nature
        options.setdefault("max_age", LIVE_MAX_AGE)
        self.pipeline = Pipeline(keys, scoring=scoring, **options)
        self.settings = settings
        self.mark_keys: dict[int, Key] = {}  # by issuer
        self.mark_models = Models("ripple", options.get("weights"), shares_weights=True)
        self.ledger = Ledger(settings.db)
        self.board = Board(self.ledger)
        self.history = History(self.ledger, self.board)
        self.keeper = Keeper(self.ledger, self.board, settings.retention_days)
        self.metrics = Metrics(self.workers)
        self.metrics.registry.register(LedgerTotals(self.ledger, self.keeper))
        self.refusal = Refusals(self.metrics.refused)
        self.connections = Connections(self.refusal)
        self.feed = Feed(self.metrics.unsent.inc)
        self.sinks: list[Callable[[Event], object]] = [self.metrics.count, self.keeper.hold]
        self.keeper.readers.append(self.feed.publish)
        self.calls: set[Call] = set()
        self.draining = False
        self.lone_streams: dict[str, Inlet] = {}  # on the shared RTP port, where each is a call
        self._lives: set[asyncio.Task[None]] = set()
        self._seldom = Seldom()
        self.metrics.active.set_function(lambda: self.active)
        self.metrics.backlog.set_function(lambda: max(self.streams.backlog.seconds, 0))
        self.metrics.keys.set_function(lambda: len(self.streams.keyring))

    @property
    def streams(self) -> StreamSet:
        return self.pipeline.streams

    @property
    def active(self) -> int:
        return len(self.calls) + len(self.lone_streams)

    @property
    def full(self) -> bool:
        return self.active >= self.settings.max_calls

    def check_room(self) -> None:
        """Raises `Refused` if no more calls are taken."""
        if self.draining:
            raise self.refusal("draining", "the server is shutting down")
        if self.full:
            most = self.settings.max_calls
            raise self.refusal("max_calls", f"the limit of {most} calls at once is reached")

    def _admit(self, route: str) -> None:
        self.check_room()
        self.metrics.calls.labels(route).inc()

    def _make_room(self) -> None:
        """Anyone can start a stream on the shared port, so it is sure of only half the places."""
        if self.full and not self.draining and 2 * len(self.lone_streams) > self.settings.max_calls:
            least = min(self.lone_streams.values(), key=lambda i: i.findings.t + i.pending_seconds)
            least.undecodable("it gave its place to a call on another route")
            self.lone_streams.pop(least.stream).close()
            self.refusal("max_calls", "a stream on the shared RTP port gave its place to a call")

    @asynccontextmanager
    async def call(self, route: str) -> AsyncIterator[Call]:
        """Hold a place for a call, or raise `Refused`."""
        if descriptors_are_short():
            raise self.refusal(*SHORTAGE)
        self._make_room()
        self._admit(route)
        deadline = asyncio.timeout(None)
        self.calls.add(call := Call(self, route, deadline))
        try:
            async with deadline:
                yield call
        except Exception as error:
            if not (deadline.expired() and isinstance(error, TimeoutError)):
                if not call.accepted:
                    raise
                call.ended_by = call.ended_by or "reading failed"  # the deadline has gone
                call.fail(error)
        finally:
            self.calls.remove(call)
            call.release()

    async def start_call[T](
        self, route: str, life: Callable[[Call, Callable[[T], None]], Awaitable[None]]
    ) -> T:
        """For a call that outlasts its request: runs `life(call, reply)`, and returns its reply."""
        reply: asyncio.Future[T] = asyncio.get_running_loop().create_future()

        def accept(call: Call, answer: T) -> None:
            call.accepted = True
            reply.set_result(answer)

        async def live() -> None:
            try:
                async with self.call(route) as call:
                    on_fault.set(call.fail)
                    await life(call, partial(accept, call))
                if not reply.done():
                    raise self.refusal("draining", f"the call was stopped: {call.ended_by}")
            except Exception as error:
                if reply.done():
                    raise
                reply.set_exception(error)

        self._lives.add(task := asyncio.create_task(live()))
        task.add_done_callback(self._lives.discard)
        return await asyncio.shield(reply)

    def open(self, route: str, stream: str, call: CallRecord, party: str | None = None) -> Inlet:
        inlet = self.pipeline.open(self.board.unused_name(stream), call.record.call_id)
        inlet.on_event, inlet.party = self.publish, party
        self.board.add(inlet.stream, route, call, inlet, party)
        return inlet

    def open_lone(self, stream: str) -> Inlet:
        """Hold a place for a stream on the shared RTP port, or raise `Refused`."""
        self._admit("rtp")
        call = self.board.hold("rtp", None)
        try:
            inlet = self.open("rtp", stream, call)
        finally:
            self.board.release(call)
        self.lone_streams[inlet.stream] = inlet
        return inlet

    def publish(self, event: Event) -> None:
        self.board.record(event)
        if isinstance(event, Summary):
            self.lone_streams.pop(event.stream, None)
            # A registered port stays open, since the stream that failed may be a stranger's.
            for call in self.calls if event.cause else ():
                if call.route != "rtp" and call.call_id == event.call_id:
                    call.end_if_all_failed()
        self._hand_on(event)

    def marking_failed(self, record: Record, failure: MarkingFailed) -> None:
        """Make it an event, a metric and a line in the record."""
        record.add(failure)
        self._hand_on(failure)

    def _hand_on(self, event: Event) -> None:
        for sink in self.sinks:
            try:
                sink(event)
            except Exception:
                self.metrics.unsent.inc()
                if self._seldom.is_due("sink"):
                    log.exception("an event could not be handed on")

    async def catch_up(self) -> None:
        """Wait until `heard_at` covers all RTP so far: one round reads it, and the next counts it.

        Rounds are long under overload, which must not pass for silence.
        """
        ticked = asyncio.Event()
        stop_ticks = self.pipeline.on_tick(ticked.set)
        try:
            for _ in range(2):
                await ticked.wait()
                ticked.clear()
        finally:
            stop_ticks()
        await self.workers.catch_up()

    async def read_kept_back(self, entries: Iterable[Entry]) -> None:
        """Before streams are cut off: audio that has come may still wait to be read."""
        naps = len(self.streams) >= LEAST_STREAMS
        if any(e.name in self.lone_streams or (naps and e.route not in _DRAINED) for e in entries):
            await asyncio.sleep(MOST_KEPT_BACK_SECONDS + self.pipeline.tick_seconds)

    async def end_idle_calls(self) -> None:
        while True:
            await asyncio.sleep(min(1.0, self.settings.idle_seconds / 4))
            now = time.monotonic()
            await self.catch_up()
            for call in self.calls:
                if now - call.heard_at > call.idle_seconds:
                    call.end(f"nothing came for {call.idle_seconds:g} s")

    @staticmethod
    async def end_calls(calls: Iterable[Call], why: str) -> None:
        for call in (calls := list(calls)):
            call.end(why)
        for call in calls:
            await call.released.wait()
