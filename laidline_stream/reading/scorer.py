"""Owns the state of many streams, and scores them a round at a time, on any thread or process."""

from collections.abc import Iterator, Sequence
from functools import partial
from typing import NamedTuple, Protocol

from laidline_stream.base.events import Event
from laidline_stream.carriers.base import Evidence
from laidline_stream.reading.settings import ReaderSettings
from laidline_stream.reading.stream import Stream, advance
from laidline_stream.reading.timeline import Item
from laidline_stream.reading.verdict import Findings

MANY_STREAMS = 32

_BATCH_STREAMS = 96
_PROMISING = 0.55  # of a carrier's threshold; unmarked speech is seldom above it


class StreamTrace(Protocol):
    """For plots and debugging. It is called where the scoring runs."""

    def __call__(self, stream: str, carrier: str, t: float, evidence: Evidence, /) -> None: ...


class Portion(NamedTuple):
    """One stream's part of a round."""

    number: int  # names may repeat
    stream: str
    call_id: str | None
    items: list[Item]
    score: float  # after its last round
    own_payload: tuple[int, int] | None
    known: Findings | None  # only when it has changed
    ends: bool


class Outcome(NamedTuple):
    number: int
    events: list[Event]
    findings: Findings
    ended: bool  # as asked, or by its own fault
    wanted_seconds: float = 0.0  # less audio than this cannot bring an event


class Scorer:
    def __init__(self, settings: ReaderSettings, trace: StreamTrace | None = None) -> None:
        self.settings = settings
        self.trace = trace
        self._streams: dict[int, Stream] = {}

    def score(self, portions: Sequence[Portion]) -> Iterator[list[Outcome]]:
        """Batch by batch. Among many streams, the few with events to come go first."""
        groups = [portions]
        if len(portions) > MANY_STREAMS:
            groups = [
                [portion for portion in portions if (portion.score > _PROMISING) == promising]
                for promising in (True, False)
            ]
        for group in groups:
            for first in range(0, len(group), _BATCH_STREAMS):
                batch = group[first : first + _BATCH_STREAMS]
                streams = [self._filled(portion) for portion in batch]
                advance(streams)
                yield list(map(self._outcome, batch, streams, strict=True))

    def _filled(self, portion: Portion) -> Stream:
        if not (stream := self._streams.get(portion.number)):
            trace = partial(self.trace, portion.stream) if self.trace else None
            stream = Stream(self.settings, portion.stream, portion.call_id, trace)
            self._streams[portion.number] = stream
        stream.call_id, stream.own.payload = portion.call_id, portion.own_payload
        if portion.known:
            stream.tell(portion.known)
        stream.queue.extend(portion.items)
        return stream

    def _outcome(self, portion: Portion, stream: Stream) -> Outcome:
        events = stream.take_events()  # with the answers that an ended stream waits for
        if not (stream.failure or (portion.ends and stream.end())):
            return Outcome(portion.number, events, stream.findings, False, stream.wanted_seconds)
        del self._streams[portion.number]
        stream.failure = stream.failure or stream.known.failure
        return Outcome(portion.number, events + stream.finish(), stream.findings, True)
