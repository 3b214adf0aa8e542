"""SIP messages as bytes."""

import re
from collections.abc import Iterable

from laidline_stream.sip.message import SipMessage, parameter

type Lines = Iterable[tuple[str, object]]

REASONS = {
    100: "Trying",
    200: "OK",
    400: "Bad Request",
    405: "Method Not Allowed",
    413: "Request Entity Too Large",
    415: "Unsupported Media Type",
    416: "Unsupported URI Scheme",
    420: "Bad Extension",
    422: "Session Interval Too Small",
    481: "Call/Transaction Does Not Exist",
    482: "Loop Detected",
    487: "Request Terminated",
    488: "Not Acceptable Here",
    491: "Request Pending",
    500: "Server Internal Error",
    503: "Service Unavailable",
    513: "Message Too Large",
}

_SOURCE = re.compile(r";\s*(?:rport|received)\b[^;]*", re.IGNORECASE)
_UNQUOTABLE = re.compile(r'[^ -~]|["\\]')


def write_message(start: str, headers: Lines, sdp: str = "") -> bytes:
    body = sdp.encode()
    lines = [start, *(f"{name}: {value}" for name, value in headers)]
    if body:
        lines.append("Content-Type: application/sdp")
    return "\r\n".join([*lines, f"Content-Length: {len(body)}", "", ""]).encode() + body


def write_response(
    request: SipMessage,
    source: tuple[str, int],
    status: int,
    tag: str,
    headers: Lines = (),
    sdp: str = "",
) -> bytes:
    """`request` must have a Via. `tag` is ours, for a request that does not name it yet."""
    top, *vias = request.values("via")
    port = "" if parameter(top, "rport") is None else f";rport={source[1]}"  # RFC 3581
    copied = [("Via", v) for v in (f"{_SOURCE.sub('', top)};received={source[0]}{port}", *vias)]
    for name in ("From", "To", "Call-ID", "CSeq"):
        if value := request.header(name.lower()):
            untagged = name == "To" and status > 100 and not parameter(value, "tag")
            copied.append((name, f"{value};tag={tag}" if untagged else value))
    return write_message(f"SIP/2.0 {status} {REASONS[status]}", [*copied, *headers], sdp)


def warning(cause: object) -> tuple[str, str]:
    """The header that tells whoever reads the trace why we refused."""
    return "Warning", f'399 laidline-stream "{_UNQUOTABLE.sub("?", str(cause)):.300}"'
