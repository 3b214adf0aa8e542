"""What a request asks for, and the status that it gets if it cannot have that."""

import re
from dataclasses import dataclass

from laidline_stream.base.errors import LaidlineError
from laidline_stream.rtp.sdp import parse_sdp
from laidline_stream.server.gateways.offer import Offer
from laidline_stream.sip import SipError, SipMessage, parameter
from laidline_stream.sip.metadata import METADATA_TYPES, Metadata
from laidline_stream.sip.writing import Lines

METHODS = ("INVITE", "ACK", "BYE", "CANCEL", "OPTIONS", "UPDATE", "INFO")
ABILITIES = (
    ("Allow", ", ".join(METHODS)),
    ("Supported", "siprec, timer"),
    ("Accept", ", ".join(("application/sdp", "multipart/mixed", *METADATA_TYPES))),
)
LEAST_SESSION_SECONDS = 90  # RFC 4028, 4

_EXTENSIONS = ("siprec", "timer", "100rel")  # the last is met by sending no 18x
_MEDIA_LINE = re.compile(r"^[ \t]*m=", re.MULTILINE)
_SECONDS = re.compile(r"([0-9]{1,9})\s*(?:;|$)")
_LONGEST_ID = 1024  # of the headers by which transactions are remembered


class Rejection(SipError):
    """One whose status calls for headers."""

    def __init__(self, cause: str, status: int, headers: Lines) -> None:
        super().__init__(cause, status)
        self.headers = headers


def check_basics(message: SipMessage) -> None:
    """What any transaction needs (RFC 3261, 8.1.1)."""
    if missing := [n for n in ("Via", "From", "To", "Call-ID") if not message.header(n.lower())]:
        raise SipError(f"the request has no {missing[0]}")
    if not message.cseq or message.cseq[1] != message.method:
        raise SipError("CSeq must be a number and the request's method")
    if message.call_id != message.header("call-id"):
        raise SipError("Call-ID must be one word of up to 256 characters")
    if any(len(value) > _LONGEST_ID for n in ("via", "from") for value in message.values(n)[:1]):
        raise SipError(f"From and the first Via may have {_LONGEST_ID} characters each")


def check_wishes(message: SipMessage) -> None:
    if message.method not in METHODS:
        raise Rejection("a recorder has no use for this method", 405, ABILITIES)
    if not message.uri.lower().startswith(("sip:", "sips:", "tel:")):
        raise SipError("the Request-URI must be sip:, sips: or tel:", 416)
    if unknown := [name for name in message.values("require") if name.lower() not in _EXTENSIONS]:
        raise Rejection("an extension is required", 420, [("Unsupported", ", ".join(unknown))])


def lists(message: SipMessage, header: str, item: str) -> bool:
    return item in map(str.lower, message.values(header))


@dataclass(frozen=True, slots=True)
class SessionTimer:
    seconds: int
    ours: bool  # to refresh

    @property
    def refresher(self) -> str:
        """In the words of a response of ours."""
        return "uas" if self.ours else "uac"

    @classmethod
    def of(cls, message: SipMessage) -> SessionTimer | None:
        """As a request asks, or as the response to one of ours has settled (RFC 4028, 9)."""
        if not (value := message.header("session-expires")):
            return None
        if not (match := _SECONDS.match(value)):
            raise SipError("Session-Expires must be a number of seconds")
        refresher, seconds = (parameter(value, "refresher") or "").lower(), int(match[1])
        if message.status:
            return cls(max(seconds, LEAST_SESSION_SECONDS), refresher != "uas")
        understood = lists(message, "supported", "timer") or lists(message, "require", "timer")
        if seconds < LEAST_SESSION_SECONDS and understood:
            raise Rejection("Session-Expires is short", 422, [("Min-SE", LEAST_SESSION_SECONDS)])
        return cls(max(seconds, LEAST_SESSION_SECONDS), refresher == "uas" or not understood)


@dataclass(frozen=True, slots=True)
class Body:
    offer: Offer | None
    metadata: Metadata | None  # with what was known before

    @classmethod
    def of(cls, message: SipMessage, known: Metadata | None, *, later: bool) -> Body:
        if (message.header("content-encoding") or "identity").lower() != "identity":
            raise Rejection("the body is compressed", 415, [("Accept-Encoding", "identity")])
        offer, metadata, understood = None, known, False
        parts = [part for part in message.parts() if part.body.strip()] if message.body else []
        for part in parts:
            if part.content_type == "application/sdp":
                offer = offer or _offer(part.body.decode(errors="replace"), later)
            elif part.content_type in METADATA_TYPES:
                metadata = (metadata or Metadata()).updated(part.body)
            else:
                continue
            understood = True
        if parts and not understood:
            raise Rejection("the body is neither SDP nor recording metadata", 415, ABILITIES)
        return cls(offer, metadata)


def _offer(sdp: str, later: bool) -> Offer:
    try:
        if not 0 < len(parse_sdp(sdp)) == len(_MEDIA_LINE.findall(sdp)):
            raise SipError("the SDP needs `m=` lines, each like m=audio 4000 RTP/AVP 0")
        return Offer(sdp, later=later)
    except LaidlineError as error:
        raise SipError(str(error), 488) from None
