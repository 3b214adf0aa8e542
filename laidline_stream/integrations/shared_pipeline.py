"""One scoring pipeline for all the calls on an event loop that read with the same settings."""

import asyncio
import contextvars
import itertools
import math
from collections.abc import Hashable, Iterable
from typing import ClassVar, NamedTuple, Protocol

from laidline_stream.base.events import Event, Summary
from laidline_stream.carriers.base import Evidence
from laidline_stream.live.pipeline import Pipeline, ReadingOptions
from laidline_stream.payload.keys import Key, Keyring
from laidline_stream.streams import Inlet


class Subscriber(Protocol):
    """Gets its stream's evidence and events on the event loop, in the order of their times."""

    def trace(self, carrier: str, t: float, evidence: Evidence) -> None: ...

    def deliver(self, event: Event) -> None: ...

    def fail(self, error: Exception) -> None:
        """Scoring has stopped, and no summary will come."""


class _Step(NamedTuple):
    stream: str
    carrier: str
    t: float
    evidence: Evidence


def _order(item: _Step | Event) -> float:
    return math.inf if isinstance(item, Summary) else round(item.t, 3)


class _Dispatcher(Pipeline):
    """Hands out each round whole, so that no evidence overtakes an earlier event."""

    def __init__(self, keys: Keyring, options: ReadingOptions) -> None:
        traced: ReadingOptions = {**options, "trace": self._trace}
        super().__init__(keys, **traced)
        self.subscribers: dict[str, Subscriber] = {}
        self._steps: list[_Step] = []

    def _trace(self, stream: str, carrier: str, t: float, evidence: Evidence) -> None:
        self._steps.append(_Step(stream, carrier, t, evidence))

    def report(self, events: Iterable[Event], more: bool) -> None:
        items: list[_Step | Event] = [*self._steps, *events]
        self._steps.clear()
        for item in sorted(items, key=_order):
            subscriber = self.subscribers[item.stream]
            if isinstance(item, _Step):
                subscriber.trace(item.carrier, item.t, item.evidence)
            else:
                subscriber.deliver(item)
            if isinstance(item, Summary):
                del self.subscribers[item.stream]
        super().report((), more)


class SharedPipeline:
    """It starts with its first call and ends with its last, so it leaves no task behind."""

    _running: ClassVar[dict[Hashable, SharedPipeline]] = {}

    @classmethod
    def join(cls, keys: Iterable[Key], options: ReadingOptions) -> SharedPipeline:
        """Pair with `leave`. `keys` is a keyring, which is not copied, or a frozen set."""
        hashable = [tuple(v) if isinstance(v, list) else v for v in options.values()]
        identity = (asyncio.get_running_loop(), keys, *options, *hashable)
        if identity not in cls._running:
            cls._running[identity] = cls(identity, Keyring.of(keys), options)
        shared = cls._running[identity]
        shared._calls += 1
        return shared

    def __init__(self, identity: Hashable, keys: Keyring, options: ReadingOptions) -> None:
        self._identity = identity
        self.pipeline = _Dispatcher(keys, options)
        self._calls = 0
        self._numbers = itertools.count()
        self._started = asyncio.Event()
        self.error: Exception | None = None
        # In no call's context: it must not keep the first call's traces and log fields.
        self._task = asyncio.create_task(self._run(), context=contextvars.Context())

    async def started(self) -> None:
        await self._started.wait()
        if self.error:
            raise self.error

    def open(self, subscriber: Subscriber, call_id: str | None) -> Inlet:
        inlet = self.pipeline.open(str(next(self._numbers)), call_id)
        self.pipeline.subscribers[inlet.stream] = subscriber
        return inlet

    async def leave(self) -> None:
        self._calls -= 1
        if not self._calls:
            self._retire()
            self._task.cancel()
            await asyncio.wait([self._task])

    def _retire(self) -> None:
        if self._running.get(self._identity) is self:
            del self._running[self._identity]

    async def _run(self) -> None:
        try:
            async with self.pipeline:
                self._started.set()
                await anext(aiter(self.pipeline), None)  # only to learn if scoring fails
        except Exception as error:
            self.error = error
            self._retire()  # the next call starts a sound one
            self._started.set()
            for subscriber in self.pipeline.subscribers.values():
                subscriber.fail(error)
