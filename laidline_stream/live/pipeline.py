"""The asyncio shell: sources queue audio on the loop, and it is scored off the loop in rounds."""

import asyncio
from collections import deque
from collections.abc import AsyncGenerator, AsyncIterator, Callable, Iterable
from contextlib import suppress
from typing import Protocol, Self, Unpack

from laidline_stream.base.events import Event
from laidline_stream.live.naps import Naps
from laidline_stream.live.scoring import Scoring, ScoringThread
from laidline_stream.payload.keys import Key
from laidline_stream.reading.inlet import OWN_BACKLOG_SECONDS, Inlet
from laidline_stream.reading.scorer import MANY_STREAMS, Outcome
from laidline_stream.reading.warmup import warm_reading
from laidline_stream.streams import ReadingOptions, StreamSet

TICK_SECONDS = 0.05
BUSY_TICK_SECONDS = 0.1  # with many calls, fewer and larger batches
# Past this, scoring waits for the consumer. Events are never dropped; audio then is, and counted.
MAX_UNREAD_EVENTS = 10_000


class Intake(Protocol):
    """What a source needs of a pipeline. The server puts each call's limits in between."""

    def open(self, stream: str, call_id: str | None = None) -> Inlet: ...

    def on_tick(self, callback: Callable[[], object]) -> Callable[[], None]: ...

    async def room(self, inlet: Inlet) -> None: ...


class Source(Protocol):
    async def run(self, pipeline: Intake) -> None:
        """Open streams and feed them, until the input ends or the task is cancelled."""


class Pipeline:
    """Use as `async with`, open streams on it, and iterate over it for their events."""

    streams: StreamSet

    def __init__(
        self,
        keys: Iterable[Key] = (),
        *,
        scoring: Scoring | None = None,
        **options: Unpack[ReadingOptions],
    ) -> None:
        self._keys = keys
        self._options = options
        options["waits_for_issuers"] = False  # one thread scores every call
        self._events: deque[Event] = deque()
        self._tick_callbacks: list[Callable[[], object]] = []
        self._scored = asyncio.Event()  # replaced after each round
        self._hurry = asyncio.Event()
        self._closing = False
        self._scoring = scoring or ScoringThread()
        self.naps = Naps(self)

    async def __aenter__(self) -> Self:
        self.streams = await asyncio.to_thread(self._load)
        await self._scoring.start(self.streams, self._report)
        self._rounds = asyncio.create_task(self._score_forever())
        self._rounds.add_done_callback(lambda _: self._scored.set())
        return self

    async def __aexit__(self, *exception: object) -> None:
        await self.close()

    def _load(self) -> StreamSet:
        streams = StreamSet(self._keys, **self._options)
        warm_reading(streams.carriers)
        return streams

    @property
    def tick_seconds(self) -> float:
        return BUSY_TICK_SECONDS if len(self.streams) > MANY_STREAMS else TICK_SECONDS

    def open(self, stream: str, call_id: str | None = None) -> Inlet:
        return self.streams.open(stream, call_id)

    def on_tick(self, callback: Callable[[], object]) -> Callable[[], None]:
        """Run `callback` on the loop before each round of scoring. Returns its remover."""
        self._tick_callbacks.append(callback)
        return lambda: self._tick_callbacks.remove(callback)

    async def room(self, inlet: Inlet) -> None:
        """Wait until `inlet` can take more without a drop: for sources that are able to wait."""
        while inlet.pending_seconds > OWN_BACKLOG_SECONDS / 2 and not self._rounds.done():
            self._hurry.set()
            await self._scored.wait()

    async def close(self) -> None:
        """End every stream. Iteration stops after the last summary."""
        self._closing = True
        self._hurry.set()
        await self.wait_closed()

    async def wait_closed(self) -> None:
        """Returns after the last summary, or raises why scoring as a whole had to stop."""
        await asyncio.shield(self._rounds)

    async def __aiter__(self) -> AsyncIterator[Event]:
        while self._events or not self._rounds.done():
            if self._events:
                yield self._events.popleft()
            else:
                await self._scored.wait()
        self._rounds.result()

    async def events_of(self, source: Source) -> AsyncGenerator[Event]:
        """Run `source` to its end. If it fails, its error follows the summaries."""

        async def feed() -> None:
            try:
                await source.run(self)
            finally:
                self._closing = True
                self._hurry.set()

        feeding = asyncio.create_task(feed())
        try:
            async for event in self:
                yield event
        finally:
            feeding.cancel()
            await asyncio.wait([feeding])
        if not feeding.cancelled():
            feeding.result()

    def _report(self, outcomes: list[Outcome], more: bool) -> None:
        self._events += self.streams.note(outcomes, live=True)
        self._scored.set()
        self._scored = asyncio.Event()
        if more or (self._closing and not any(outcome.findings.asking for outcome in outcomes)):
            self._hurry.set()

    async def _score_forever(self) -> None:
        loop = asyncio.get_running_loop()
        try:
            while not self._closing or len(self.streams):
                due = loop.time() + self.tick_seconds
                self._hurry.clear()
                for callback in tuple(self._tick_callbacks):
                    callback()
                if self._closing:
                    self.streams.end_all()
                if self._closing or len(self._events) < MAX_UNREAD_EVENTS:
                    await self._scoring.score()
                with suppress(TimeoutError):
                    async with asyncio.timeout_at(due):
                        await self._hurry.wait()
        finally:
            await self._scoring.stop()
