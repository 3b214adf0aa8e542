"""Asterisk's AudioSocket: TCP frames of a type byte, a 16-bit length and a payload."""

import asyncio
import struct
import time
import uuid
from contextlib import closing, suppress
from typing import Any

from laidline_stream.net.allow import AllowList
from laidline_stream.server.calls import Call
from laidline_stream.server.gateways.track import Track
from laidline_stream.server.hub import Hub
from laidline_stream.server.refusals import Refused
from laidline_stream.sources.wire import WireFormat

_HEADER = struct.Struct("!BH")
_HANG_UP, _UUID, _DTMF, _ERROR = 0x00, 0x01, 0x03, 0xFF
_RATES = (8000, 12000, 16000, 24000, 32000, 44100, 48000, 96000, 192000)
_AUDIO = {0x10 + n: WireFormat("S16LE", rate) for n, rate in enumerate(_RATES)}
_READ_BYTES = 1 << 12  # in one turn of the event loop; it may be 800 frames


class Frames:
    """Takes the byte stream cut anywhere."""

    def __init__(self, call: Call) -> None:
        self.call = call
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
            self.call.call_id = str(uuid.UUID(bytes=payload))
        elif kind in (_HANG_UP, _ERROR):
            self.stopped = True
        elif kind != _DTMF:
            self._strays += 1

    def _open(self, wire: WireFormat) -> Track:
        self._track = Track(self.call, self.call.stream_name(), lambda: wire)
        return self._track

    def flush(self) -> None:
        if self._track:
            self._track.flush()

    def close(self) -> None:
        if self._track or self.call.call_id or self._strays:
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
                    data = await reader.readexactly(_HEADER.size)  # until then it is no call
                with hub.connections.busy(writer.transport):
                    async with hub.call("audiosocket") as call:
                        call.accepted = True
                        await self._read(data, reader, Frames(call), writer.transport)
            finally:
                writer.write(_HEADER.pack(_HANG_UP, 0))

    async def _read(
        self, data: bytes, reader: asyncio.StreamReader, frames: Frames, transport: Any
    ) -> None:
        call = frames.call
        stop_ticks = call.on_tick(frames.flush)
        try:
            with call.guard():
                while data:
                    call.heard_at = time.monotonic()
                    frames.feed(data)
                    if frames.stopped:
                        break
                    if len(data) < _READ_BYTES:
                        self._hub.naps.nap(transport)
                    else:  # `read` never waits while a burst lasts
                        await asyncio.sleep(0)
                    try:
                        data = await reader.read(_READ_BYTES)
                    except OSError:  # a peer that vanishes has only hung up
                        break
        finally:
            stop_ticks()
            with call.guard():
                if not call.failure:
                    frames.close()
