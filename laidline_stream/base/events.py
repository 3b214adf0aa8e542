"""What a reader reports: frozen facts, timed by the audio."""

from dataclasses import asdict, dataclass, field
from datetime import UTC, datetime
from typing import Any, ClassVar, Literal

type Verdict = Literal[
    "copied",
    "replayed",
    "mixed",
    "verified",
    "identified",
    "present",
    "unmarked",
    "undecodable",
    "insufficient",
]


def iso_time(unix_seconds: float) -> str:
    """UTC, as every time that we report is written."""
    when = datetime.fromtimestamp(unix_seconds, UTC)
    return when.isoformat(timespec="milliseconds").replace("+00:00", "Z")


@dataclass(frozen=True, slots=True, kw_only=True)
class Event:
    event: ClassVar[str]

    stream: str
    t: float  # seconds of the stream consumed at the decision, gaps and look-ahead included
    carrier: str | None  # None only on a summary that found no mark
    call_id: str | None = None
    party: str | None = None  # who is speaking, where SIP says so
    at: str | None = field(default=None, compare=False)  # on a live stream, the wall-clock time

    def to_dict(self) -> dict[str, Any]:
        """The event as `--json` writes it. Fields that are not known are left out."""
        known = {k: v for k, v in asdict(self).items() if v is not None or k == "carrier"}
        if "spans" in known:
            known["spans"] = list(known["spans"])
        return {"event": self.event, **known}


@dataclass(frozen=True, slots=True, kw_only=True)
class Presence(Event):
    """A mark is there. Needs no key, and says nothing of who made it."""

    event = "presence"

    score: float  # larger is stronger; not a probability
    start: float  # about where in the stream the marked speech began, in seconds


@dataclass(frozen=True, slots=True, kw_only=True)
class Payload(Event):
    """A payload whose tag verified under a key held. It authenticates no speech."""

    event = "payload"

    issuer: int
    id: int
    key: str | None = None  # the fingerprint of the key that matched, and its name
    name: str | None = None


@dataclass(frozen=True, slots=True, kw_only=True)
class SpeechEvent(Event):
    """About the speech from `start` to `end`, in seconds of the stream, and the payload on it."""

    start: float
    end: float
    issuer: int
    id: int
    key: str | None = None
    name: str | None = None
    spoken_at: str | None = None  # when the bot said it, to within a few seconds


@dataclass(frozen=True, slots=True, kw_only=True)
class Verified(SpeechEvent):
    """This issuer's bot spoke these words. It holds until `Lapsed`, or another of these three."""

    event = "verified"


@dataclass(frozen=True, slots=True, kw_only=True)
class Copied(SpeechEvent):
    """The mark was made for other speech."""

    event = "copied"


@dataclass(frozen=True, slots=True, kw_only=True)
class Replayed(SpeechEvent):
    """The bot's own words, but older than `max_age`."""

    event = "replayed"


@dataclass(frozen=True, slots=True, kw_only=True)
class Lapsed(Event):
    """Verified speech has stopped, and other sound goes on."""

    event = "lapsed"

    end: float  # of the verified speech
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
class Span:
    """A stretch of speech, pauses included, with a verdict of its own."""

    start: float
    end: float
    verdict: Verdict
    issuer: int | None = None
    id: int | None = None
    spoken_at: str | None = None
    key: str | None = None
    name: str | None = None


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
    cause: str | None = None  # why the verdict is no firmer
    issuer: int | None = None  # with `id`, the last payload verified
    id: int | None = None
    verified_seconds: float = 0.0
    spans: tuple[Span, ...] = ()  # they cover all speech, but for our own bot's echo
    max_age: float | None = None  # if the speech's age was judged
    speed: float | None = None  # a file was read as played this many times faster, pitch and all
    tempo: float | None = None  # the same, with its pitch kept
