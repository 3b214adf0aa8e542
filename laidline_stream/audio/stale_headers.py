"""A recorder that dies leaves more audio in its file than the header admits."""

import io
import struct
from collections.abc import Buffer, Iterator
from typing import NamedTuple

_MOST_CHUNKS = 1000
_SLACK_BYTES = 32  # of padding after the last chunk
_TAGS = (b"ID3", b"TAG", b"APETAGEX")  # taggers append these outside any chunk


class _Layout(NamedTuple):
    first: int  # where the chunks begin
    header: struct.Struct  # a chunk's name and size
    align: int
    audio: bytes
    counts_header: bool = False


class _Chunk(NamedTuple):
    name: bytes
    start: int  # of its contents
    end: int


_WAVE = _Layout(12, struct.Struct("<4sI"), 2, b"data")
_LAYOUTS = {
    b"RIFF": _WAVE,
    b"RF64": _WAVE,
    b"BW64": _WAVE,
    b"RIFX": _Layout(12, struct.Struct(">4sI"), 2, b"data"),
    b"FORM": _Layout(12, struct.Struct(">4sI"), 2, b"SSND"),
    b"caff": _Layout(8, struct.Struct(">4sQ"), 1, b"data"),
    b"riff": _Layout(40, struct.Struct("<4s12xQ"), 8, b"data", counts_header=True),
}
_RF64_SIZE_AT, _RF64_SIZE = 28, struct.Struct("<Q")  # in its `ds64` chunk (EBU Tech 3306)


class MendedFile(io.RawIOBase):
    """Reads as `file` does, but with the true length of the audio in its header."""

    def __init__(self, file: io.BufferedReader, name: str) -> None:
        self.name = name  # FFmpeg takes its suffix as a hint
        self._file = file
        self.size = file.seek(0, io.SEEK_END)
        self._at, self._mended = self._mend() or (0, b"")
        file.seek(0)

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        return self._file.seek(offset, whence)

    def readinto(self, buffer: Buffer) -> int:
        at, count = self._at - self._file.tell(), self._file.readinto(buffer)
        for index, byte in enumerate(self._mended, at):
            if 0 <= index < count:
                memoryview(buffer)[index] = byte
        return count

    def _bytes(self, at: int, count: int) -> bytes:
        self._file.seek(min(at, self.size))
        return self._file.read(count)

    def _chunks(self, layout: _Layout, at: int) -> Iterator[_Chunk]:
        header = layout.header
        for _ in range(_MOST_CHUNKS):
            if len(data := self._bytes(at, header.size)) < header.size:
                return
            name, size = header.unpack(data)
            start = at + header.size
            end = max(start, (at if layout.counts_header else start) + size)
            yield _Chunk(name, start, end)
            at = end + -end % layout.align

    def _only_tags_from(self, layout: _Layout, at: int) -> bool:
        for name, _, end in self._chunks(layout, at):
            plain = name.isascii() and name.decode().isprintable()
            if not plain or name in _LAYOUTS or end > self.size:
                break
            at = end
        return self.size - at <= _SLACK_BYTES or self._bytes(at, 8).startswith(_TAGS)

    def _mend(self) -> tuple[int, bytes] | None:
        if not (layout := _LAYOUTS.get(self._bytes(0, 4))):
            return None
        chunks = self._chunks(layout, layout.first)
        if not (audio := next((c for c in chunks if c.name == layout.audio), None)):
            return None
        size, end = self.size - audio.start, audio.end
        if large := self._bytes(layout.first, 4) == b"ds64":
            end = audio.start + int.from_bytes(self._bytes(_RF64_SIZE_AT, 8), "little")
        # Some writers leave out the padding after an odd number of bytes.
        if any(self._only_tags_from(layout, at) for at in {end, end + -end % layout.align}):
            return None
        if large:
            return _RF64_SIZE_AT, _RF64_SIZE.pack(size)
        size += layout.header.size * layout.counts_header
        width = struct.calcsize("<" + layout.header.format[-1])
        mended = layout.header.pack(b"", min(size, 256**width - 1))[-width:]
        return audio.start - width, mended
