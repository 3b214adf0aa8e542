"""Counts what a damaged file loses, even where FFmpeg skips it without a word."""

import av

_HARMLESS_PACKETS = 2  # a tag, or a last packet that was cut short
_HARMLESS_BYTES = 1 << 11
_HARMLESS_SECONDS = 0.25
# The most bytes that a format spends on a page or block, beyond its packets.
_FRAMING = {"ogg": 28, "matroska,webm": 16, "mp3": 0, "aac": 0}


class Losses:
    def __init__(self, format_name: str, only_stream: bool) -> None:
        self.bad_packets = 0
        self._packets = 0
        self._framing = _FRAMING.get(format_name) if only_stream else None
        self._gapless = format_name == "flac"  # so a leap in its timestamps is damage
        self._first: int | None = None
        self._position = self._used_bytes = self._skipped_bytes = self._unreached_bytes = 0
        self._due: float | None = None
        self._skipped_seconds = 0.0

    def decoded(self, packet: av.Packet[av.AudioStream], frames: list[av.AudioFrame]) -> None:
        self._packets += 1
        if packet.pos is not None and frames:
            if self._first is None:
                self._first = packet.pos
            if self._framing is not None:
                self._skipped_bytes = packet.pos - self._first - self._used_bytes
                self._used_bytes += packet.size
            if self._framing:
                lacing = packet.size // 255 + 1
                self._used_bytes += lacing + self._framing * (packet.pos != self._position)
            self._position = packet.pos
        for frame in frames if self._gapless else ():
            if frame.time is not None:
                self._skipped_seconds += 0 if self._due is None else max(0, frame.time - self._due)
                self._due = frame.time + frame.samples / frame.sample_rate

    def failed(self) -> None:
        self._packets += 1
        self.bad_packets += 1

    def stopped(self, unreached_bytes: int) -> None:
        """Reading cannot go on."""
        self.failed()
        self._unreached_bytes = unreached_bytes

    def describe(self) -> str | None:
        """None if next to nothing was lost."""
        if self.bad_packets > _HARMLESS_PACKETS:
            return f"{self.bad_packets} of the file's {self._packets} packets are damaged"
        if self._skipped_seconds > _HARMLESS_SECONDS:
            return f"the file is damaged: {self._skipped_seconds:.1f} s cannot be read"
        if (unread := max(0, self._skipped_bytes) + self._unreached_bytes) > _HARMLESS_BYTES:
            return f"the file is damaged: about {unread:,} bytes cannot be read"
        return None
