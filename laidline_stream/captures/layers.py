"""From a captured frame down to its UDP or TCP payload."""

import struct
from collections import Counter
from collections.abc import Callable
from typing import Any

import dpkt
from dpkt.ethernet import Ethernet
from dpkt.ip import IP
from dpkt.ip6 import IP6
from dpkt.tcp import TCP
from dpkt.udp import UDP

from laidline_stream.captures.segment import Segment, remember
from laidline_stream.captures.tunnels import VXLAN_PORTS, inside_gre, inside_udp, raw_ip, typed

_MOST_TUNNELS = 4
_MOST_REASSEMBLIES = 256
_MOST_FRAGMENTS = 64
_WIREGUARD_DATA = b"\4\0\0\0"
_IPSEC_PORT = 4500
_TUNNEL_PORTS = frozenset((_IPSEC_PORT, *VXLAN_PORTS))  # whose packets may start as RTP does
_UNJOINED = "IP packets with a fragment missing"
_ENCRYPTED = "packets in an encrypted tunnel (IPsec or WireGuard)"
# dpkt lets a few plain errors out on frames that are cut short or nested without end.
_BAD_FRAME = (dpkt.Error, struct.error, LookupError, AttributeError, TypeError, RecursionError)


# By the numbers at tcpdump.org/linktypes.html
LINK_LAYERS: dict[int, Callable[[bytes], Any]] = {
    1: Ethernet,
    113: lambda frame: typed(frame[14:16], frame[16:]),  # SLL
    276: lambda frame: typed(frame[:2], frame[20:]),  # SLL2
    **dict.fromkeys((0, 108), lambda frame: raw_ip(frame[4:])),  # BSD loopback
    **dict.fromkeys((12, 14, 101, 228, 229), raw_ip),
}


# Type, then version and header length, fragment bits, protocol, addresses, ports and UDP length.
_PLAIN_UDP = {
    1: struct.Struct("!12x H B5xHxB2x4s4s HHH2x"),
    113: struct.Struct("!14x H B5xHxB2x4s4s HHH2x"),
    276: struct.Struct("!H18x B5xHxB2x4s4s HHH2x"),
}


def _plain_udp(link_type: int, frame: bytes) -> Segment | None:
    """A short cut for most media, whole and in bare IPv4: dpkt costs more than the scoring does."""
    layout = _PLAIN_UDP.get(link_type)
    if layout is None or len(frame) < layout.size:
        return None
    kind, version, fragment, protocol, src, dst, sport, dport, size = layout.unpack_from(frame)
    if (kind, version, fragment & 0x3FFF, protocol) != (0x0800, 0x45, 0, 17):
        return None
    payload = frame[layout.size : layout.size + size - 8]
    return Segment((src, sport, dst, dport), payload, True, len(payload) < size - 8)


class Dissector:
    """Keeps the IP fragments that it has yet to join: a long INVITE often comes in two."""

    def __init__(self, unread: Counter[str]) -> None:
        self._unread = unread
        self._fragments: dict[tuple[bytes, bytes, int], dict[int, tuple[bytes, bool]]] = {}
        self._joined: dict[tuple[bytes, bytes, int], set[tuple[bytes, bool]]] = {}

    def segment(self, link_type: int, frame: bytes) -> Segment | None:
        segment = _plain_udp(link_type, frame)
        if segment and segment.payload >= b"\x80" and segment.flow[3] not in _TUNNEL_PORTS:
            return segment
        if link_type not in LINK_LAYERS:
            self._unread["packets of a link type that is not supported"] += 1
            return None
        try:
            return self._innermost(segment or self._descend(LINK_LAYERS[link_type](frame), frame))
        except _BAD_FRAME:
            self._unread["frames that are malformed or cut short"] += 1
            return None

    def _innermost(self, segment: Segment | None) -> Segment | None:
        for _ in range(_MOST_TUNNELS + 1):
            if not (segment and segment.is_udp):
                return segment
            payload = segment.payload
            if len(payload) >= 64 and (
                payload.startswith(_WIREGUARD_DATA)
                or (segment.flow[1] == segment.flow[3] == _IPSEC_PORT and any(payload[:4]))
            ):
                self._unread[_ENCRYPTED] += 1
                return None
            if (inner := inside_udp(segment.flow[3], payload)) is None:
                return segment
            segment = self._descend(inner, payload)
        self._unread[f"packets in over {_MOST_TUNNELS} tunnels"] += 1
        return None

    def _descend(self, layer: Any, frame: bytes) -> Segment | None:
        while isinstance(layer, dpkt.Packet):
            if isinstance(layer, dpkt.gre.GRE):
                if (layer := inside_gre(layer)) is None:
                    self._unread["GRE packets of a kind that is not supported"] += 1
                continue
            ip, layer = layer, layer.data
            if not isinstance(ip, (IP, IP6)):
                continue
            layer = self._whole(ip, frame)
            if isinstance(layer, (UDP, TCP)):
                flow = (ip.src, layer.sport, ip.dst, layer.dport)
                if isinstance(layer, TCP):
                    syn = bool(layer.flags & dpkt.tcp.TH_SYN)
                    return Segment(flow, layer.data, False, False, layer.seq, syn)
                size = layer.ulen - 8
                return Segment(flow, layer.data[:size], True, len(layer.data) < size)
            if isinstance(layer, (dpkt.icmp.ICMP, dpkt.icmp6.ICMP6)):
                break  # an error quotes the packet that caused it
            if isinstance(layer, dpkt.esp.ESP) or getattr(ip, "p", None) == dpkt.ip.IP_PROTO_ESP:
                self._unread[_ENCRYPTED] += 1
                break
        return None

    def _whole(self, ip: Any, frame: bytes) -> Any:
        """What an IP packet carries; None if it is a fragment, and more are to come."""
        if isinstance(ip, IP):
            number, offset, more = ip.id, 8 * ip.offset, ip.mf
        elif header := ip.extension_hdrs.get(dpkt.ip.IP_PROTO_FRAGMENT):
            number, offset, more = header.id, 8 * header.frag_off, header.m_flag
        else:
            return ip.data
        if not (offset or more):
            return ip.data
        key, fragment = (ip.src, ip.dst, number), (_carried(ip, frame), bool(more))
        if fragment in self._joined.get(key, ()):  # a mirror shows it again
            return None
        parts = self._fragments.setdefault(key, {})
        self._unread[_UNJOINED] += not parts
        parts[offset] = fragment
        joined, more = b"", True
        while more and (part := parts.get(len(joined))) and part[0]:
            joined, more = joined + part[0], part[1]
        if not more or len(parts) > _MOST_FRAGMENTS:
            del self._fragments[key]
        elif len(self._fragments) > _MOST_REASSEMBLIES:
            del self._fragments[next(iter(self._fragments))]
        if more:
            return None
        self._unread[_UNJOINED] -= 1
        remember(self._joined, key, set(parts.values()), _MOST_REASSEMBLIES)
        return IP.get_proto(ip.p)(joined)


def _carried(ip: Any, frame: bytes) -> bytes:
    """From the frame where possible: dpkt would mend the lengths in a first fragment's headers."""
    at = frame.find(ip.pack_hdr()) if isinstance(ip, IP) else -1
    return frame[at + 4 * ip.hl : at + ip.len] if at >= 0 else bytes(ip.data)
