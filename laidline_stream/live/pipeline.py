"""The asyncio shell: sources queue audio on the loop, and one thread scores it in batches."""

import asyncio
from collections import deque
from collections.abc import AsyncGenerator, AsyncIterator, Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from contextlib import aclosing, suppress
from typing import Protocol, Self, TypedDict, Unpack

from laidline_stream.base.events import Event
from laidline_stream.carriers import CarrierChoices, Weights
from laidline_stream.payload.keys import Key
from laidline_stream.reading.warmup import warm_reading
from laidline_stream.streams import OWN_BACKLOG_SECONDS, Inlet, Round, StreamSet, StreamTrace

TICK_SECONDS = 0.05
BUSY_TICK_SECONDS, BUSY_STREAMS = 0.1, 32  # with many calls, fewer and larger batches
# Past this, scoring waits for the consumer. Events are never dropped; audio then is, and counted.
MAX_UNREAD_EVENTS = 10_000


class ReadingOptions(TypedDict, total=False):
    carrier: CarrierChoices
    weights: Weights
    device: str
    plain_bits: bool
    trace: StreamTrace | None


class Source(Protocol):
    async def run(self, pipeline: Pipeline) -> None:
        """Open streams and feed them, until the input ends or the task is cancelled."""


class Scorer(Protocol):
    """Takes rounds from a pipeline's streams, and gives their events to its `report`."""

    @property
    def busy(self) -> bool:
        """Whether a round outlasts the `score` that began it."""

    async def start(self) -> None: ...

    async def score(self) -> None: ...

    async def stop(self) -> None: ...


class _ThreadScorer:
    busy = False

    def __init__(self, pipeline: Pipeline) -> None:
        self._pipeline = pipeline

    async def start(self) -> None:
        self._thread = ThreadPoolExecutor(1, "laidline-scoring")

    async def score(self) -> None:
        streams = self._pipeline.streams
        if len(streams) > BUSY_STREAMS:  # the few calls with events to come need not wait for all
            await self._run(streams.take(lambda inlet: inlet.promising))
        await self._run(streams.take())

    async def _run(self, taken: Round) -> None:
        if taken.work:
            events = await asyncio.get_running_loop().run_in_executor(self._thread, taken.run)
            self._pipeline.report(events, taken.more)

    async def stop(self) -> None:
        self._thread.shutdown(wait=False)


class Pipeline:
    """Use as `async with`, open streams on it, and iterate over it for their events."""

    streams: StreamSet

    def __init__(self, keys: Iterable[Key] = (), **options: Unpack[ReadingOptions]) -> None:
        self._keys = keys
        self._options = options
        self._events: deque[Event] = deque()
        self._tick_callbacks: list[Callable[[], object]] = []
        self._scored = asyncio.Event()  # replaced after each round
        self._hurry = asyncio.Event()
        self._closing = False
        self._scorer: Scorer = _ThreadScorer(self)

    async def __aenter__(self) -> Self:
        self.streams = await asyncio.to_thread(self._load)
        await self._scorer.start()
        self._scoring = asyncio.create_task(self._score_forever())
        self._scoring.add_done_callback(lambda _: self._scored.set())
        return self

    async def __aexit__(self, *exception: object) -> None:
        await self.close()

    def _load(self) -> StreamSet:
        streams = StreamSet(self._keys, **self._options)
        warm_reading(streams.carriers)
        return streams

    def open(self, stream: str, call_id: str | None = None) -> Inlet:
        return self.streams.open(stream, call_id)

    def on_tick(self, callback: Callable[[], object]) -> Callable[[], None]:
        """Run `callback` on the loop before each round of scoring. Returns its remover."""
        self._tick_callbacks.append(callback)
        return lambda: self._tick_callbacks.remove(callback)

    async def room(self, inlet: Inlet) -> None:
        """Wait until `inlet` can take more without a drop: for sources that are able to wait."""
        while inlet.pending_seconds > OWN_BACKLOG_SECONDS / 2 and not self._scoring.done():
            self._hurry.set()
            await self._scored.wait()

    async def close(self) -> None:
        """End every stream. Iteration stops after the last summary."""
        self._closing = True
        self._hurry.set()
        await asyncio.shield(self._scoring)

    async def __aiter__(self) -> AsyncIterator[Event]:
        while self._events or not self._scoring.done():
            if self._events:
                yield self._events.popleft()
            else:
                await self._scored.wait()
        self._scoring.result()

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

    def report(self, events: Iterable[Event], more: bool) -> None:
        """For the scorer, after a round. With `more` audio queued, the next starts at once."""
        self._events += events
        self._scored.set()
        self._scored = asyncio.Event()
        if more or self._closing:
            self._hurry.set()

    async def _score_forever(self) -> None:
        loop = asyncio.get_running_loop()
        try:
            while not self._closing or len(self.streams) or self._scorer.busy:
                busy = len(self.streams) > BUSY_STREAMS
                due = loop.time() + (BUSY_TICK_SECONDS if busy else TICK_SECONDS)
                self._hurry.clear()
                for callback in tuple(self._tick_callbacks):
                    callback()
                if self._closing:
                    self.streams.end_all()
                if self._closing or len(self._events) < MAX_UNREAD_EVENTS:
                    await self._scorer.score()
                with suppress(TimeoutError):
                    async with asyncio.timeout_at(due):
                        await self._hurry.wait()
        finally:
            await self._scorer.stop()


async def listen(
    source: Source | str, keys: Iterable[Key] = (), **options: Unpack[ReadingOptions]
) -> AsyncGenerator[Event]:
    """The events of every stream in `source`: a `Source`, or text like "rtp://127.0.0.1:5004"."""
    if isinstance(source, str):
        from laidline_stream.sources import open_source

        source = open_source(source)
    async with (
        Pipeline(keys, **options) as pipeline,
        aclosing(pipeline.events_of(source)) as events,
    ):
        async for event in events:
            yield event
