"""The ways that calls cut a TCP stream into messages, and how to tell each from its first bytes."""

import re
import zlib
from collections.abc import Callable, Sequence
from functools import partial
from typing import Protocol

from laidline_stream.captures import hep
from laidline_stream.captures.turn import COOKIE
from laidline_stream.rtp.packet import is_control
from laidline_stream.sip import MAX_MESSAGE_BYTES, SipError, SipFramer, SipMessage, starts_message

type Message = bytes | SipMessage | SipError

_LARGEST_PACKET = 8192
_SNIFFED_BYTES = 24  # tell any framing from noise
_SIP = re.compile(rb"\s{0,8}(?:SIP/2\.0 |[A-Z]{3,12} (?i:sips?|tel|urn):)")
_CLOSE = 8  # WebSocket's first opcode for control


class Framer(Protocol):
    broken: bool  # it no longer knows where messages start

    def feed(self, data: bytes) -> Sequence[Message]: ...


# Each takes the first 8 bytes, and gives where the packet starts and ends, and the next starts.
type Measure = Callable[[bytes], tuple[int, int, int] | None]


def _is_media(head: bytes) -> bool:
    return head[0] >> 6 == 2 or head[0] < 2 or is_control(head)


def _counted(head: bytes) -> tuple[int, int, int] | None:
    """RFC 4571."""
    if not (size := int.from_bytes(head[:2])):
        return 2, 2, 2
    return (2, 2 + size, 2 + size) if 8 <= size <= _LARGEST_PACKET and _is_media(head[2:]) else None


def _interleaved(head: bytes) -> tuple[int, int, int] | None:
    """RTSP (RFC 7826, 14)."""
    end = 4 + int.from_bytes(head[2:4])
    return (4, end, end) if head[:1] == b"$" and head[4] >> 6 == 2 else None


def _turn(head: bytes) -> tuple[int, int, int] | None:
    size = int.from_bytes(head[2:4])
    if head[0] < 0x40 and head[4:8] == COOKIE:
        return 0, 20 + size, 20 + size
    is_data = head[0] >> 6 == 1 and size <= _LARGEST_PACKET and _is_media(head[4:])
    return (0, 4 + size, 4 + size + -size % 4) if is_data else None


def _hep(head: bytes) -> tuple[int, int, int] | None:
    size = int.from_bytes(head[4:6])
    return (0, size, size) if head.startswith(hep.MAGIC) and size > 6 else None


class _Measured:
    def __init__(self, measure: Measure) -> None:
        self.broken = False
        self._measure = measure
        self._rest = b""
        self._landmark: tuple[bytes, int] | None = None  # bytes that messages share, and where
        self._lost = False

    def resume(self) -> bool:
        """Bytes are missing: look for the next message, if there is a landmark to find it by."""
        self._rest, self._lost = b"", True
        return self._landmark is not None

    def _find(self, data: bytes) -> int:
        assert self._landmark
        mark, offset = self._landmark
        end = len(data) - 4  # so that a whole header is there to measure
        found = data.find(mark, offset, end)
        while found >= 0 and not self._measure(data[found - offset : found - offset + 8]):
            found = data.find(mark, found + 1, end)
        self._lost = found < 0
        return max(len(data) - _SNIFFED_BYTES, 0) if self._lost else found - offset

    def _note_landmark(self, message: bytes, start: int) -> None:
        rtp_at = start or 4  # after a TURN channel's header
        if message.startswith(hep.MAGIC):
            self._landmark = hep.MAGIC, 0
        elif message[4:8] == COOKIE:
            self._landmark = COOKIE, 4
        elif len(rtp := message[rtp_at:]) >= 12 and not is_control(rtp):
            self._landmark = rtp[8:12], rtp_at + 8  # its SSRC

    def feed(self, data: bytes) -> list[bytes]:
        data, packets = self._rest + data, []
        at = self._find(data) if self._lost else 0
        while len(head := data[at : at + 8]) == 8 and not (self.broken or self._lost):
            if not (measured := self._measure(head)):
                self.broken = True
            elif at + measured[2] > len(data):
                break
            else:
                packets.append(data[at + measured[0] : at + measured[1]])
                self._note_landmark(data[at : at + min(measured[1], 16)], measured[0])
                at += measured[2]
        self._rest = b"" if self.broken else data[at:]
        return packets


hep_framer = partial(_Measured, _hep)


class _WebSocket:
    """RFC 6455, with RFC 7692's compression. Each message is one of SIP's (RFC 7118)."""

    def __init__(self) -> None:
        self.broken = False
        self._buffer = bytearray()
        self._message = bytearray()
        self._deflated = False
        self._inflater = zlib.decompressobj(-zlib.MAX_WBITS)

    def feed(self, data: bytes) -> list[bytes]:
        self._buffer += data
        messages = []
        while not self.broken and (frame := self._frame()):
            flags, payload = frame
            if flags & 15 >= _CLOSE:
                continue
            if flags & 15:
                self._message, self._deflated = bytearray(), bool(flags & 0x40)
            self._message += payload
            if flags & 0x80:
                messages.append(self._whole())
        return messages

    def _frame(self) -> tuple[int, bytes] | None:
        buffer = self._buffer
        if len(buffer) < 2:
            return None
        flags, size = buffer[0], buffer[1] & 127
        mask_at = {126: 4, 127: 10}.get(size, 2)
        start = mask_at + 4 * (buffer[1] >> 7)
        size = int.from_bytes(buffer[2:mask_at]) if mask_at > 2 else size
        self.broken = flags & 0x37 > 2 or size + len(self._message) > MAX_MESSAGE_BYTES
        if self.broken or len(buffer) < start + size:
            return None
        mask = (buffer[mask_at:start] * (size // 4 + 1))[:size]
        payload = int.from_bytes(buffer[start : start + size]) ^ int.from_bytes(mask)
        del buffer[: start + size]
        return flags, payload.to_bytes(size)

    def _whole(self) -> bytes:
        message, self._message = bytes(self._message), bytearray()
        if not self._deflated:
            return message
        try:
            message = self._inflater.decompress(message + b"\0\0\xff\xff", MAX_MESSAGE_BYTES)
            self.broken = bool(self._inflater.unconsumed_tail)
        except zlib.error:
            self.broken = True
        if self._inflater.eof:
            self._inflater = zlib.decompressobj(-zlib.MAX_WBITS)
        return message


def _is_convincing(packet: bytes) -> bool:
    """RTP, bare or in a TURN channel, or what shares its port, or HEP."""
    if len(packet) < 12:
        return False
    rtp_at = 4 if packet[0] >> 6 == 1 else 0
    return packet.startswith(hep.MAGIC) or packet[rtp_at] >> 6 == 2 or is_control(packet)


def sniff(data: bytes) -> Framer | bool:
    """A framer for a stream that starts with `data`. Otherwise, whether more of it might tell."""
    if _SIP.match(data):
        return SipFramer(lenient=True)
    if len(data) < _SNIFFED_BYTES:
        return True
    hopeful = False
    for measure in (_hep, _turn, _interleaved, _counted):
        packets = (trial := _Measured(measure)).feed(data[: 1 << 16])
        if not trial.broken:
            if any(map(_is_convincing, packets)):
                return _Measured(measure)
            hopeful |= not packets
    if data[0] & 0x3F in (1, 2):
        messages = (socket := _WebSocket()).feed(data)
        if any(map(starts_message, messages)):
            return _WebSocket()
        hopeful |= not (socket.broken or any(message.strip() for message in messages))
    return hopeful


def after_hole(framer: Framer | None) -> Framer | None:
    """A framer that finds its own place in what follows missing bytes, if there is one."""
    if isinstance(framer, SipFramer):
        return SipFramer(lenient=True)
    return framer if isinstance(framer, _Measured) and framer.resume() else None
