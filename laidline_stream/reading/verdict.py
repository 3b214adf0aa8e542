"""What has been found in a stream, and the one set of rules from that to a verdict."""

from dataclasses import replace
from typing import NamedTuple, get_args

from laidline_stream.base.events import Foreign, Payload, Presence, Span, Verdict
from laidline_stream.reading.spans import Coverage

PRECEDENCE: tuple[Verdict, ...] = get_args(Verdict.__value__)  # across streams, the first wins

LEAST_VERIFIED, MOST_OTHER_SECONDS = 0.9, 3.0
# A weak line hides a mark for seconds, so "unmarked" needs this much speech, and more the nearer
# the presence score has come to its threshold.
LEAST_SPEECH_SECONDS = 5.0
_FAINT, _FAINT_A_SECOND = 0.64, 0.036  # unmarked speech peaks near 0.46, and seldom over 0.6
MOST_DROPPED, MOST_LOST = 0.05, 0.5  # shares of the audio
MOST_UNREAD_SECONDS = 1.0


class Findings(NamedTuple):
    """So far. Our own bot's echo is left out."""

    t: float = 0.0
    speech_seconds: float = 0.0
    score: float = 0.0  # of the strongest carrier, where 1 is its threshold
    peak: float = 0.0  # the highest so far, while no mark has shown
    silent_seconds: float = 0.0  # in which the sender chose to send nothing
    lost_seconds: float = 0.0
    dropped_seconds: float = 0.0
    presence: Presence | None = None
    payload: Payload | None = None
    foreign: Foreign | None = None
    coverage: Coverage = Coverage()  # kept up to date once there is a payload
    doubt: str | None = None  # why the marked speech is not all verified
    unbound: bool = False  # its mark can bind no words
    weighing: bool = False  # the latest speech has yet to be judged, and follows verified speech
    echo_heard: bool = False  # our own payload came back
    maybe_echo: bool = False  # a mark was heard, and only our own bot speaking may explain it
    undecodable: str | None = None  # why some of the audio could not be decoded
    failure: str | None = None  # why reading had to end
    interrupted: str | None = None  # why some evidence is missing
    unread_seconds: float = 0.0  # still queued
    abandoned: bool = False  # the reader stopped, and the audio went on
    asking: bool = False  # an issuer's answer is due
    behind: bool = False  # so far that more audio must wait for it

    @property
    def carrier(self) -> str | None:
        return found.carrier if (found := self.payload or self.presence) else None


def judge(found: Findings) -> tuple[Verdict, str | None]:
    """The verdict, and its cause if it needs one."""
    if found.coverage.copied:
        return "copied", None
    if found.coverage.replayed:
        return "replayed", None
    if found.failure:
        return "undecodable", found.failure
    if found.payload:
        if found.coverage.other > MOST_OTHER_SECONDS:
            return "mixed", None
        doubt = _unverified(found)
        return "identified" if doubt else "verified", doubt
    if found.presence:
        return "present", found.doubt
    if found.undecodable:
        return "undecodable", found.undecodable
    doubt = _missing(found) or _unconvincing(found)
    return "insufficient" if doubt else "unmarked", doubt


def is_decided(found: Findings) -> bool:
    """Whether whoever waits for a verdict need wait no longer."""
    if found.foreign or found.unbound or found.coverage.copied or found.coverage.replayed:
        return True
    return found.coverage.verified > 0 and judge(found)[0] != "identified"


def spans_of(found: Findings) -> tuple[Span, ...]:
    """With no mark in it, speech is no more `unmarked` than the whole stream is."""
    if found.presence:
        return found.coverage.spans
    return tuple(replace(span, verdict=judge(found)[0]) for span in found.coverage.spans)


def _unverified(found: Findings) -> str | None:
    covered = found.coverage
    tail = covered.unverified_tail
    waiting = min(tail, MOST_OTHER_SECONDS) if found.weighing else 0
    if (
        not covered.verified
        or covered.verified < LEAST_VERIFIED * (covered.total - waiting) - 1e-6
        or max(covered.longest_unverified, tail - waiting) > MOST_OTHER_SECONDS
    ):
        return found.doubt or "the mark could not be bound to all of the speech"
    # Audio that nobody heard may hold anyone's speech.
    if found.undecodable and found.silent_seconds + found.lost_seconds > MOST_OTHER_SECONDS:
        return found.undecodable
    if found.abandoned or found.dropped_seconds > MOST_OTHER_SECONDS:
        return _missing(found) or "some audio was dropped unheard"
    return None


def _missing(found: Findings) -> str | None:
    sent = found.t - found.silent_seconds
    if found.abandoned:
        return "reading failed"
    if found.dropped_seconds > MOST_DROPPED * sent > 0:
        return found.interrupted or "audio was dropped because scoring fell behind"
    if found.lost_seconds > MOST_LOST * sent > 0:
        return "most of the audio was lost in the network"
    return None


def _unconvincing(found: Findings) -> str | None:
    """Why finding no mark in what was heard does not show that there is none."""
    if found.maybe_echo:
        return "a mark was heard, but only while our own bot spoke"
    if found.unread_seconds > MOST_UNREAD_SECONDS:
        return "reading has fallen behind"
    if (spare := found.speech_seconds - LEAST_SPEECH_SECONDS) < -1e-6:
        return found.interrupted or ("too little speech" if found.t else "no audio")
    if found.peak > _FAINT + _FAINT_A_SECOND * spare:
        return "there may be a faint mark"
    return None
