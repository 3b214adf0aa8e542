"""Media on its way to or from a TURN server (RFC 8656)."""

from laidline_stream.captures.segment import Endpoint, PacketFlow, remember, reverse

COOKIE = bytes.fromhex("2112a442")

_CHANNEL_BIND, _SEND, _DATA = b"\0\x09", b"\0\x16", b"\0\x17"
_CHANNEL_NUMBER, _PEER_ADDRESS, _DATA_ATTRIBUTE = 0x0C, 0x12, 0x13
_MOST_REMEMBERED = 20_000


def _attributes(message: bytes) -> dict[int, bytes]:
    found, at = {}, 20
    while at + 4 <= len(message):
        size = int.from_bytes(message[at + 2 : at + 4])
        found[int.from_bytes(message[at : at + 2])] = message[at + 4 : at + 4 + size]
        at += 4 + size + -size % 4
    return found


def _unmasked(address: bytes, message: bytes) -> Endpoint:
    host = bytes(a ^ b for a, b in zip(address[4:], message[4:20], strict=False))
    return host, int.from_bytes(address[2:4]) ^ int.from_bytes(COOKIE[:2])


class TurnRelays:
    def __init__(self) -> None:
        # For each flow that carried relayed data: the same, with the peer in the server's place.
        self.end_to_end: dict[PacketFlow, PacketFlow] = {}
        self._channels: dict[tuple[PacketFlow, bytes], PacketFlow] = {}

    def unwrap(self, flow: PacketFlow, message: bytes, cut: bool) -> bytes | None:
        """The datagram that a message relays, if it is TURN's and has one."""
        if b"\x40" <= message < b"\x80":
            size = int.from_bytes(message[2:4])
            spare = len(message) - 4 - size
            if not (size and (0 <= spare < 4 or (cut and b"\x80" <= message[4:5] < b"\xc0"))):
                return None
            whole, data = self._channels.get((flow, message[:2]), flow), message[4 : 4 + size]
        elif message[4:8] == COOKIE and (kind := message[:2]) in (_CHANNEL_BIND, _SEND, _DATA):
            found = _attributes(message)
            peer = _unmasked(found.get(_PEER_ADDRESS, b""), message)
            whole = (*peer, *flow[2:]) if kind == _DATA else (*flow[:2], *peer)
            if kind == _CHANNEL_BIND:
                channel = found.get(_CHANNEL_NUMBER, b"")[:2]
                remember(self._channels, (flow, channel), whole, _MOST_REMEMBERED)
                remember(self._channels, (reverse(flow), channel), reverse(whole), _MOST_REMEMBERED)
                return None
            data = found.get(_DATA_ATTRIBUTE, b"")
        else:
            return None
        remember(self.end_to_end, flow, whole, _MOST_REMEMBERED)
        return data
