"""Many streams, queued cheaply and scored together. There is no socket or thread here."""

import time
from collections.abc import Callable, Iterable
from dataclasses import replace
from itertools import count
from typing import TypedDict, Unpack

from laidline_stream.base.errors import LaidlineError
from laidline_stream.base.events import Event, iso_time
from laidline_stream.carriers import CarrierChoices, Models, Weights
from laidline_stream.payload.keys import Key, Keyring
from laidline_stream.reading.inlet import Backlog, Inlet
from laidline_stream.reading.questions import Issuers
from laidline_stream.reading.scorer import Outcome, Portion, Scorer, StreamTrace
from laidline_stream.reading.settings import ReaderSettings

_ANSWER_POLL_SECONDS = 0.01


class ReadingOptions(TypedDict, total=False):
    carrier: CarrierChoices
    weights: Weights
    device: str
    plain_bits: bool
    shares_weights: bool
    max_age: float | None
    clock: Callable[[], float]
    trust: Issuers | None
    waits_for_issuers: bool
    trace: StreamTrace | None


class StreamSet:
    def __init__(self, keys: Iterable[Key] = (), **options: Unpack[ReadingOptions]) -> None:
        self.options = options.copy()
        trace, max_age = options.pop("trace", None), options.pop("max_age", None)
        clock = options.pop("clock", time.time)
        asking = options.pop("trust", None), options.pop("waits_for_issuers", True)
        self.keyring = Keyring.of(keys)
        self.carriers = Models(**options).for_reading()  # type: ignore[misc]
        settings = ReaderSettings(self.carriers, self.keyring, max_age, clock, *asking)
        self.scorer = Scorer(settings, trace)
        self.backlog = Backlog()
        self.inlets: dict[int, Inlet] = {}  # whose summary is still to come
        self._numbers = count()
        self._closed = False

    def __len__(self) -> int:
        return len(self.inlets)

    def open(self, stream: str, call_id: str | None = None) -> Inlet:
        if self._closed:
            raise LaidlineError("no stream can be opened after close()")
        inlet = Inlet(next(self._numbers), stream, call_id, self.backlog)
        self.inlets[inlet.number] = inlet
        return inlet

    def take(
        self, only: Callable[[Inlet], bool] | None = None, live: bool = False
    ) -> tuple[list[Portion], bool]:
        """The next round, for a `Scorer` anywhere, and whether its streams have more queued."""
        due = [i for i in self.inlets.values() if i.is_due and (only is None or only(i))]
        if live:
            due = [inlet for inlet in due if not inlet.can_wait()]
        return [inlet.take() for inlet in due], any(inlet.has_more for inlet in due)

    def note(self, outcomes: Iterable[Outcome], live: bool = False) -> list[Event]:
        """Take what a `Scorer` found, and return the events that no inlet has claimed."""
        events: list[Event] = []
        for outcome in outcomes:
            inlet = (self.inlets.pop if outcome.ended else self.inlets.__getitem__)(outcome.number)
            inlet.note(outcome)
            for event in outcome.events:
                at = iso_time(self.scorer.settings.clock()) if live else None
                event = replace(event, party=inlet.party, at=at)
                (inlet.on_event or events.append)(event)
        return events

    def score(self) -> list[Event]:
        """Score all that is queued, on this thread."""
        events: list[Event] = []
        more = True
        while more:
            portions, more = self.take()
            for outcomes in self.scorer.score(portions):
                events += self.note(outcomes)
        return events

    def end_all(self) -> None:
        self._closed = True
        for inlet in self.inlets.values():
            inlet.close()

    def close(self) -> list[Event]:
        """End every stream, and return the remaining events with a summary for each."""
        self.end_all()
        events = self.score()
        while self.inlets:  # each waits for an issuer
            time.sleep(_ANSWER_POLL_SECONDS)
            events += self.score()
        return events
