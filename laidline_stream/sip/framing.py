"""Cuts a TCP or TLS byte stream into SIP messages (RFC 3261, 18.3)."""

from laidline_stream.sip.message import (
    BLANK_LINE,
    MAX_MESSAGE_BYTES,
    START_LINE,
    SipError,
    SipMessage,
    parse_message,
)

_PING = b"\r\n\r\n"
_MOST_REREADS = 64
_LONGEST_START_LINE = 2200


class SipFramer:
    """A fault takes its message's place in what `feed` returns.

    After one that hides where the next message starts, `broken` is set: close the connection.
    A `lenient` framer, for onlookers, finds the next start line instead. It also takes a message
    with no Content-Length, and gives it again as its body grows.
    """

    def __init__(self, *, lenient: bool = False) -> None:
        self.broken = False
        self.pings = 0  # keep-alives so far; each is owed a CRLF (RFC 5626, 4.4.1)
        self._lenient = lenient
        self._buffer = bytearray()
        self._searched = 0  # for the blank line
        self._needed = 0
        self._rereads = 0

    def feed(self, data: bytes) -> list[SipMessage | SipError]:
        found: list[SipMessage | SipError] = []
        if not self.broken:
            self._buffer += data
        while self._buffer and len(self._buffer) >= self._needed:
            try:
                if not self._cut(found):
                    break
            except SipError as error:
                found.append(error)
                self.broken = not self._lenient
                self._drop(len(self._buffer) if self.broken else self._buffer.find(b"\n") + 1)
        return found

    def _drop(self, size: int) -> None:
        del self._buffer[:size]
        self._searched = self._needed = self._rereads = 0

    def _at_start_line(self) -> bool:
        buffer = self._buffer
        while buffer.startswith((b"\r", b"\n")) and (
            buffer == _PING or not _PING.startswith(buffer)
        ):
            self.pings += (ping := buffer.startswith(_PING))
            self._drop(len(_PING) if ping else 1)
        if START_LINE.match(buffer):
            return True
        if not self._lenient:
            if b"\n" in buffer.lstrip() or len(buffer) > _LONGEST_START_LINE:
                raise SipError("the first line is neither a SIP request nor a response")
            return False
        start = START_LINE.search(buffer)
        unfinished = max(buffer.rfind(b"\n") + 1, len(buffer) - _LONGEST_START_LINE)
        self._drop(start.start() if start else unfinished)
        return start is not None

    def _cut(self, found: list[SipMessage | SipError]) -> bool:
        """False when more bytes are needed."""
        buffer = self._buffer
        if not self._at_start_line():
            return False
        blank = BLANK_LINE.search(buffer, self._searched)
        if not blank:
            self._searched = max(len(buffer) - 3, 0)
            if len(buffer) > MAX_MESSAGE_BYTES:
                raise SipError(f"the headers are over {MAX_MESSAGE_BYTES} bytes", 513)
            return False
        head = parse_message(bytes(buffer[: blank.end()]), lenient=True)
        if (length := head.content_length) is None:
            if not self._lenient:
                raise SipError("a message on a stream needs a Content-Length", 400, head)
            return self._cut_unmeasured(blank.end(), found)
        if (end := blank.end() + length) > MAX_MESSAGE_BYTES:
            raise SipError(f"the message is over {MAX_MESSAGE_BYTES} bytes", 513, head)
        if len(buffer) < end:
            self._needed = end
            return False
        try:
            found.append(parse_message(bytes(buffer[:end]), lenient=self._lenient))
        except SipError as error:
            found.append(error)
        self._drop(end)
        return True

    def _cut_unmeasured(self, body: int, found: list[SipMessage | SipError]) -> bool:
        following = START_LINE.search(self._buffer, body)
        end = following.start() if following else self._buffer.rfind(b"\n") + 1
        found.append(parse_message(bytes(self._buffer[:end]), lenient=True))
        self._rereads += 1
        if done := following is not None or self._rereads == _MOST_REREADS:
            self._drop(end)
        return done
