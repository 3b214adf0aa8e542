"""A lane for a reader with cards: where it lacks the key, the issuer's answers do the binding."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any, cast

from laidline_stream.audio.pcm import to_int16
from laidline_stream.base.arrays import Floats
from laidline_stream.base.events import Event, Foreign, Lost, Payload, Presence
from laidline_stream.carriers.base import Binder, Carrier, Evidence
from laidline_stream.payload import SEALED_BITS
from laidline_stream.payload.verifier import Finding
from laidline_stream.reading.announcer import Announcer
from laidline_stream.reading.echo import EchoFilter, OwnVoice
from laidline_stream.reading.inquiry import Inquiry
from laidline_stream.reading.lane import Lane, Trace
from laidline_stream.reading.questions import Answer, Issuers, Unanswered
from laidline_stream.reading.settings import ReaderSettings
from laidline_stream.reading.spans import Label, Spans
from laidline_stream.reading.tape import Tape
from laidline_stream.reading.witness import Bound, Witness

MOST_SENT_SECONDS = 600  # of one stream's audio, to all issuers together
MOST_WORDS = 64  # of one stream, since anyone can make up words that name a trusted issuer

_BUSY_ANSWERS = 4  # in a row, before whoever waits for a verdict is let go
_NOTHING = Evidence(0.0, 0.0)


@dataclass(slots=True, eq=False)
class _Case:
    inquiry: Inquiry
    foreign: Foreign
    labels: list[Label] = field(default_factory=list)  # of its speech, until an id is known
    bound: Bound | None = None
    said_foreign: bool = False


class _QuietAnnouncer(Announcer):
    """A trusted issuer's mark is `foreign` only once asking has failed."""

    trust: Issuers

    def step(self, evidence: Evidence, t: float) -> list[Event]:
        events = super().step(evidence, t)
        return [e for e in events if not (isinstance(e, Foreign) and self.trust.covers(e.issuer))]


class AskingWitness(Witness):
    def __init__(
        self,
        carrier: Carrier[Any],
        settings: ReaderSettings,
        spans: Spans,
        own: OwnVoice,
        stream: str,
        echo_filter: EchoFilter,
    ) -> None:
        super().__init__(carrier, settings, spans, own)
        self.tape = Tape()
        self._stream, self._filter = stream, echo_filter
        self._cases: dict[int, _Case] = {}  # by word
        self._case: _Case | None = None  # of the latest word read
        self._word: int | None = None
        self._holds = False  # that word was read since the mark was last lost
        self._other_until = 0.0  # when another word was last read
        self._sent_seconds = self._t = 0.0
        self._ended = False

    @property
    def doubt(self) -> str | None:
        return self._case.inquiry.doubt if self._case and not self._ahead else super().doubt

    @property
    def is_waiting(self) -> bool:
        return any(case.inquiry.is_waiting for case in self._cases.values())

    @property
    def is_behind(self) -> bool:
        return any(case.inquiry.is_behind for case in self._cases.values())

    def step(
        self,
        evidence: Evidence,
        t: float,
        scored_to: float,
        events: list[Event],
        read: Finding | None,
    ) -> list[Event]:
        self._t, read_before = t, self._read_at
        for event in events:
            if isinstance(event, Presence):
                self.tape.mark_starts(event.start)
        if evidence.supported:
            self.tape.mark_shows()
        opened = None
        if read and not (self._holds and read.message == self._word):
            if read.message != self._word:
                self._other_until = read_before
            self._word, self._holds = read.message, True
            self._case = opened = self._case_of(read, t)
        if opened:  # which gives its speech a label of its own
            place = sum(isinstance(event, Presence) for event in events)
            events = [*events[:place], opened.foreign, *events[place:]]
        said = super().step(evidence, t, scored_to, events, read)
        if opened and self.mark:
            opened.labels.append(self.mark)
        if any(isinstance(event, Lost) for event in events):
            self._holds = False
        if evidence.supported or opened:
            self._take_marked()
        if self._cases:
            self.wanted_seconds = 0.0  # a question may fall due with any block
        return said + self.poll()

    def finish(self, t: float) -> list[Event]:
        self._t, self._ended = t, True
        if self.mark:
            self.tape.stream_ends()
            self._take_marked()
        return super().finish(t) + self.poll()

    def poll(self) -> list[Event]:
        """Take the answers that have come, and ask what is due."""
        said: list[Event] = []
        for case in self._cases.values():
            last = self._ended or case is not self._case
            case.inquiry.ask_if_due(self._t, last)
            while answer := case.inquiry.answer():
                said += self._heed(case, answer)
                case.inquiry.ask_if_due(self._t, last)
        return said

    def _case_of(self, read: Finding, t: float) -> _Case | None:
        settings, issuer = self._settings, read.message >> SEALED_BITS
        assert settings.trust
        if settings.keyring.keys_of(issuer) or not settings.trust.covers(issuer):
            return None
        if read.message not in self._cases and len(self._cases) < MOST_WORDS:
            carrier = self._carrier.name
            foreign = Foreign(stream=self._stream, t=round(t, 3), carrier=carrier, issuer=issuer)
            if self._own.matches(foreign):
                return None
            inquiry = Inquiry(settings.trust, read.message, settings.waits_for_issuers)
            self._cases[read.message] = _Case(inquiry, foreign)
        return self._cases.get(read.message)

    def _take_marked(self) -> None:
        if not (self._case and self._holds) or (inquiry := self._case.inquiry).stopped:
            return
        blocks = self.tape.marked_after(max(inquiry.until, self._other_until))
        self._sent_seconds += len(blocks) * self._carrier.block / self._carrier.sample_rate
        if self._sent_seconds > MOST_SENT_SECONDS:
            inquiry.stop(f"only {MOST_SENT_SECONDS} s of a stream's audio are sent to issuers")
        inquiry.extend(blocks)

    def _heed(self, case: _Case, answer: Answer | Unanswered) -> Iterator[Event]:
        self.changed, t = True, round(self._t, 3)
        origin: dict[str, Any] = {"stream": self._stream, "t": t, "carrier": self._carrier.name}
        issuer = case.foreign.issuer
        if isinstance(answer, Unanswered) or answer.id is None:
            if isinstance(answer, Answer):
                hopeless = answer.disowned
            else:
                hopeless = not answer.busy or case.inquiry.failures >= _BUSY_ANSWERS
            if hopeless and not (case.bound or case.said_foreign):
                case.said_foreign = True
                yield from self._filter.step(_NOTHING, t, [Foreign(issuer=issuer, **origin)], None)
            return
        payload = Payload(issuer=issuer, id=answer.id, name=answer.name, **origin)
        case.bound = case.bound or Bound(payload, None, cast(Binder, case.inquiry))
        if case.labels:
            for label in case.labels:
                label.verdict, label.payload = "identified", payload
            case.labels.clear()
            yield from self._filter.step(_NOTHING, t, [payload], None)
        if case.said_foreign and self._filter.foreign and self._filter.foreign.issuer == issuer:
            self._filter.foreign = None  # or nobody would wait for the verdict
        self.unbound = None if answer.binds else case.inquiry.doubt
        for claim in answer.claims:
            if claim.verdict != "unmarked":
                yield from self._apply(case.bound, [claim], t)
            elif self.mark:
                self._spans.relabel(claim.start, claim.end, self._spans.unmarked, self.mark)


class AskingLane(Lane):
    witness: AskingWitness

    def __init__(
        self,
        carrier: Carrier[Any],
        settings: ReaderSettings,
        stream: str,
        own: OwnVoice,
        spans: Spans,
        trace: Trace | None,
    ) -> None:
        super().__init__(carrier, settings, stream, own, spans, trace)
        assert settings.trust
        announcer = _QuietAnnouncer(self.scanner, settings.keyring, stream, carrier.name)
        announcer.trust, self._announcer = settings.trust, announcer
        self.witness = AskingWitness(carrier, settings, spans, own, stream, self.filter)
        self._scoring = bytearray()  # s16le of the blocks that are yet to be announced

    def take(self, count: int) -> Floats:
        audio = super().take(count)
        self._scoring += to_int16(audio).astype("<i2", copy=False).tobytes()
        return audio

    def poll(self) -> None:
        self.events += self.witness.poll()

    def _announce(self, evidence: Evidence, t: float) -> None:
        size = 2 * self.carrier.block
        if pcm := bytes(self._scoring[:size]):  # none after the last block
            del self._scoring[:size]
            self.witness.tape.hear(pcm, evidence, self._scored_to)
        super()._announce(evidence, t)
