"""One SIP message: its start line, its headers and the parts of its body."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field

MAX_MESSAGE_BYTES = 1 << 18
MAX_HEADERS = 512
MAX_PARTS = 32
MAX_NESTING = 4

START_LINE = re.compile(
    rb"(?:SIP/2\.0 +([1-6][0-9]{2})\b[ \t]?([^\r\n]{0,512})"
    rb"|([A-Z][A-Z_-]{2,31}) +([!-~]{1,2048}) +SIP/2\.0[ \t]{0,8})\r?\n"
)
BLANK_LINE = re.compile(rb"(?:\A|\n)\r?\n")

_COMPACT = {  # RFC 3261, 7.3.3, and IANA's additions
    "b": "referred-by",
    "c": "content-type",
    "e": "content-encoding",
    "f": "from",
    "i": "call-id",
    "k": "supported",
    "l": "content-length",
    "m": "contact",
    "o": "event",
    "r": "refer-to",
    "s": "subject",
    "t": "to",
    "u": "allow-events",
    "v": "via",
    "x": "session-expires",
}
_FOLD = re.compile(r"\n[ \t]+")
_HEADER = re.compile(r"([\w.!%*+`'~-]+)[ \t]*:([^\0\r]*)", re.ASCII)
_QUOTED = r'"(?:[^"\\]|\\.?)*+"?|<[^>]*+>?'
_LIST_ITEM = re.compile(rf'(?:{_QUOTED}|[^,"<])++')
_PARAMETER = re.compile(rf'(?:{_QUOTED}|[^;"<])++')
_CALL_ID = re.compile(r"[!-~]{1,256}")
_CSEQ = re.compile(r"([0-9]{1,10})\s+(\S+)")
_LENGTH = re.compile(r"[0-9]{1,12}")

type Headers = tuple[tuple[str, str], ...]  # names are in full, and in lower case


class SipError(ValueError):
    """The sender's fault. Answer with `status`, if `message` holds enough to address an answer."""

    def __init__(self, cause: str, status: int = 400, message: SipMessage | None = None) -> None:
        super().__init__(cause)
        self.status = status
        self.message = message


@dataclass(frozen=True, slots=True, kw_only=True)
class Part:
    """Headers and a body. Neither is in its `repr`, as they may hold keys and passwords."""

    headers: Headers = field(repr=False)
    body: bytes = field(default=b"", repr=False)

    def header(self, name: str) -> str | None:
        """The first header of that name, which is given in full and in lower case."""
        return next((value for key, value in self.headers if key == name), None)

    def values(self, name: str) -> list[str]:
        """Every item of a header that is a list, such as `via` or `require`."""
        lines = (value for key, value in self.headers if key == name)
        return [item.strip() for line in lines for item in _LIST_ITEM.findall(line)]

    @property
    def content_type(self) -> str:
        return (self.header("content-type") or "").partition(";")[0].strip().lower()

    def parts(self) -> list[Part]:
        """The body, or each part of a multipart one (RFC 2046, 5.1). Raises `SipError`."""
        parts = []
        for part in self._leaves(MAX_NESTING):
            parts.append(part)
            if len(parts) > MAX_PARTS:
                raise SipError(f"the body has over {MAX_PARTS} parts")
        return parts

    def _leaves(self, depth: int) -> Iterator[Part]:
        if not self.content_type.startswith("multipart/"):
            if self.headers or self.body:
                yield self
            return
        boundary = parameter(self.header("content-type") or "", "boundary")
        if not boundary:
            raise SipError("a multipart body needs a boundary")
        if not depth:
            raise SipError(f"the body's parts are nested over {MAX_NESTING} deep")
        start, *pieces = (b"\n" + self.body).split(b"\n--" + boundary.encode())
        if not pieces:
            raise SipError(f"no boundary is in the multipart body's {len(start) - 1} bytes")
        for piece in pieces:
            if piece.startswith(b"--"):
                break
            head, body = _split(piece.partition(b"\n")[2].removesuffix(b"\r"))
            yield from Part(headers=_headers(head)[0], body=body)._leaves(depth - 1)


@dataclass(frozen=True, slots=True, kw_only=True)
class SipMessage(Part):
    """A request has `method` and `uri`, and a response `status` and `reason`."""

    method: str = ""
    uri: str = ""
    status: int = 0
    reason: str = ""

    @property
    def call_id(self) -> str | None:
        match = _CALL_ID.match(self.header("call-id") or "")
        return match[0] if match else None

    @property
    def cseq(self) -> tuple[int, str] | None:
        match = _CSEQ.fullmatch(self.header("cseq") or "")
        return (int(match[1]), match[2]) if match else None

    @property
    def content_length(self) -> int | None:
        """Raises `SipError` if it is no number, or is given two ways."""
        lengths = {value for key, value in self.headers if key == "content-length"}
        if len(lengths) > 1 or not all(map(_LENGTH.fullmatch, lengths)):
            raise SipError("Content-Length must be one number", 400, self)
        return int(lengths.pop()) if lengths else None


def parameter(value: str, name: str) -> str | None:
    """A header's `;name=`, such as a tag, without its quotes. One with no value gives ""."""
    for item in _PARAMETER.findall(value)[1:]:
        key, _, found = item.partition("=")
        if key.strip().lower() == name:
            return str(found.strip().strip('"'))
    return None


def starts_message(data: bytes) -> bool:
    return START_LINE.match(data.lstrip(b"\r\n ")) is not None


def parse_message(data: bytes, *, lenient: bool = False) -> SipMessage:
    """Read a datagram or a WebSocket message. Raises `SipError`.

    An onlooker cannot ask for a better one, so `lenient` skips bad headers and ignores the length.
    """
    data = data.lstrip(b"\r\n ")
    if not (start := START_LINE.match(data)):
        raise SipError("the first line is neither a SIP request nor a response")
    head, body = _split(data[start.end() : MAX_MESSAGE_BYTES])
    headers, fault = _headers(head)
    status, reason, method, uri = (g.decode(errors="replace") for g in start.groups(b""))

    def holding(body: bytes) -> SipMessage:
        return SipMessage(
            headers=headers,
            body=body,
            method=method,
            uri=uri,
            status=int(status or 0),
            reason=reason,
        )

    message = holding(body)
    if len(data) > MAX_MESSAGE_BYTES:
        raise SipError(f"the message is over {MAX_MESSAGE_BYTES} bytes", 513, message)
    if lenient:
        return message
    if fault:
        raise SipError(fault, 400, message)
    length = message.content_length
    if length is not None and length > len(body):
        raise SipError(f"Content-Length is {length}, but the body has {len(body)}", 400, message)
    return holding(body[:length])


def _split(data: bytes) -> tuple[bytes, bytes]:
    blank = BLANK_LINE.search(data)
    return (data[: blank.start()], data[blank.end() :]) if blank else (data, b"")


def _headers(head: bytes) -> tuple[Headers, str | None]:
    """Those that can be read, and what is wrong with the rest."""
    text = head.decode(errors="replace").replace("\r\n", "\n").rstrip()
    lines = _FOLD.sub(" ", text).split("\n") if text else []
    matches = filter(None, map(_HEADER.fullmatch, lines[:MAX_HEADERS]))
    headers = tuple((_COMPACT.get(name := m[1].lower(), name), m[2].strip()) for m in matches)
    if len(lines) > MAX_HEADERS:
        return headers, f"the message has over {MAX_HEADERS} headers"
    return headers, "a header line is malformed" if len(headers) < len(lines) else None
