"""The frames of a capture file, one at a time."""

import gzip
import io
import logging
import os
import struct
import sys
import zlib
from collections.abc import Iterator
from contextlib import AbstractContextManager, nullcontext
from pathlib import Path
from typing import IO, Any, cast

import dpkt

from laidline_stream.base.errors import LaidlineError

Record = tuple[float, int, bytes]  # time, link type, frame
type Capture = str | os.PathLike[str] | IO[bytes]  # "-" is standard input

_PCAP_MAGICS = {  # to a record's header, and the unit of its time's second field
    struct.pack(f"{order}I", magic): (struct.Struct(f"{order}3I{unused}x"), unit)
    for magic, unused, unit in (
        (0xA1B2C3D4, 4, 1e-6),
        (0xA1B23C4D, 4, 1e-9),
        (0xA1B2CD34, 12, 1e-6),  # "modified"
    )
    for order in "<>"
}
_PCAPNG_MAGIC = b"\n\r\r\n"
_GZIP_MAGIC = b"\x1f\x8b"
_LARGEST_RECORD = 16 << 20  # what Wireshark allows a block
# Deflate can reach 1000. Calls reach about 200, and only as digital silence in 48 kHz L16.
MOST_INFLATION = 400
_FREE_BYTES = 1 << 20  # that any file may inflate to
_ZIPPED_READ_BYTES = 4096
_HEAD_BYTES = 1 << 16
_DAMAGE = (
    dpkt.Error,
    struct.error,
    ValueError,
    LookupError,
    EOFError,
    zlib.error,
    gzip.BadGzipFile,
)

log = logging.getLogger(__name__)


class _Rest(io.RawIOBase):
    """A file whose `head` was already taken. It waits for no more than a pipe has, and counts."""

    def __init__(self, head: bytes, file: IO[bytes], most: int) -> None:
        self.taken = 0
        self._head = head
        self._read = getattr(file, "read1", file.read)
        self._most = most

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        size = min(len(buffer), self._most)
        data, self._head = self._head[:size] or self._read(size), self._head[size:]
        buffer[: len(data)] = data
        self.taken += len(data)
        return len(data)


def opened(capture: Capture) -> AbstractContextManager[IO[bytes]]:
    if capture == "-":
        return nullcontext(sys.stdin.buffer)
    return (
        Path(capture).open("rb") if isinstance(capture, str | os.PathLike) else nullcontext(capture)
    )


def starts_capture(head: bytes) -> bool:
    """Whether a file's first bytes are a capture's. A gzipped one needs a few hundred."""
    if head.startswith(_GZIP_MAGIC):
        try:
            head = zlib.decompressobj(zlib.MAX_WBITS | 16).decompress(head, 4)
        except zlib.error:
            return False
    return head[:4] == _PCAPNG_MAGIC or head[:4] in _PCAP_MAGICS


def is_capture(path: Capture) -> bool:
    """Goes by the content, not the name, and consumes nothing.

    So a pipe must be given open, or as "-": the same buffer is then there for `read_capture`.
    """
    if isinstance(path, str | os.PathLike) and path != "-" and not Path(path).is_file():
        return False
    with opened(path) as file:
        if not file.seekable():
            return isinstance(file, io.BufferedReader) and starts_capture(file.peek(_HEAD_BYTES))
        start, head = file.tell(), file.read(_HEAD_BYTES)
        file.seek(start)
        return starts_capture(head)


class _Bounded:
    """Reads are whole or at the end, and bounded: a damaged record may claim gigabytes."""

    def __init__(self, file: IO[bytes]) -> None:
        self.start = file.read(4)
        self._zipped = None
        if self.start.startswith(_GZIP_MAGIC):  # little at a time, so that the count is close
            self._zipped = _Rest(self.start, file, _ZIPPED_READ_BYTES)
            file = cast(IO[bytes], gzip.GzipFile(fileobj=self._zipped, mode="rb"))
            self.start = file.read(4)
        source = io.BufferedReader(_Rest(self.start, file, _HEAD_BYTES), _HEAD_BYTES)
        self._read = source.read
        self._inflated = -_FREE_BYTES

    def read(self, size: int) -> bytes:
        if not 0 <= size <= _LARGEST_RECORD:
            raise ValueError(f"a record claims {size} bytes")
        data = self._read(size)
        if self._zipped:
            self._inflated += len(data)
            if self._inflated > MOST_INFLATION * self._zipped.taken:
                raise LaidlineError(
                    f"it inflates to over {MOST_INFLATION} times its size, as no capture of calls "
                    "does; to read it anyway, gunzip it first"
                )
        if 0 < len(data) < size:
            raise EOFError
        return data


def read_records(file: IO[bytes], name: str) -> Iterator[Record | None]:
    """A file that ends inside a record, as when tcpdump is killed, is read as far as it goes.

    A block that holds no packet gives None, so that the caller can always stop.
    """
    count = 0
    try:
        source = _Bounded(file)
        for record in (_pcapng if source.start == _PCAPNG_MAGIC else _pcap)(source):
            count += record is not None
            yield record
    except LaidlineError as error:
        raise LaidlineError(f"{name}: {error}") from None
    except EOFError:
        if not count:
            raise LaidlineError(f"{name}: the capture ends before its first packet") from None
        log.warning("%s: cut short after %d packets", name, count)
    except _DAMAGE as error:
        raise LaidlineError(f"{name}: damaged after {count} packets: {error}") from None


def _pcap(file: _Bounded) -> Iterator[Record]:
    """dpkt's reader builds an object for each header, which is slow."""
    start = file.read(24)
    header, unit = _PCAP_MAGICS[start[:4]]
    # The upper bits describe the frame check sequence.
    link_type = struct.unpack_from(f"{header.format[0]}I", start, 20)[0] & 0xFFFF
    while head := file.read(header.size):
        seconds, fraction, size = header.unpack(head)
        if len(frame := file.read(size)) < size:
            raise EOFError
        yield seconds + fraction * unit, link_type, frame


def _pcapng(file: _Bounded) -> Iterator[Record | None]:
    """Walks the blocks itself, as dpkt's reader applies the first interface's link type to all."""
    ng = dpkt.pcapng
    interfaces: list[tuple[int, float]] = []
    order, time = "<", 0.0
    while head := file.read(12):
        if head.startswith(_PCAPNG_MAGIC):
            order, interfaces = "<" if head[8] == 0x4D else ">", []
        kind, size, first_field = struct.unpack(f"{order}3I", head)
        block = head + file.read(size - 12)
        if len(block) < size:
            raise EOFError
        if kind == ng.PCAPNG_BT_EPB:
            link_type, resolution = interfaces[first_field]
            high, low, captured = struct.unpack_from(f"{order}3I", block, 12)
            time = (high << 32 | low) * resolution
            yield time, link_type, block[28 : 28 + captured]
        elif kind == ng.PCAPNG_BT_SPB:  # it has no time of its own
            yield time, interfaces[0][0], block[12:-4][:first_field]
        else:
            if kind == ng.PCAPNG_BT_IDB:
                little = order == "<"
                parse = ng.InterfaceDescriptionBlockLE if little else ng.InterfaceDescriptionBlock
                interface = parse(block)
                interfaces.append((interface.linktype, _resolution(interface.opts)))
            yield None


def _resolution(options: list[Any]) -> float:
    code = dpkt.pcapng.PCAPNG_OPT_IF_TSRESOL
    exponent = next((option.data[0] for option in options if option.code == code), 6)
    return float(2.0 ** -(exponent & 127) if exponent & 128 else 10.0**-exponent)
