"""Says who spoke: from one carrier's events and claims, to labels on speech and their events."""

import math
from collections import deque
from collections.abc import Iterator
from typing import Any

from laidline_stream.base.events import (
    Copied,
    Event,
    Foreign,
    Lapsed,
    Lost,
    Payload,
    Presence,
    Replayed,
    Verified,
    iso_time,
)
from laidline_stream.carriers.base import Binder, Carrier, Claim, Evidence
from laidline_stream.payload.keys import Key
from laidline_stream.payload.verifier import Finding
from laidline_stream.reading.echo import OwnVoice
from laidline_stream.reading.settings import ReaderSettings
from laidline_stream.reading.spans import Label, Spans

LAPSE_SECONDS = 2.5  # of sound after the last verified speech
# A mark is dated to within half a step. It may run a minute ahead, plus the turn being played.
_DATING_SECONDS, _LEAST_LEAD_SECONDS = 6.0, 120.0

_OLD_SECONDS = 1.0  # of speech, before it is called replayed

_EVENTS = {"verified": Verified, "replayed": Replayed, "copied": Copied}
_MOST_BINDERS = 4
_KEPT_SECONDS = 12.0  # of aligned audio, for a payload that has yet to be read
_NEW_SPAN_SECONDS = 20.0  # that the time of speaking may leap against the stream's


class Bound:
    """A payload that binds its words."""

    def __init__(self, payload: Payload, key: Key | None, binder: Binder) -> None:
        self.payload, self.key, self.binder = payload, key, binder
        self.label: Label | None = None  # of its last claim
        self.verdict: str | None = None
        self.seconds = 0.0
        self.offset = 0.0  # from the stream's time to the time of speaking


class Witness:
    def __init__(
        self, carrier: Carrier[Any], settings: ReaderSettings, spans: Spans, own: OwnVoice
    ) -> None:
        self.mark: Label | None = None  # of this carrier's mark, while it is present
        self.unbound: str | None = None  # why the latest payload can bind no words
        self.changed = False  # labels, since this was last cleared
        self.wanted_seconds = math.inf  # less audio than this cannot bring a lapse
        self._carrier, self._settings, self._spans, self._own = carrier, settings, spans, own
        self._bound: list[Bound] = []  # the latest read last
        self._placed: deque[tuple[Any, float]] = deque()
        self._said: tuple[str, Bound] | None = None  # the event that still holds
        self._said_until = self._lapsed_at = self._read_at = 0.0
        self._sounds: deque[float] = deque(maxlen=200)  # times of blocks, since `_said_until`
        self._heard_at: deque[tuple[float, float]] = deque(maxlen=400)  # stream and Unix time
        self._ahead = self._echo_heard = False

    @property
    def doubt(self) -> str | None:
        """Why marked speech is only identified."""
        if self._ahead:
            return "the mark is dated ahead of this machine's clock"
        return self.unbound or (self._bound[-1].binder.doubt if self._bound else None)

    @property
    def is_current(self) -> bool:
        """Whether the latest speech is expected to be verified in its turn."""
        return self._said is not None

    def step(
        self,
        evidence: Evidence,
        t: float,
        scored_to: float,
        events: list[Event],
        read: Finding | None,
    ) -> list[Event]:
        """Takes each block's evidence, the announcer's events, and any word that it settled."""
        said: list[Event] = []
        if self._settings.max_age and evidence.sound:
            self._heard_at.append((t, self._settings.clock()))
        if evidence.placed is not None:
            self._placed.append((evidence.placed, scored_to))
            while t - self._placed[0][1] > _KEPT_SECONDS:
                self._placed.popleft()
            keyring = self._settings.keyring
            self._bound = [b for b in self._bound if b.key in keyring.keys_of(b.payload.issuer)]
            for bound in self._bound:
                said += self._hear(bound, evidence.placed, scored_to, t)
        for event in events:
            said += self._note(event, read)
        if read:
            self._read_at = t
        self.wanted_seconds = math.inf
        if self._said:
            said += self._watch(evidence, t)
        return said

    def finish(self, t: float) -> list[Event]:
        return [e for bound in self._bound for e in self._apply(bound, bound.binder.finish(), t)]

    def _note(self, event: Event, read: Finding | None) -> Iterator[Event]:
        self.changed = True
        match event:
            case Presence():
                self.mark = self._spans.mark = Label("present")
                self._spans.relabel(event.start, math.inf, self.mark)
            case Lost():
                self._spans.relabel(event.end, math.inf, self._spans.unmarked, self.mark)
                self.mark = self._spans.mark = None
            case Payload() | Foreign() if self.mark:
                if self.mark.payload or self.mark.issuer is not None or not self.mark.verdict:
                    earlier, self.mark = self.mark, Label("present")
                    self._spans.mark = self.mark
                    self._spans.relabel(self._read_at, math.inf, self.mark, earlier)
                if self._own.matches(event):
                    self.mark.verdict, self._echo_heard = None, True
                elif isinstance(event, Foreign):
                    self.mark.issuer = event.issuer
                elif read:
                    self.mark.verdict, self.mark.payload = "identified", event
                    yield from self._bind(event, read)

    def _bind(self, payload: Payload, read: Finding) -> Iterator[Event]:
        assert read.key
        self.unbound = None
        for known in self._bound:
            if (known.key, known.payload.id) == (read.key, payload.id):
                self._bound.sort(key=lambda bound: bound is known)
                return
        binder = self._carrier.binder(read.code, read.key, payload.id, self._settings.clock)
        if isinstance(binder, str):
            self.unbound = binder
            return
        self._bound = [*self._bound[1 - _MOST_BINDERS :], bound := Bound(payload, read.key, binder)]
        for placed, t in self._placed:
            yield from self._hear(bound, placed, t, payload.t)

    def _hear(self, bound: Bound, placed: Any, placed_at: float, t: float) -> Iterator[Event]:
        claims = bound.binder.hear(placed, placed_at)
        for claim in claims:
            if claim.verdict == "other":
                self._leave_out_echo(bound, claim)
        return self._apply(bound, [claim for claim in claims if claim.verdict != "other"], t)

    def _apply(self, bound: Bound, claims: list[Claim], t: float) -> Iterator[Event]:
        for claim in claims:
            self.changed = True
            if claim.verdict == "unmarked":
                if self.mark and self.mark.payload and len(self._bound) == 1:
                    self._spans.relabel(claim.start, claim.end, self._spans.unmarked, self.mark)
                continue
            verdict, offset = self._aged(claim), claim.spoken_at - claim.start
            label, payload = bound.label, bound.payload
            goes_on = claim.resumes and abs(offset - bound.offset) < _NEW_SPAN_SECONDS
            spoken_at = None if verdict == "copied" else claim.spoken_at
            if not (label and bound.verdict == verdict and (goes_on or verdict == "copied")):
                label, bound.seconds = Label(verdict, payload, spoken_at=spoken_at), 0.0
            bound.verdict, bound.seconds = verdict, bound.seconds + claim.seconds
            if verdict == "replayed":  # a turn's first syllable may be dated like the last turn
                verdict = label.verdict = verdict if bound.seconds > _OLD_SECONDS else "identified"
            bound.label, bound.offset = label, offset
            self._spans.relabel(claim.start, claim.end, label)
            if verdict == "identified":
                continue
            if claim.end < self._lapsed_at:  # only the edge of speech that was reported before
                continue
            self._said_until = max(self._said_until, claim.end)
            if self._said != (verdict, bound):
                self._said = verdict, bound
                yield _EVENTS[verdict](
                    stream=payload.stream,
                    t=round(t, 3),
                    carrier=payload.carrier,
                    start=round(max(claim.start, 0.0), 2),
                    end=round(min(claim.end, t), 2),
                    issuer=payload.issuer,
                    id=payload.id,
                    key=payload.key,
                    name=payload.name,
                    spoken_at=None if spoken_at is None else iso_time(spoken_at),
                )

    def _leave_out_echo(self, bound: Bound, claim: Claim) -> None:
        """Reads place a change of payload only to a second or so. A binder does to the block."""
        mark, own = self.mark, self._own
        if not (mark and self._echo_heard) or own.is_quiet(claim.end, claim.end):
            return
        read, payload = mark.payload, bound.payload
        if not mark.verdict or (read and (read.issuer, read.id) == (payload.issuer, payload.id)):
            start = max(claim.start, own.started_at(claim.end))
            self._spans.relabel(start, claim.end, self._spans.echo, mark)
            self.changed = True

    def _aged(self, claim: Claim) -> Any:
        most = self._settings.max_age
        if claim.verdict != "verified" or most is None:
            return claim.verdict
        # As of when it was heard: the decision may have waited through a long hold.
        heard = (now for t, now in reversed(self._heard_at) if t <= claim.end)
        now = next(heard, self._heard_at[0][1] if self._heard_at else self._settings.clock())
        age = now - (claim.spoken_at + claim.end - claim.start)
        if -age > max(most, _LEAST_LEAD_SECONDS):
            self._ahead = True
            return "identified"
        return "replayed" if age > most + _DATING_SECONDS else "verified"

    def _watch(self, evidence: Evidence, t: float) -> Iterator[Event]:
        assert self._said
        verdict, bound = self._said
        if evidence.sound and self._own.is_quiet(t, t):
            self._sounds.append(t)
        while self._sounds and self._sounds[0] <= self._said_until:
            self._sounds.popleft()
        seconds = len(self._sounds) * self._carrier.block / self._carrier.sample_rate
        if verdict != "verified":
            return
        weighing = self.mark and bound.binder.is_weighing
        self.wanted_seconds = (self._weighing_seconds() if weighing else LAPSE_SECONDS) - seconds
        if self.wanted_seconds <= 0:
            self._said, self.changed, payload = None, True, bound.payload
            self._lapsed_at = self._sounds[-1]
            yield Lapsed(
                stream=payload.stream,
                t=round(t, 3),
                carrier=payload.carrier,
                end=round(self._said_until, 2),
                issuer=payload.issuer,
                id=payload.id,
            )

    def _weighing_seconds(self) -> float:
        """A weak line takes longer from one peak of its score to the next."""
        return max(LAPSE_SECONDS + 0.7, 4 * self._spans.telling_seconds)
