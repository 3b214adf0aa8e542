"""Puts TCP segments in order, and gives the messages of the connections that carry calls."""

import math
from collections import Counter
from collections.abc import Iterator

from laidline_stream.captures.framings import Framer, Message, after_hole, sniff
from laidline_stream.captures.segment import PacketFlow, Segment, remember
from laidline_stream.rtp.packet import timestamp_step
from laidline_stream.sip import SipFramer

_WAIT_SECONDS = 1.5  # for a segment to be sent again; after that, the capture has missed it
_MOST_FRAMED = 20_000  # directions of connections
_MOST_UNKNOWN = 512
_MOST_HELD = 256  # segments behind a hole
_MOST_HELD_BYTES = 1 << 17
_MOST_STARTS = 32
_FAR_BYTES = 1 << 24  # a longer jump is a new connection whose SYN was missed
_ASTRAY = "TCP segments that follow a hole and start no message"


class _Direction:
    """A capture may join a connection at any point, so any segment may be the first to read."""

    def __init__(self, origin: int) -> None:
        self.origin = origin  # the sequence number of offset 0
        self.framer: Framer | None = None
        self.known = False  # it has had a framer
        self.due = 0
        self.held: dict[int, bytes] = {}
        self.skipped = 0  # segments, since it was known
        self._first = 0  # of the bytes that this framer has read
        self._starts: list[int] = []  # where a message may begin
        self._earlier: _Direction | None = None  # for segments that come late, from before `_first`
        self._is_earlier = False

    def offset(self, sequence: int) -> int:
        return self.due + timestamp_step(sequence, self.origin + self.due)

    def feed(self, offset: int, data: bytes) -> Iterator[Message]:
        if self._earlier and offset < self._first:
            yield from self._earlier.feed(offset, data[: self._first - offset])
        if self.known and offset + len(data) <= self.due:
            return
        if len(data) > len(self.held.get(offset, b"")):
            self.held[offset] = data
        if not self.framer:
            self._find_start([*self._starts, offset])
        yield from self._read()
        while len(self.held) > _MOST_HELD or sum(map(len, self.held.values())) > _MOST_HELD_BYTES:
            if self.framer:
                yield from self.skip_hole()
            else:
                del self.held[next(iter(self.held))]

    def skip_hole(self) -> Iterator[Message]:
        if framer := after_hole(self.framer):
            self._start(framer, min(self.held))
        else:
            self.framer = None
            self._find_start(sorted(self.held))
        yield from self._read()

    def _start(self, framer: Framer, offset: int) -> None:
        self.framer, self.known, self._starts = framer, True, []
        self.due = self._first = offset
        if not self._is_earlier:  # the end of an earlier message may have come before its start
            self._earlier = _Direction(self.origin)
            self._earlier._is_earlier = True
            self._earlier.held = {at: data for at, data in self.held.items() if at < offset}

    def _find_start(self, offsets: list[int]) -> None:
        hopeful = []
        for offset in dict.fromkeys(offsets):
            run = self._run(offset)
            if run.startswith((b"GET ", b"HTTP/1.1 101")):  # WebSocket frames may follow at once
                head, blank, run = run.partition(b"\r\n\r\n")
                found = sniff(run) if blank else True
                start = offset + len(head + blank)
            else:
                found, start = bool(run) and sniff(run), offset
            if not isinstance(found, bool):
                if isinstance(found, SipFramer):  # a line's end may be the last message's
                    start += len(run) - len(run.lstrip())
                self._start(found, start)
                return
            if found:
                hopeful.append(offset)
        self.skipped += self.known and not hopeful
        if not self.known:
            self.due = offsets[-1]
        self._starts = hopeful[: _MOST_STARTS - 1] + hopeful[_MOST_STARTS - 1 :][-1:]

    def _run(self, offset: int) -> bytes:
        parts = []
        while part := self.held.get(offset):
            parts.append(part)
            offset += len(part)
        return b"".join(parts)

    def _read(self) -> Iterator[Message]:
        while self.framer and self.held and (offset := min(self.held)) <= self.due:
            data = self.held.pop(offset)
            new = data[self.due - offset :]
            self.due += len(new)
            if new:
                yield from self.framer.feed(new)
            if self.framer.broken:
                self.framer = None
                if self.held:
                    self._find_start(sorted(self.held))


class TcpStreams:
    def __init__(self, unread: Counter[str]) -> None:
        self._unread = unread
        # Apart, so that a busy mirror's other traffic pushes out no call.
        self._framed: dict[PacketFlow, _Direction] = {}
        self._unknown: dict[PacketFlow, _Direction] = {}
        self._holes: dict[PacketFlow, float] = {}  # since when
        self.next_expiry = math.inf

    def feed(self, segment: Segment, now: float) -> Iterator[tuple[PacketFlow, Message]]:
        flow, sequence = segment.flow, segment.sequence + segment.syn
        if not (segment.payload or segment.syn):
            return
        direction = self._framed.pop(flow, None) or self._unknown.pop(flow, None)
        if (
            direction is None
            or (segment.syn and direction.origin != sequence)
            or abs(direction.offset(sequence) - direction.due) > _FAR_BYTES
        ):
            direction = _Direction(sequence)
        due = direction.due
        if segment.payload:
            for message in direction.feed(direction.offset(sequence), segment.payload):
                yield flow, message
        if not direction.known:
            remember(self._unknown, flow, direction, _MOST_UNKNOWN)
            return
        remember(self._framed, flow, direction, _MOST_FRAMED)
        if direction.skipped:
            self._unread[_ASTRAY] += direction.skipped
            direction.skipped = 0
        if not (direction.framer and direction.held):
            self._holes.pop(flow, None)
        elif direction.due != due or flow not in self._holes:
            self._holes[flow] = now
            self.next_expiry = min(self.next_expiry, now + _WAIT_SECONDS)

    def expire(self, now: float) -> Iterator[tuple[PacketFlow, Message]]:
        """Read on past the holes that have been waited for long enough."""
        for flow in [flow for flow, since in self._holes.items() if now - since > _WAIT_SECONDS]:
            del self._holes[flow]
            direction = self._framed.get(flow)
            while direction and direction.framer and direction.held:
                for message in direction.skip_hole():
                    yield flow, message
        self.next_expiry = min(self._holes.values(), default=math.inf) + _WAIT_SECONDS
