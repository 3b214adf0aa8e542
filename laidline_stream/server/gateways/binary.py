"""Vonage, jambonz, FreeSWITCH and Asterisk: a text message about the call, then bare audio."""

from abc import abstractmethod
from typing import ClassVar

from laidline_stream.base.errors import LaidlineError
from laidline_stream.server.gateways.base import (
    Dialect,
    Fields,
    checked_channels,
    number_in,
    object_in,
    parse_object,
    text_in,
)
from laidline_stream.server.gateways.track import Track
from laidline_stream.server.line import Line
from laidline_stream.sources.wire import WireFormat

_CALL_IDS = ("call_id", "callId", "callSid", "call_uuid", "uuid")
_RATES = ("rate", "sampleRate", "sample_rate")
MOST_ABOUT_CHARS = 1 << 16  # it is kept for the whole call, and parsed JSON is far larger


class _Binary(Dialect):
    call_id_fields: ClassVar[tuple[str, ...]] = _CALL_IDS

    def __init__(self, line: Line, query: Fields) -> None:
        super().__init__(line, query)
        self.about: Fields = {}
        self.first_bytes = 0
        self.doubt: str | None = None  # set if the format had to be guessed
        self._track: Track | None = None

    @abstractmethod
    def wire(self) -> WireFormat: ...

    def parse(self, text: str) -> Fields:
        return parse_object(text) or {}

    def on_text(self, text: str) -> None:
        # Later ones are key presses and the like.
        if not self._track and len(text) <= MOST_ABOUT_CHARS:
            self.about = self.about or self.parse(text)
            self.line.call_id = self.line.call_id or text_in(self.about, *self.call_id_fields)

    def on_binary(self, data: bytes) -> None:
        (self._track or self._open(len(data))).write(data)

    def flush(self) -> None:
        if self._track:
            self._track.flush()

    def close(self, fault: str | None) -> None:
        if self._track or self.about or fault:
            track = self._track or self._open(0)
            if fault:
                track.undecodable(fault)
            track.close()

    def _open(self, first_bytes: int) -> Track:
        self.first_bytes = first_bytes
        self._track = Track(self.line, self.line.stream_name(), self.wire)
        if self.doubt and first_bytes:
            self._track.undecodable(self.doubt)
        return self._track


class Vonage(_Binary):
    def wire(self) -> WireFormat:
        content_type = text_in(self.about, "content-type")
        if not content_type:
            self.doubt = "no websocket:connected message gave a format; 16000 Hz is a guess"
        return WireFormat.named(content_type or "audio/l16;rate=16000")


class FreeSwitch(_Binary):
    """Its modules send no format of their own, so it comes from the URL or the metadata."""

    subprotocols: ClassVar[tuple[str, ...]] = ("audio.drachtio.org", "audio.jambonz.org")

    def wire(self) -> WireFormat:
        told = {**object_in(self.about, "metadata"), **self.about, **self.query}
        stereo = text_in(told, "mix", "mixType") == "stereo"
        channels = number_in(told, "channels") or 1 + stereo
        rate = number_in(self.query, *_RATES) or number_in(told, *_RATES)
        if rate is None:
            rate = 16000 if self.first_bytes == 640 * channels else 8000  # 20 ms messages
            self.doubt = (
                f"no sample rate was given, and {rate} Hz is a guess: add ?rate= to the URL"
            )
        return WireFormat("S16LE", rate, checked_channels(channels))


class Jambonz(FreeSwitch):
    call_id_fields = ("callSid", *_CALL_IDS)


class Asterisk(_Binary):
    """chan_websocket, whose control messages are JSON or `KEY:value` words."""

    subprotocols = ("media",)
    call_id_fields = ("channel_id", "channel", "connection_id")

    def parse(self, text: str) -> Fields:
        event, *words = text.split() or [""]
        message = parse_object(text) or {
            **{key: value for key, _, value in (word.partition(":") for word in words)},
            "event": event,
        }
        return message if message.get("event") == "MEDIA_START" else {}

    def wire(self) -> WireFormat:
        name = text_in(self.about, "format") or text_in(self.query, "format")
        if not name:
            raise LaidlineError("no MEDIA_START message gave the format")
        return WireFormat.named(name)
