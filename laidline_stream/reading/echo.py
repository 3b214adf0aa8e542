"""Tells the other party's mark from our own, which the line may echo back.

A payload settles it. Until one is read, a mark heard while we speak is held back, and it is
reported once it goes on after we have stopped. Time is that of the stream being read.
"""

from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass, replace

from laidline_stream.base.events import Event, Foreign, Lost, Payload, Presence, Summary, Verdict
from laidline_stream.carriers.base import Evidence
from laidline_stream.reading.stream import LEAST_SPEECH_SECONDS, MOST_DROPPED

ECHO_SECONDS = 1.0  # the longest round trip allowed for, buffers included
EVIDENCE_SECONDS = 2.0  # how far back the audio behind a carrier's "the mark goes on" may reach
_SPANS = 16  # of our own speech that are remembered
_RUN_GAP_SECONDS = 1.0


@dataclass(slots=True)
class _Trail:
    """Where one carrier found a mark."""

    run_start: float = 0.0
    latest: float = -_RUN_GAP_SECONDS
    latest_clear: float = -1.0  # where it could not be our echo


class EchoFilter:
    """One stream. Give `trace` and `filter` its evidence and events in the order of time."""

    def __init__(self, is_own: Callable[[int, int | None], bool]) -> None:
        self.heard_seconds = 0.0
        self.echo_heard = False
        self.payload: Payload | None = None  # these three are the other party's
        self.foreign: Foreign | None = None
        self.presence: Presence | None = None
        self._is_own = is_own
        self._spans: tuple[tuple[float, float], ...] = ()
        self._speech: defaultdict[str, float] = defaultdict(float)
        self._clear_speech: defaultdict[str, float] = defaultdict(float)
        self._trails: dict[str | None, _Trail] = {}
        self._held: dict[str | None, Presence] = {}
        self._ever_held = False
        self._announced: dict[str | None, tuple[object, ...]] = {}  # by carrier, until `Lost`

    def we_speak(self, seconds: float) -> None:
        """Audio was queued for playing, behind any that is still to play."""
        start = self.heard_seconds
        if self._spans and self._spans[-1][1] + ECHO_SECONDS >= start:
            *earlier, (first, end) = self._spans
            self._spans = (*earlier, (first, max(end, start) + seconds))
        else:
            self._spans = (*self._spans[-_SPANS:], (start, start + seconds))

    def we_stop(self) -> None:
        """What was still to play has been dropped."""
        if self._spans:
            *earlier, (first, end) = self._spans
            self._spans = (*earlier, (first, min(end, self.heard_seconds)))

    def _is_clear(self, start: float, end: float) -> bool:
        return all(last + ECHO_SECONDS < start or end < first for first, last in self._spans)

    def trace(self, carrier: str, t: float, evidence: Evidence) -> list[Event]:
        """The presence to report, if this is the evidence that no echo could explain."""
        if evidence.speech:
            self._speech[carrier] += evidence.speech
            self._clear_speech[carrier] += evidence.speech * self._is_clear(t, t)
        if evidence.supported:
            trail = self._trails.setdefault(carrier, _Trail())
            if t - trail.latest >= _RUN_GAP_SECONDS:
                trail.run_start = t
            trail.latest = t
            if self._is_clear(t - EVIDENCE_SECONDS, t):
                trail.latest_clear = round(t, 3)
                return self._announce(carrier, trail.latest_clear)
        return []

    def filter(self, event: Event) -> list[Event]:
        """The events to report for one that the reader made."""
        carrier = event.carrier
        if isinstance(event, Presence):
            self._held[carrier], self._ever_held = event, True
            trail = self._trails.get(carrier, _Trail())
            clear = trail.latest_clear >= event.t or self._is_clear(event.start, event.t)
            return self._announce(carrier, event.t) if clear else []
        if isinstance(event, Payload | Foreign):
            word = (event.issuer, event.id if isinstance(event, Payload) else None)
            if self._is_own(*word):
                self.echo_heard = True
                return []
            if self._announced.get(carrier) == word:  # only our echo came in between
                return []
            events = [*self._announce(carrier, event.t), event]
            self._announced[carrier] = word
            if isinstance(event, Payload):
                self.payload = event
            else:
                self.foreign = event
            return events
        if isinstance(event, Lost):
            self._held.pop(carrier, None)
            return [] if self._announced.pop(carrier, None) is None else [event]
        return [self._summary(event) if isinstance(event, Summary) else event]

    def _announce(self, carrier: str | None, t: float) -> list[Event]:
        if not (held := self._held.pop(carrier, None)):
            return []
        start = held.start
        if self.echo_heard and t > held.t and (trail := self._trails.get(carrier)):
            # The reader's own `start` is where our echo began.
            ends = [end for _, end in self._spans if end < t]
            start = round(min(t, max([trail.run_start, *ends])), 1)
        self.presence = replace(held, t=t, start=start)
        self._announced[carrier] = ()
        return [self.presence]

    @property
    def speech_seconds(self) -> float:
        """Once a mark has shown, speech that may be our own echo is left out."""
        speech = self._clear_speech if self._ever_held and not self.presence else self._speech
        return round(min(speech.values(), default=0.0), 1)

    def verdict(self) -> tuple[Verdict, str | None]:
        """So far, and the cause if there is too little to go on."""
        if self.presence:
            return "verified" if self.payload else "present", None
        if self._ever_held and not self.echo_heard:
            return "insufficient", "a mark was heard, but only while our own bot spoke"
        if self.speech_seconds < LEAST_SPEECH_SECONDS:
            return "insufficient", "too little speech"
        return "unmarked", None

    def _summary(self, summary: Summary) -> Summary:
        if not self._ever_held:
            return summary
        verdict, cause = self.verdict()
        if verdict == "unmarked" and summary.dropped_seconds > MOST_DROPPED * summary.t:
            verdict, cause = "insufficient", "reading fell behind"
        found = self.payload or self.presence
        return replace(
            summary,
            verdict=verdict,
            cause=cause,
            carrier=found.carrier if found else None,
            speech_seconds=self.speech_seconds,
            issuer=self.payload.issuer if self.payload else None,
            id=self.payload.id if self.payload else None,
        )
