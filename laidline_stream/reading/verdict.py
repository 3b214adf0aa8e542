"""What has been found in a stream, and the one set of rules from that to a verdict."""

from typing import NamedTuple

from laidline_stream.base.events import Foreign, Payload, Presence, Verdict

# Across streams, the first of these wins.
PRECEDENCE: tuple[Verdict, ...] = ("verified", "present", "unmarked", "undecodable", "insufficient")

LEAST_SPEECH_SECONDS = 1.5  # "unmarked" needs at least this much
MOST_DROPPED, MOST_LOST = 0.05, 0.5  # and no greater share of the audio missing than these
MOST_UNREAD_SECONDS = 1.0


class Findings(NamedTuple):
    """So far. Our own bot's echo is left out."""

    t: float = 0.0
    speech_seconds: float = 0.0
    score: float = 0.0  # of the strongest carrier, where 1 is its threshold
    silent_seconds: float = 0.0  # in which the sender chose to send nothing
    lost_seconds: float = 0.0
    dropped_seconds: float = 0.0
    presence: Presence | None = None
    payload: Payload | None = None
    foreign: Foreign | None = None
    echo_heard: bool = False  # our own payload came back
    maybe_echo: bool = False  # a mark was heard, and only our own bot speaking may explain it
    undecodable: str | None = None  # why some of the audio could not be decoded
    failure: str | None = None  # why reading had to end
    interrupted: str | None = None  # why some evidence is missing
    unread_seconds: float = 0.0  # still queued
    abandoned: bool = False  # the reader stopped, and the audio went on

    @property
    def carrier(self) -> str | None:
        return found.carrier if (found := self.payload or self.presence) else None


def judge(found: Findings) -> tuple[Verdict, str | None]:
    """The verdict, and its cause if it needs one."""
    if found.failure:
        return "undecodable", found.failure
    if found.presence:
        return "verified" if found.payload else "present", None
    if found.undecodable:
        return "undecodable", found.undecodable
    if doubt := _doubt(found):
        return "insufficient", doubt
    return "unmarked", None


def is_decided(found: Findings) -> bool:
    """Whether whoever waits for a verdict need wait no longer."""
    return bool(found.payload or found.foreign)


def _doubt(found: Findings) -> str | None:
    """Why finding no mark does not show that there is none."""
    sent = found.t - found.silent_seconds
    if found.abandoned:
        return "reading failed"
    if found.dropped_seconds > MOST_DROPPED * sent > 0:
        return found.interrupted or "audio was dropped because scoring fell behind"
    if found.lost_seconds > MOST_LOST * sent > 0:
        return "most of the audio was lost in the network"
    if found.maybe_echo:
        return "a mark was heard, but only while our own bot spoke"
    if found.unread_seconds > MOST_UNREAD_SECONDS:
        return "reading has fallen behind"
    if found.speech_seconds < LEAST_SPEECH_SECONDS:
        return found.interrupted or ("too little speech" if found.t else "no audio")
    return None
