"""The frames of a capture file, one at a time."""

import gzip
import io
import logging
import os
import struct
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import dpkt

from laidline_stream.base.errors import LaidlineError

Record = tuple[float, int, bytes]  # time, link type, frame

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


class _Metered(io.RawIOBase):
    """Counts what gzip takes, and gives it little at a time so that the count is close."""

    def __init__(self, file: io.BufferedReader) -> None:
        self.taken = 0
        self._file = file

    def read(self, size: int = -1) -> bytes:
        data = self._file.read(min(size, _ZIPPED_READ_BYTES))
        self.taken += len(data)
        return data


def is_capture(path: str | os.PathLike[str]) -> bool:
    """Goes by the content, not the name. A pipe is never one: looking would consume it."""
    if not Path(path).is_file():
        return False
    with Path(path).open("rb") as file:
        try:
            magic = _Bounded(file).start
        except _DAMAGE:
            return False
    return magic == _PCAPNG_MAGIC or magic in _PCAP_MAGICS


class _Bounded:
    """Reads are whole or at the end, and bounded: a damaged record may claim gigabytes."""

    def __init__(self, file: io.BufferedReader) -> None:
        self._zipped = _Metered(file) if file.peek(2)[:2] == _GZIP_MAGIC else None
        source = gzip.GzipFile(fileobj=self._zipped, mode="rb") if self._zipped else file
        self.start = source.peek(4)[:4]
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


def read_records(file: io.BufferedReader, name: str) -> Iterator[Record | None]:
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
        yield seconds + fraction * unit, link_type, file.read(size)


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
