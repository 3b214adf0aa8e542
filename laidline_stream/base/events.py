"""What a reader reports: frozen facts, timed by the audio."""

from dataclasses import asdict, dataclass
from typing import Any, ClassVar, Literal

Verdict = Literal["verified", "present", "unmarked", "insufficient", "undecodable"]


@dataclass(frozen=True, slots=True, kw_only=True)
class Event:
    event: ClassVar[str]

    stream: str
    t: float  # seconds of the stream consumed at the decision, gaps and look-ahead included
    carrier: str | None  # None only on a summary that found no mark
    call_id: str | None = None

    def to_dict(self) -> dict[str, Any]:
        """The event as `--json` writes it. Fields that are not known are left out."""
        known = {k: v for k, v in asdict(self).items() if v is not None or k == "carrier"}
        return {"event": self.event, **known}


@dataclass(frozen=True, slots=True, kw_only=True)
class Presence(Event):
    """A mark is there. Needs no key, and says nothing of who made it."""

    event = "presence"

    score: float  # larger is stronger; not a probability
    start: float  # about where in the stream the marked speech began, in seconds


@dataclass(frozen=True, slots=True, kw_only=True)
class Payload(Event):
    """A payload whose tag verified under a key held."""

    event = "payload"

    issuer: int
    id: int


@dataclass(frozen=True, slots=True, kw_only=True)
class Foreign(Event):
    """A solid read from an issuer outside the keyring. Unauthenticated."""

    event = "foreign"

    issuer: int


@dataclass(frozen=True, slots=True, kw_only=True)
class PlainBits(Event):
    """The 16 bits of a plain AudioSeal mark, reported on request. Anyone can forge them."""

    event = "plain_bits"

    bits: str
    authenticated: bool = False


@dataclass(frozen=True, slots=True, kw_only=True)
class Lost(Event):
    """Speech goes on and the mark has stopped."""

    event = "lost"

    end: float  # about where in the stream the mark was last heard, in seconds


@dataclass(frozen=True, slots=True, kw_only=True)
class Summary(Event):
    """The last event of a stream."""

    event = "summary"

    verdict: Verdict
    carriers: tuple[str, ...]  # what the verdict covers
    unchecked: tuple[str, ...]  # carriers that it does not cover
    speech_seconds: float
    lost_seconds: float  # lost by the network
    dropped_seconds: float  # dropped by us, under overload
    cause: str | None = None  # why audio could not be judged
    issuer: int | None = None  # with `id`, the last payload verified
    id: int | None = None
    speed: float | None = None  # a file was read as played this many times faster, pitch and all
    tempo: float | None = None  # the same, with its pitch kept
