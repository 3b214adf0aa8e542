"""What a capture's SIP says of its media: which call each address belongs to, and its formats."""

import contextlib
import ipaddress
import re
from collections.abc import Iterator
from dataclasses import dataclass, field

from laidline_codecs.rtp_payloads import PayloadFormat
from laidline_stream.base.errors import LaidlineError
from laidline_stream.captures.layers import PacketFlow, Segment
from laidline_stream.rtp.sdp import parse_sdp

Endpoint = tuple[bytes, int]

_START_LINE = rb"(?:SIP/2\.0 \d{3}|[A-Z]{3,12} \S{1,999} SIP/2\.0)"
_START = re.compile(rb"\s{0,4}" + _START_LINE)
_NEXT_MESSAGE = re.compile(rb"(?<=\n)(?=" + _START_LINE + rb")")
_CALL_ID = re.compile(r"^(?:Call-ID|i)[ \t]*:[ \t]*([!-~]{1,256})", re.IGNORECASE | re.MULTILINE)
_LARGEST_MESSAGE = 1 << 16
_MOST_SEGMENTS = 64  # of one message
_MOST_REMEMBERED = 20_000  # calls and endpoints; the oldest are forgotten
_MOST_CONNECTIONS = 256
_MOST_LEGS = 64


@dataclass(slots=True)
class MediaSection:
    """One party's `m=` section. Its payload types are those of the media sent to it."""

    is_audio: bool
    formats: dict[int, PayloadFormat] = field(default_factory=dict)


@dataclass(slots=True)
class Dialog:
    id: str
    legs: dict[Endpoint, MediaSection] = field(default_factory=dict)
    formats: dict[int, PayloadFormat] = field(default_factory=dict)  # of all its audio legs
    ended: bool = False


@dataclass(frozen=True, slots=True)
class Signal:
    """What one message changed."""

    call: Dialog
    displaced: list[Dialog]  # ended calls whose address it has taken over


def _remember[K, V](table: dict[K, V], key: K, value: V, most: int) -> None:
    table.pop(key, None)
    table[key] = value
    if len(table) > most:
        del table[next(iter(table))]


class SipCalls:
    def __init__(self) -> None:
        self._calls: dict[str, Dialog] = {}
        self._by_endpoint: dict[Endpoint, Dialog] = {}
        self._unfinished: dict[PacketFlow, list[bytes]] = {}

    def feed(self, segment: Segment) -> Iterator[Signal]:
        """Take any segment; those that are not SIP are ignored."""
        for message in [segment.payload] if segment.is_udp else self._tcp_messages(segment):
            if _START.match(message) and (signal := self._read(message)):
                yield signal

    def _tcp_messages(self, segment: Segment) -> list[bytes]:
        """A segment may hold several, and one may span segments: it is read again as it grows."""
        if not segment.payload:
            return []
        earlier = self._unfinished.pop(segment.flow, [])
        parts = [segment.payload] if _START.match(segment.payload) else [*earlier, segment.payload]
        *whole, last = _NEXT_MESSAGE.split(b"".join(parts))
        if whole:
            parts = [last]
        if _START.match(last) and len(last) < _LARGEST_MESSAGE and len(parts) < _MOST_SEGMENTS:
            _remember(self._unfinished, segment.flow, parts, _MOST_CONNECTIONS)
        return [*whole, last[: last.rfind(b"\n") + 1]]

    def _read(self, message: bytes) -> Signal | None:
        text = message.decode(errors="replace")
        call_id = _CALL_ID.search(text)
        if not call_id:
            return None
        call = self._calls.get(call_id[1]) or Dialog(call_id[1])
        call.ended |= text.lstrip().startswith("BYE ")
        displaced = self._learn(call, text)
        if not call.legs:
            return None
        _remember(self._calls, call.id, call, _MOST_REMEMBERED)
        return Signal(call, displaced)

    def find(self, flow: PacketFlow) -> tuple[Dialog, MediaSection] | None:
        """Behind NAT only one end matches its SDP. Where calls share an address, both must."""
        ends = (flow[2:], flow[:2])
        calls = [self._by_endpoint[end] for end in ends if end in self._by_endpoint]
        if not calls:
            return None
        call = max(calls, key=lambda call: (sum(end in call.legs for end in ends), not call.ended))
        leg = call.legs.get(ends[0]) or call.legs.get(ends[1])
        return (call, leg) if leg else None

    def _learn(self, call: Dialog, text: str) -> list[Dialog]:
        displaced = []
        with contextlib.suppress(LaidlineError):  # its streams are still read, without its help
            for media in parse_sdp(text):
                try:
                    endpoint = (ipaddress.ip_address(media.host or "").packed, media.port)
                except ValueError:
                    continue
                leg = call.legs.get(endpoint) or MediaSection(False)
                _remember(call.legs, endpoint, leg, _MOST_LEGS)
                if media.kind == "audio":
                    leg.is_audio = True
                    leg.formats.update(media.formats)
                    call.formats.update(media.formats)
                earlier = self._by_endpoint.get(endpoint, call)
                if earlier is not call and earlier.ended:
                    displaced.append(earlier)
                _remember(self._by_endpoint, endpoint, call, _MOST_REMEMBERED)
        return displaced
