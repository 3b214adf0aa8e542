"""The event state machine, shared by all carriers."""

import math
from typing import TypedDict

from laidline_stream.base.events import Event, Foreign, Lost, Payload, PlainBits, Presence
from laidline_stream.carriers.base import Evidence, Scanner
from laidline_stream.payload.decode import SoftWord, chance_level
from laidline_stream.payload.keys import Keyring
from laidline_stream.payload.verifier import Finding, Verifier


class _Origin(TypedDict):
    stream: str
    t: float
    carrier: str


class Announcer:
    """Turns one carrier's evidence about one stream into events."""

    def __init__(self, scanner: Scanner, keyring: Keyring, stream: str, carrier: str) -> None:
        self._scanner = scanner
        self._keyring = keyring
        self._verifier = Verifier(keyring)
        self._stream = stream
        self._carrier = carrier
        self._present = False
        self._supported_at = 0.0
        self._unsupported_speech = 0.0
        self._held: Finding | None = None  # the latest word settled
        self._announced: int | None = None  # the message last reported
        self._seen_once: list[int] = []  # foreign messages that await a second read
        self._plain_bits: str | None = None
        self._last_payload: Payload | None = None
        self.settled: Finding | None = None  # by the latest step, maybe once more
        self.wanted_seconds = math.inf  # less audio than this cannot lose the mark

    def step(self, evidence: Evidence, t: float) -> list[Event]:
        self.settled = None
        if not (self._present or evidence.present):
            return []
        origin = _Origin(stream=self._stream, t=round(t, 3), carrier=self._carrier)
        events: list[Event] = []
        if evidence.supported or not self._present:
            self._supported_at, self._unsupported_speech = t, 0.0
        else:
            self._unsupported_speech += evidence.speech
        if not self._present:
            self._present = True
            start = round(max(0.0, t - evidence.age), 1)
            events.append(Presence(score=round(evidence.score, 1), start=start, **origin))
        if evidence.plain_bits is not None and evidence.plain_bits != self._plain_bits:
            self._plain_bits = evidence.plain_bits
            events.append(PlainBits(bits=evidence.plain_bits, **origin))
        for read in evidence.reads:
            finding = self._settle(soft := SoftWord(read.soft, read.code), t)
            if not finding and self._repeats_held_word(soft):
                break
            if finding and (finding.id is not None or read.may_be_foreign):
                self._scanner.forget(read)
                self._held = self.settled = finding
                events += self._announce(finding, origin)
                break
        self.wanted_seconds = evidence.patience - self._unsupported_speech
        if self.wanted_seconds <= 0:
            self._present, self.wanted_seconds = False, math.inf
            self._held = self._announced = self._plain_bits = None
            self._scanner.forget(None)
            events.append(Lost(end=round(self._supported_at, 1), **origin))
        return events

    def _settle(self, soft: SoftWord, t: float) -> Finding | None:
        held = self._held
        if not (held and self._repeats_held_word(soft)):
            return self._verifier.judge(soft, t)
        if soft.evidence(held.word) < chance_level(issuers=1):
            return None
        return self._verifier.check(held.code, held.word, held.message)

    def _repeats_held_word(self, soft: SoftWord) -> bool:
        """Most reads only repeat the word already reported, and need no decoding."""
        held = self._held
        if not (held and held.message == self._announced and held.code is soft.code):
            return False
        return soft.evidence(held.word) >= min(chance_level(issuers=1), 0.5 * soft.ceiling)

    def _announce(self, finding: Finding, origin: _Origin) -> list[Event]:
        repeated = finding.message == self._announced
        if finding.key and finding.id is not None:
            last = self._last_payload
            self._announced = finding.message
            # A foreign word is reported again, as a payload, if its key arrives mid-call.
            if repeated and last and (last.issuer, last.id) == (finding.issuer, finding.id):
                return []
            self._last_payload = Payload(
                issuer=finding.issuer,
                id=finding.id,
                key=finding.key.fingerprint,
                name=finding.key.name,
                **origin,
            )
            return [self._last_payload]
        if repeated or self._keyring.keys_of(finding.issuer):
            return []
        if finding.message not in self._seen_once:
            self._seen_once = [*self._seen_once[-3:], finding.message]
            return []
        self._announced = finding.message
        return [Foreign(issuer=finding.issuer, **origin)]
