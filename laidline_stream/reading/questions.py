"""What a reader that lacks a key asks of the mark's issuer, and what it gets back."""

from concurrent.futures import Future
from typing import NamedTuple, Protocol, runtime_checkable

from laidline_stream.carriers.base import Claim

CARRIER, RATE = "ripple", 8000  # AudioSeal binds no words, and costs an issuer far more to read
MOST_SECONDS = 15  # of audio in one question


class Answer(NamedTuple):
    """Times are seconds into the question's audio."""

    id: int | None  # None unless the issuer read its own payload there
    claims: tuple[Claim, ...] = ()
    binds: bool = True  # False for a format that binds no words
    disowned: bool = False  # no key of the issuer sealed this word
    name: str | None = None  # on the issuer's card


class Unanswered(NamedTuple):
    cause: str
    busy: bool = False  # the issuer is there, and may answer the next question


@runtime_checkable
class Issuers(Protocol):
    """Those whom the user chose to trust."""

    def covers(self, issuer: int) -> bool: ...

    def ask(self, word: int, pcm: bytes) -> Future[Answer | Unanswered]:
        """About the 70-bit `word` read in this s16le audio. It returns at once, and ends soon."""
