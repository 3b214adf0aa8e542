"""The RTP and RTCP wire formats (RFC 3550, sections 5 and 6)."""

import struct
from typing import NamedTuple

HEADER = struct.Struct("!BBHII")  # flags, marker and payload type, sequence, timestamp, SSRC
PLAIN = 0x80  # version 2, with no padding, extension or CSRC
RTCP_TYPES = range(192, 224)  # as the second byte, where RTP and RTCP share a port (RFC 5761, 4)

_PADDING, _EXTENSION = 0x20, 0x10
_RTCP_BYE = 203
_STUN_COOKIE = bytes.fromhex("2112a442")
_DTLS_VERSION = b"\xfe"


class MalformedPacket(ValueError):
    """The sender's fault: count the packet, drop it and go on."""


class RtpPacket(NamedTuple):
    payload_type: int
    sequence: int
    timestamp: int
    ssrc: int
    payload: bytes
    marker: bool = False

    def to_bytes(self) -> bytes:
        second = self.marker << 7 | self.payload_type
        numbers = self.sequence & 0xFFFF, self.timestamp & 0xFFFFFFFF, self.ssrc
        return HEADER.pack(PLAIN, second, *numbers) + self.payload


def header_size(datagram: bytes) -> int:
    """With the CSRCs and the extension."""
    size = HEADER.size + 4 * (datagram[0] & 15)
    if datagram[0] & _EXTENSION:
        size += 4 + 4 * int.from_bytes(datagram[size + 2 : size + 4])
    return size


def without_padding_flag(datagram: bytes) -> bytes:
    """SRTP encrypts the count of padding bytes, and ends with its tag instead."""
    return bytes([datagram[0] & ~_PADDING]) + datagram[1:]


def payload_span(datagram: bytes) -> slice:
    """Where the payload lies, between the CSRCs and extension and the padding."""
    size = len(datagram)
    if size < HEADER.size:
        raise MalformedPacket(f"an RTP header needs {HEADER.size} bytes, got {size}")
    flags = datagram[0]
    if flags >> 6 != 2:
        raise MalformedPacket(f"RTP is version 2, got {flags >> 6}")
    start = header_size(datagram)
    padding = datagram[-1] if flags & _PADDING else 0
    if start + padding > size:
        raise MalformedPacket(f"header and padding need {start + padding} bytes, got {size}")
    return slice(start, size - padding)


def parse(datagram: bytes) -> RtpPacket:
    payload = datagram[payload_span(datagram)]
    _, second, sequence, timestamp, ssrc = HEADER.unpack_from(datagram)
    return RtpPacket(second & 127, sequence, timestamp, ssrc, payload, second > 127)


def is_rtcp(datagram: bytes) -> bool:
    return len(datagram) >= 8 and datagram[0] >> 6 == 2 and datagram[1] in RTCP_TYPES


def is_control(datagram: bytes) -> bool:
    """Whether this is one of the other things that share an RTP port (RFC 7983, RFC 6263)."""
    return (
        not datagram
        or is_rtcp(datagram)
        or (datagram[0] < 20 and datagram[4:8] in (_STUN_COOKIE, b"ZRTP"))
        or (20 <= datagram[0] < 64 and datagram[1:2] == _DTLS_VERSION)
    )


def rtcp_sender(datagram: bytes) -> int:
    return int.from_bytes(datagram[4:8])


def rtcp_leavers(datagram: bytes) -> list[int]:
    """The SSRCs that say BYE in a compound RTCP packet."""
    leavers: list[int] = []
    start = 0
    while is_rtcp(head := datagram[start : start + 8]):
        end = start + 4 + 4 * int.from_bytes(head[2:4])
        if head[1] == _RTCP_BYE and end <= len(datagram):
            count = min(head[0] & 31, (end - start - 4) // 4)
            leavers += struct.unpack_from(f"!{count}I", datagram, start + 4)
        start = end
    return leavers


def sequence_step(later: int, earlier: int) -> int:
    """The signed distance between two sequence numbers, across their wrap."""
    return (later - earlier + 0x8000 & 0xFFFF) - 0x8000


def timestamp_step(later: int, earlier: int) -> int:
    return (later - earlier + 0x80000000 & 0xFFFFFFFF) - 0x80000000
