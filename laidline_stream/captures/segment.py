"""What one end sent to another, once the layers around it are off."""

from typing import NamedTuple

Endpoint = tuple[bytes, int]  # address and port
PacketFlow = tuple[bytes, int, bytes, int]  # the source's, then the destination's


class Segment(NamedTuple):
    flow: PacketFlow
    payload: bytes
    is_udp: bool
    cut: bool  # the capture kept only the start of it
    sequence: int = 0  # TCP's
    syn: bool = False


def reverse(flow: PacketFlow) -> PacketFlow:
    return (*flow[2:], *flow[:2])


def remember[K, V](table: dict[K, V], key: K, value: V, most: int) -> None:
    """Past `most`, the entry that was set longest ago is forgotten."""
    table.pop(key, None)
    table[key] = value
    if len(table) > most:
        del table[next(iter(table))]
