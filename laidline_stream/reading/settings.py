"""What all the streams of one reader have in common."""

import math
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from laidline_stream.base.errors import LaidlineError
from laidline_stream.carriers.base import Carrier
from laidline_stream.payload.keys import Keyring
from laidline_stream.reading.questions import Issuers

LIVE_MAX_AGE = 300.0  # the default on live network calls


@dataclass(frozen=True, slots=True)
class ReaderSettings:
    carriers: Sequence[Carrier[Any]]
    keyring: Keyring
    max_age: float | None = None  # seconds; speech that is older is `replayed`
    clock: Callable[[], float] = time.time
    trust: Issuers | None = None  # who is asked about marks whose key is not held
    waits_for_issuers: bool = True  # or else each answer is taken in a later round

    def __post_init__(self) -> None:
        checked_max_age(self.max_age)
        checked_trust(self.trust)


def checked_trust(trust: Issuers | None) -> Issuers | None:
    if not (trust is None or isinstance(trust, Issuers)):
        raise TypeError(f"trust takes Trust(CARD, ...), got a {type(trust).__name__}")
    return trust


def checked_max_age(seconds: float | None) -> float | None:
    if seconds is not None and not (isinstance(seconds, int | float) and 0 < seconds < math.inf):
        raise LaidlineError(f"max_age is a number of seconds over 0, or None; got {seconds!r}")
    return seconds
