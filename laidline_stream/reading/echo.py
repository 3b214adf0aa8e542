"""Tells the other party's mark from our own, which the line may echo back.

A payload settles it. Until one is read, a mark heard while we speak is held back, and it is
reported once it goes on after we have stopped. Time is that of the stream being read.
"""

import math
from dataclasses import replace

from laidline_stream.base.events import Event, Foreign, Lost, Payload, Presence
from laidline_stream.carriers.base import Evidence
from laidline_stream.payload.verifier import Finding

ECHO_SECONDS = 1.0  # the longest round trip allowed for, buffers included

_REMEMBERED_TURNS = 16
_RUN_GAP_SECONDS = 1.0
_REREAD_SECONDS = 2.0  # a mark that goes on has its word read again within this


class OwnVoice:
    """Our own bot's payload, and when it spoke. A stream with no bot of ours has neither."""

    def __init__(self) -> None:
        self.payload: tuple[int, int] | None = None  # issuer and id
        self._turns: list[tuple[float, float]] = []

    def speaks(self, now: float, seconds: float | None) -> None:
        """Audio was queued behind any still to play or, with None, that was dropped."""
        first, end = self._turns[-1] if self._turns else (0.0, -math.inf)
        if end + ECHO_SECONDS >= now:
            self._turns[-1] = first, min(end, now) if seconds is None else max(end, now) + seconds
        elif seconds is not None:
            self._turns = [*self._turns[-_REMEMBERED_TURNS:], (now, now + seconds)]

    def is_quiet(self, start: float, end: float) -> bool:
        """Whether no echo can lie between these times."""
        return not self._turns or all(
            last + ECHO_SECONDS < start or end < first for first, last in self._turns
        )

    def started_at(self, t: float) -> float:
        return max((first for first, _ in self._turns if first <= t), default=0.0)

    def stopped_at(self, t: float) -> float:
        return max((end for _, end in self._turns if end < t), default=0.0)

    def matches(self, event: Payload | Foreign) -> bool:
        """A foreign read has no id to tell by."""
        if not self.payload:
            return False
        issuer, id = self.payload
        return event.issuer == issuer and (isinstance(event, Foreign) or event.id == id)


class EchoFilter:
    """One carrier's events about one stream, less those that are about our echo.

    `lag` is how far back the audio behind the carrier's "the mark goes on" may reach.
    """

    def __init__(self, own: OwnVoice, lag: float) -> None:
        self.echo_heard = False
        self.ever_held = False
        self.presence: Presence | None = None  # these three are the other party's
        self.payload: Payload | None = None
        self.foreign: Foreign | None = None
        self._own = own
        self._lag = lag
        self._held: Presence | None = None
        self._announced: tuple[object, ...] | None = None  # the word, until `Lost`
        self._run_start = 0.0
        self._supported_at = self._echo_read_at = -math.inf
        self._speech = 0.0
        self._unmarked = 0.0  # speech that is no echo, and that no mark covers
        self._unsupported = 0.0  # the same since a held mark last showed, so still in doubt

    @property
    def speech_seconds(self) -> float:
        """Until the other party shows a mark, speech that may be our echo is left out."""
        if self.presence:
            return self._speech
        return self._unmarked + max(0.0, self._unsupported - self._lag)

    def step(
        self, evidence: Evidence, t: float, events: list[Event], read: Finding | None
    ) -> list[Event]:
        """Takes each block's evidence, the events it led to, and any word that it settled."""
        if evidence.speech:
            self._speech += evidence.speech
            if self._own.is_quiet(t, t):
                if self._held:
                    self._unsupported += evidence.speech
                else:
                    self._unmarked += evidence.speech
        if not (events or self._held):
            return events
        passed = [out for event in events for out in self._filter(event)]
        if read and (read.issuer, read.id) == self._own.payload:
            self._echo_read_at = t
        if evidence.supported and self._held:
            self._unmarked, self._unsupported = self.speech_seconds, 0.0
            if t - self._supported_at >= _RUN_GAP_SECONDS:
                self._run_start = t
            self._supported_at = t
            if self._own.is_quiet(t - self._lag, t) and t - self._echo_read_at > _REREAD_SECONDS:
                passed += self._announce(round(t, 3))
        return passed

    def _filter(self, event: Event) -> list[Event]:
        match event:
            case Presence():
                self._held, self.ever_held = event, True
                return self._announce(event.t) if self._own.is_quiet(event.start, event.t) else []
            case Payload() | Foreign():
                return self._filter_word(event)
            case Lost():
                self._unmarked += self._unsupported
                announced, self._announced = self._announced, None
                self._held, self._unsupported = None, 0.0
                return [] if announced is None else [event]
        return [event]

    def _filter_word(self, event: Payload | Foreign) -> list[Event]:
        if self._own.matches(event):
            self.echo_heard = True
            return []
        word = (event.issuer, event.id if isinstance(event, Payload) else None)
        if self._announced == word:  # only our echo came in between
            return []
        events = [*self._announce(event.t), event]
        self._announced = word
        if isinstance(event, Payload):
            self.payload = event
        else:
            self.foreign = event
        return events

    def _announce(self, t: float) -> list[Event]:
        if not (held := self._held):
            return []
        start = held.start
        if self.echo_heard and t > held.t:  # the held `start` is where our echo began
            start = round(min(t, max(self._run_start, self._own.stopped_at(t))), 1)
        self.presence, self._held, self._announced = replace(held, t=t, start=start), None, ()
        return [self.presence]
