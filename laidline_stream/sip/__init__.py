"""SIP messages (RFC 3261) to and from bytes. There is no socket, timer or dialog here."""

from laidline_stream.sip.framing import SipFramer
from laidline_stream.sip.message import (
    MAX_MESSAGE_BYTES,
    Part,
    SipError,
    SipMessage,
    parameter,
    parse_message,
    starts_message,
)

__all__ = [
    "MAX_MESSAGE_BYTES",
    "Part",
    "SipError",
    "SipFramer",
    "SipMessage",
    "parameter",
    "parse_message",
    "starts_message",
]
