"""The issuer's side of a question: reading a stranger's audio under its own key."""

from collections.abc import Iterable, Iterator
from typing import Any

from laidline_stream.audio.pcm import PcmInput
from laidline_stream.base.errors import LaidlineError
from laidline_stream.base.events import Event, Payload
from laidline_stream.carriers.base import Carrier, Claim
from laidline_stream.payload.keys import Key, Keyring
from laidline_stream.reading.questions import RATE, Answer
from laidline_stream.reading.settings import ReaderSettings
from laidline_stream.reading.stream import Stream, advance
from laidline_stream.reading.timeline import Audio
from laidline_stream.reading.witness import Bound, Witness

EDGE_SECONDS = 0.2  # a finer edge would tell more of which chips fit

_MOST_UNVERIFIED_SECONDS = 1.0  # of speech, in a question that has not failed


class _Noting(Witness):
    id: int
    claims: list[Claim]

    def _apply(self, bound: Bound, claims: list[Claim], t: float) -> Iterator[Event]:
        if bound.payload.id == self.id:
            self.claims += claims
        return super()._apply(bound, claims, t)


def examine(carrier: Carrier[Any], key: Key, id: int, pcm: bytes) -> tuple[Answer, bool]:
    """The answer about this id alone, and whether all the speech was verified."""
    settings = ReaderSettings([carrier], Keyring([key]))
    stream = Stream(settings, "question", None, None, RATE)
    stream.lanes[0].witness = witness = _Noting(carrier, settings, stream.spans, stream.own)
    witness.id, witness.claims = id, []
    stream.queue.append(Audio(PcmInput().floats(pcm), RATE))
    advance([stream])
    events = stream.finish()
    if stream.failure:
        raise LaidlineError("the audio could not be read")
    if not any(isinstance(event, Payload) and event.id == id for event in events):
        return Answer(None), False
    claims = tuple(_coarse(_joined(witness.claims), len(pcm) / 2 / RATE))
    covered = stream.findings.coverage
    whole = covered.verified > 0 and covered.total - covered.verified <= _MOST_UNVERIFIED_SECONDS
    return Answer(id, claims, binds=not witness.unbound), whole


def _joined(claims: Iterable[Claim]) -> list[Claim]:
    """A binder makes a claim at each peak of its score, and those must not show."""
    joined: list[Claim] = []
    for claim in sorted(claims, key=lambda claim: claim.start):
        last = joined[-1] if joined else None
        if last and last.verdict == claim.verdict and claim.start < last.end + EDGE_SECONDS / 4:
            moved = claim.spoken_at - claim.start - (last.spoken_at - last.start)
            if claim.verdict != "verified" or (claim.resumes and abs(moved) < 1):
                joined[-1] = last._replace(end=max(last.end, claim.end))
                continue
        joined.append(claim)
    return joined


def _coarse(claims: Iterable[Claim], seconds: float) -> Iterator[Claim]:
    def edge(t: float) -> float:
        return min(max(round(round(t / EDGE_SECONDS) * EDGE_SECONDS, 1), 0.0), seconds)

    for claim in claims:
        if (start := edge(claim.start)) < (end := edge(claim.end)):
            spoken_at = round(claim.spoken_at + start - claim.start, 1)
            yield Claim(claim.verdict, start, end, spoken_at, claim.resumes)
