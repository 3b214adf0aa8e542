"""HEP 3, in which a SIP server or a capture agent forwards the packets that it sees."""

import struct
import zlib

from laidline_stream.captures.segment import Segment

MAGIC = b"HEP3"

_CHUNK = struct.Struct("!3H")  # vendor, type, length
_SOURCE_4, _DESTINATION_4, _SOURCE_6, _DESTINATION_6, _SOURCE_PORT, _DESTINATION_PORT = range(3, 9)
_PAYLOAD, _COMPRESSED_PAYLOAD = 15, 16
_LARGEST_PAYLOAD = 1 << 16


def unwrap(message: bytes) -> Segment:
    """The packet inside, as a datagram. Raises `ValueError`."""
    size = int.from_bytes(message[4:6])
    if not message.startswith(MAGIC) or size > len(message):
        raise ValueError("not a whole HEP 3 message")
    chunks, at = {}, 6
    while at + _CHUNK.size <= size:
        vendor, kind, length = _CHUNK.unpack_from(message, at)
        if not _CHUNK.size <= length <= size - at:
            raise ValueError(f"a HEP chunk claims {length} bytes")
        if not vendor:
            chunks[kind] = message[at + _CHUNK.size : at + length]
        at += length
    payload = chunks.get(_PAYLOAD, b"")
    if _COMPRESSED_PAYLOAD in chunks:
        try:
            inflater = zlib.decompressobj(zlib.MAX_WBITS | 32)  # zlib or gzip
            payload = inflater.decompress(chunks[_COMPRESSED_PAYLOAD], _LARGEST_PAYLOAD)
        except zlib.error:
            raise ValueError("a HEP payload does not inflate") from None
    source = chunks.get(_SOURCE_4) or chunks.get(_SOURCE_6) or bytes(4)
    destination = chunks.get(_DESTINATION_4) or chunks.get(_DESTINATION_6) or bytes(4)
    if not {len(source), len(destination)} <= {4, 16}:
        raise ValueError("a HEP address has neither 4 nor 16 bytes")
    ports = [int.from_bytes(chunks.get(n, b"")[:2]) for n in (_SOURCE_PORT, _DESTINATION_PORT)]
    return Segment((source, ports[0], destination, ports[1]), payload, True, False)
