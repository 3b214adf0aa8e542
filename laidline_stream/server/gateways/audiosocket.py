"""Asterisk's AudioSocket: TCP frames of a type byte, a 16-bit length and a payload."""

import asyncio
import socket
import struct
import sys
import uuid
from contextlib import closing, suppress
from typing import cast

from laidline_stream.live.jobs import Site
from laidline_stream.live.postings import Posting
from laidline_stream.net.allow import AllowList
from laidline_stream.server.calls import Call
from laidline_stream.server.gateways.track import Track
from laidline_stream.server.hub import Hub
from laidline_stream.server.line import Line, lent
from laidline_stream.server.refusals import Refused
from laidline_stream.sources.wire import WireFormat

_HEADER = struct.Struct("!BH")
_HANG_UP, _UUID, _DTMF, _ERROR = 0x00, 0x01, 0x03, 0xFF
_RATES = (8000, 12000, 16000, 24000, 32000, 44100, 48000, 96000, 192000)
_AUDIO = {0x10 + n: WireFormat("S16LE", rate) for n, rate in enumerate(_RATES)}
_READ_BYTES = 1 << 16
_TURN_BYTES = 1 << 12  # in one turn of the event loop; it may be 800 frames


class Frames:
    """Takes the byte stream cut anywhere."""

    def __init__(self, line: Line) -> None:
        self.line = line
        self.stopped = False
        self._strays = 0
        self._unread = b""
        self._track: Track | None = None

    def feed(self, data: bytes) -> None:
        data, start = self._unread + data, 0
        while len(data) - start >= _HEADER.size and not self.stopped:
            kind, size = _HEADER.unpack_from(data, start)
            if (end := start + _HEADER.size + size) > len(data):
                break
            self._on_frame(kind, data[end - size : end])
            start = end
        self._unread = data[start:]

    def _on_frame(self, kind: int, payload: bytes) -> None:
        if wire := _AUDIO.get(kind):
            track = self._track or self._open(wire)
            if track.wire is not wire:
                track.reformat(wire)
            track.write(payload)
        elif kind == _UUID and len(payload) == 16 and not self._track:
            self.line.call_id = str(uuid.UUID(bytes=payload))
        elif kind in (_HANG_UP, _ERROR):
            self.stopped = True
        elif kind != _DTMF:
            self._strays += 1

    def _open(self, wire: WireFormat) -> Track:
        self._track = Track(self.line, self.line.stream_name(), lambda: wire)
        return self._track

    def flush(self) -> None:
        if self._track:
            self._track.flush()

    def close(self) -> None:
        if self._track or self.line.call_id or self._strays:
            track = self._track or self._open(_AUDIO[0x10])
            track.malformed(self._strays)
            track.close()


class AudioSocket:
    def __init__(self, hub: Hub, allow: AllowList) -> None:
        self._hub = hub
        self._allow = allow

    def protocol(self) -> asyncio.Protocol:
        return asyncio.StreamReaderProtocol(asyncio.StreamReader(), self._serve)

    async def _serve(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        hub = self._hub
        with closing(writer), suppress(Refused, OSError, EOFError):
            peer = writer.get_extra_info("peername")
            if not peer:  # it has gone already
                return
            if not self._allow.allows(peer[0]):
                raise hub.refusal("sender", f"AudioSocket from {peer[0]}: not in --allow")
            try:
                async with asyncio.timeout(hub.settings.idle_seconds):
                    data = await _first_bytes(reader)
                with hub.connections.busy(transport := cast(asyncio.Transport, writer.transport)):
                    async with hub.call("audiosocket") as call:
                        call.accepted = True
                        if hub.workers.count:
                            with lent(transport) as sock:
                                await Posting(_Job(call, data, sock), call, hub.workers).run()
                        else:
                            await _read(Line(call), call, data, reader, transport)
            finally:
                writer.write(_HEADER.pack(_HANG_UP, 0))


async def _first_bytes(reader: asyncio.StreamReader) -> bytes:
    """All that `reader` has, once that is a header. Until then it is no call."""
    data = b""
    while len(data) < _HEADER.size:
        if not (more := await reader.read(sys.maxsize)):
            raise EOFError
        data += more
    return data


class _Job:
    def __init__(self, call: Call, data: bytes, sock: socket.socket) -> None:
        self._line, self._data, self._socket = Line(call), data, sock

    def resume(self, call: Call) -> bool:
        self._line, self._data = Line(call), b""
        return True

    async def run(self, site: Site[Call]) -> None:
        with self._socket:
            reader, writer = await asyncio.open_connection(sock=self._socket)
            with closing(writer):
                transport = cast(asyncio.Transport, writer.transport)
                await _read(self._line, site, self._data, reader, transport)


async def _read(
    line: Line,
    site: Site[Call],
    data: bytes,
    reader: asyncio.StreamReader,
    transport: asyncio.Transport,
) -> None:
    frames = Frames(line)
    with line.at(site), line.reading(frames.flush, frames.close):
        while True:
            for start in range(0, len(data), _TURN_BYTES):
                if start:  # `read` never waits while a burst lasts
                    await asyncio.sleep(0)
                frames.feed(data[start : start + _TURN_BYTES])
            if frames.stopped:
                return
            try:
                data = await reader.read(_READ_BYTES)
            except OSError:  # a peer that vanishes has only hung up
                return
            if not data:
                return
            line.hear(transport if len(data) < _READ_BYTES else None)
