"""Raw audio, or a WAV stream, on standard input."""

import os
import struct
from typing import TYPE_CHECKING

from laidline_stream.base.errors import LaidlineError
from laidline_stream.sources.wire import WireDecoder, WireFormat, open_channels
from laidline_stream.system.waiting import Pipe

if TYPE_CHECKING:
    from laidline_stream.live.pipeline import Intake

ENCODINGS = ("s16le", "s16be", "ulaw", "alaw")

_READ_BYTES = 1 << 16
_MAX_HEADER_BYTES = 1 << 20
_CONTAINERS = (b"fLaC", b"OggS", b"ID3\x03", b"ID3\x04", b"FORM", b".snd", b"\x1aE\xdf\xa3")
_WAV_ENCODINGS = {(1, 16): "s16le", (6, 8): "alaw", (7, 8): "ulaw"}  # by format tag and bits
_WAV_EXTENSIBLE = 0xFFFE


class StdinSource:
    """A WAV header says its own format. Raw 16-bit audio needs `sample_rate`."""

    def __init__(
        self,
        sample_rate: int | None = None,
        channels: int = 1,
        encoding: str = "s16le",
        *,
        fd: int = 0,
    ) -> None:
        if encoding not in ENCODINGS:
            raise LaidlineError(f"the encoding is one of {', '.join(ENCODINGS)}, got {encoding!r}")
        known = sample_rate is not None or not encoding.startswith("s16")
        self._wire = WireFormat.named(encoding, sample_rate, channels) if known else None
        self._fd, self._pipe = fd, Pipe(fd)
        self._unread = b""

    async def run(self, pipeline: Intake) -> None:
        wire = await self._format()
        inlets = open_channels(pipeline.open, "stdin", wire.channels)
        decoder = WireDecoder(wire, inlets)
        try:
            decoder.write([self._unread])
            while data := await self._pipe.read(_READ_BYTES):
                decoder.write([data])
                await pipeline.room(inlets[0])
        finally:
            for inlet in inlets:
                inlet.close()

    async def head(self, size: int) -> bytes:
        """All read so far: `size` bytes or more, unless the input ends. `run` still gets them."""
        if os.isatty(self._fd):
            raise LaidlineError("standard input is a terminal: pipe audio or a capture into it")
        await self._peek(size)
        return self._unread

    async def _peek(self, size: int) -> bytes:
        while len(self._unread) < size and (data := await self._pipe.read(_READ_BYTES)):
            self._unread += data
        return self._unread[:size]

    async def _format(self) -> WireFormat:
        head = (await self.head(12))[:12]
        if not head:
            raise LaidlineError("standard input is empty")
        if head[:4] in (b"RIFF", b"RF64") and head[8:] == b"WAVE":
            return await self._wav_format()
        if head[:4] in _CONTAINERS or head[4:8] == b"ftyp":
            raise LaidlineError("standard input is neither raw audio nor WAV: use `detect`")
        if self._wire is None:
            raise LaidlineError("raw audio does not say its sample rate: give it, as --rate 16000")
        return self._wire

    async def _wav_format(self) -> WireFormat:
        """Sizes are wrong in a streamed header, so the audio runs from `data` to the end."""
        start, fmt = 12, b""
        while start < _MAX_HEADER_BYTES and len(head := (await self._peek(start + 8))[start:]) == 8:
            start, size = start + 8, int.from_bytes(head[4:], "little")
            if head[:4] == b"data" and len(fmt) >= 16:
                self._unread = self._unread[start:]
                tag, channels, rate, _, _, bits = struct.unpack_from("<HHIIHH", fmt)
                if tag == _WAV_EXTENSIBLE:
                    tag = int.from_bytes(fmt[24:26], "little")
                if (tag, bits) not in _WAV_ENCODINGS:
                    raise LaidlineError(
                        f"the WAV on standard input is {bits}-bit: send 16-bit PCM, or use `detect`"
                    )
                return WireFormat.named(_WAV_ENCODINGS[tag, bits], rate, channels)
            if head[:4] == b"fmt ":
                fmt = (await self._peek(start + min(size, 40)))[start:]
            start += size + size % 2
        raise LaidlineError("the WAV header on standard input is damaged or cut short")
