"""Redundant audio (RFC 2198): a payload that also repeats earlier ones."""

from laidline_codecs.base import CodecError

_MOST_BLOCKS = 32


def red_blocks(payload: bytes) -> list[tuple[int, int, bytes]]:
    """Each block's payload type, age in ticks and bytes. The last is the packet's own audio."""
    headers: list[int] = []
    at = 0
    while at < len(payload) and payload[at] & 0x80 and len(headers) < _MOST_BLOCKS:
        headers.append(int.from_bytes(payload[at : at + 4]))
        at += 4
    start = at + 1
    if start + sum(header & 0x3FF for header in headers) > len(payload) or payload[at] & 0x80:
        raise CodecError(f"{len(payload)} bytes are not RED blocks")
    blocks = []
    for header in headers:
        end = start + (header & 0x3FF)
        blocks.append((header >> 24 & 127, header >> 10 & 0x3FFF, payload[start:end]))
        start = end
    return [*blocks, (payload[at], 0, payload[start:])]
