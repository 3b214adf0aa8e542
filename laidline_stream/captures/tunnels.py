"""Takes off the headers that mirrors and tunnels add, where dpkt has no decoder for them."""

from typing import Any

import dpkt
from dpkt.ethernet import Ethernet
from dpkt.ip import IP
from dpkt.ip6 import IP6

VXLAN_PORTS = (4789, 4790, 8472)  # on any other, only the standard's exact flags will do
_GENEVE_PORT, _GTP_PORT = 6081, 2152
_ERSPAN_2, _ERSPAN_3 = 0x88BE, 0x22EB
_ERSPAN_IP_FRAME = 2
_TZSP_STARTS = (b"\1\0\0\1", b"\1\1\0\1")  # version 1, received or sent, Ethernet
_TZSP_PADDING, _TZSP_END = 0, 1


def raw_ip(frame: bytes) -> Any:
    return IP(frame) if frame[0] >> 4 == 4 else IP6(frame)


def typed(ether_type: bytes, payload: bytes) -> Any:
    # As Ethernet, because dpkt looks for VLAN tags only there.
    return Ethernet(bytes(12) + ether_type + payload)


def inside_gre(gre: Any) -> Any:
    """None for a protocol that we do not know."""
    data = gre.data
    if isinstance(data, dpkt.Packet):
        return data
    if gre.p == _ERSPAN_2:  # type I has no sequence number, and no header
        return Ethernet(data[8:] if gre.flags & dpkt.gre.GRE_SP else data)
    if gre.p == _ERSPAN_3:
        frame = data[12 + 8 * (data[11] & 1) :]
        return raw_ip(frame) if data[10] >> 2 & 31 == _ERSPAN_IP_FRAME else Ethernet(frame)
    return None


def inside_udp(port: int, data: bytes) -> Any:
    """None if a datagram to `port` is no tunnel's."""
    if len(data) < 36:
        return None
    flags = data[0]
    if flags == 0x0C and port in VXLAN_PORTS and data[3] in (1, 2):  # VXLAN-GPE, carrying IP
        return raw_ip(data[8:])
    if (port in VXLAN_PORTS and flags & 0x78 == 8) or (data[:4] == b"\x08\0\0\0" and not data[7]):
        return Ethernet(data[8:])
    if data.startswith(_TZSP_STARTS):
        at = 4
        while data[at] != _TZSP_END:
            at += 1 if data[at] == _TZSP_PADDING else 2 + data[at + 1]
        return Ethernet(data[at + 1 :])
    if port == _GENEVE_PORT and flags < 0x40 and data[2:4] in (b"\x65\x58", b"\x08\0", b"\x86\xdd"):
        return typed(data[2:4], data[8 + 4 * flags :])
    if port == _GTP_PORT and flags >> 4 == 3 and data[1] == 0xFF:
        at = 12 if flags & 7 else 8
        while flags & 4 and data[at - 1] and data[at]:
            at += 4 * data[at]
        return raw_ip(data[at:])
    return None
