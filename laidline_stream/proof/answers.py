"""An issuer's signed answer: written by the issuer, and checked by whoever asked."""

import hashlib
import math
import time
from collections.abc import Iterator
from contextlib import suppress
from datetime import datetime

from laidline_stream.base.events import iso_time
from laidline_stream.carriers.base import Claim
from laidline_stream.payload import MAX_ID, SEALED_BITS
from laidline_stream.proof.cards import Card, NotProven, opened
from laidline_stream.proof.documents import Fields
from laidline_stream.reading.questions import RATE, Answer

TYP = "laidline-answer+jwt"
MOST_SKEW_SECONDS = 300

_VERDICTS = ("copied", "verified", "unmarked")


def word_text(word: int) -> str:
    return f"{word:018x}"


def _about(word: int, pcm: bytes, nonce: str) -> Fields:
    return {
        "nonce": nonce,
        "sha256": hashlib.sha256(pcm).hexdigest(),
        "word": word_text(word),
        "issuer": word >> SEALED_BITS,
    }


def answer_claims(answer: Answer, word: int, pcm: bytes, nonce: str) -> Fields:
    found = {claim.verdict for claim in answer.claims}
    undecided = "present" if answer.id is None else "identified"
    return {
        "iat": int(time.time()),
        **_about(word, pcm, nonce),
        "id": answer.id,
        "verdict": next((verdict for verdict in _VERDICTS[:2] if verdict in found), undecided),
        "binds": answer.binds,
        "disowned": answer.disowned,
        "intervals": [
            {
                "verdict": claim.verdict,
                "start": claim.start,
                "end": claim.end,
                "spoken_at": iso_time(claim.spoken_at) if claim.verdict == "verified" else None,
                "resumes": claim.resumes,
            }
            for claim in answer.claims
        ],
    }


def checked_answer(token: bytes, card: Card, word: int, pcm: bytes, nonce: str) -> Answer:
    """Raises `NotProven` unless the card's holder signed it for this very question."""
    _, said = opened(token, TYP, [card])
    for name, asked in _about(word, pcm, nonce).items():
        if said.get(name) != asked:
            raise NotProven(f"it answers another question (its {name} differs)")
    if said["issuer"] not in card.issuers:
        raise NotProven("its issuer is not on the card")
    iat, now = said.get("iat"), time.time()
    if not (type(iat) is int and now - MOST_SKEW_SECONDS <= iat <= now + MOST_SKEW_SECONDS):
        raise NotProven(f"its clock and ours are over {MOST_SKEW_SECONDS} s apart")
    with suppress(KeyError, TypeError, ValueError, OverflowError):
        id, claims = said["id"], tuple(_claims(said["intervals"], len(pcm) / 2 / RATE))
        if (type(id) is int and 0 <= id <= MAX_ID) or (id is None and not claims):
            return Answer(id, claims, bool(said["binds"]), bool(said["disowned"]), card.name)
    raise NotProven("it is malformed")


def _claims(intervals: list[Fields], seconds: float) -> Iterator[Claim]:
    for each in intervals:
        verdict, start, end = each["verdict"], float(each["start"]), float(each["end"])
        if verdict not in _VERDICTS or not 0 <= start < end <= seconds + 1e-6:
            raise ValueError
        spoken_at = 0.0
        if verdict == "verified":
            spoken_at = datetime.fromisoformat(each["spoken_at"]).timestamp()
            iso_time(math.ceil(spoken_at + seconds))  # an event must be able to state it
        yield Claim(verdict, start, end, spoken_at, bool(each["resumes"]))
