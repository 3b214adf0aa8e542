"""Twilio, Telnyx and Plivo: JSON messages keyed by `event`, with the audio in base64."""

import binascii
import time
from typing import ClassVar

from laidline_stream.server.gateways.base import (
    Dialect,
    Fields,
    checked_channels,
    number_in,
    object_in,
    parse_object,
    text_in,
)
from laidline_stream.server.gateways.ordering import Numbering, OrderedTrack
from laidline_stream.server.gateways.track import Track
from laidline_stream.server.line import Line
from laidline_stream.sources.wire import EITHER_ORDER, WireFormat

_MOST_TRACKS = 4


class _Enveloped(Dialect):
    usual_encoding: ClassVar[str] = "PCMU"
    encoding_varies: ClassVar[bool] = True
    least_leap_seconds: ClassVar[float] = 0.015

    def __init__(self, line: Line, query: Fields) -> None:
        super().__init__(line, query)
        self._name: str | None = None
        self._encoding: str | None = None
        self._rate: int | None = None
        self._channels = 1
        self._tracks: dict[str, OrderedTrack] = {}
        self._numbering = Numbering()

    def on_text(self, text: str) -> None:
        message = parse_object(text) or {}
        match message.get("event"):
            case "media" if isinstance(media := message.get("media"), dict):
                self._on_media(media)
            case "start" if not self._tracks:
                self._on_start(message)
            case "stop":
                self.stopped = True
            case "media" | None:
                self.strays += 1

    def on_binary(self, data: bytes) -> None:
        self.strays += 1

    def flush(self) -> None:
        now = time.monotonic()
        for ordered in self._tracks.values():
            ordered.flush(now)

    def close(self, fault: str | None) -> None:
        if not self._tracks and (self._name or self.strays or fault):
            self._track("inbound")  # a call without audio still gets its verdict
        for ordered in self._tracks.values():
            if fault:
                ordered.track.undecodable(fault)
            ordered.track.malformed(self.strays)
            ordered.close()

    def _on_start(self, message: Fields) -> None:
        start = {**message, **object_in(message, "start")}
        call_id = text_in(start, "callSid", "callId", "call_control_id", "call_uuid")
        self.line.call_id = self.line.call_id or call_id
        self._name = self.line.stream_name(text_in(start, "streamSid", "streamId", "stream_id"))
        told = object_in(start, "mediaFormat", "media_format")
        self._encoding = text_in(told, "encoding")
        self._rate = number_in(told, "sampleRate", "sample_rate")
        self._channels = number_in(told, "channels") or 1

    def _on_media(self, media: Fields) -> None:
        label = media.get("track")
        ordered = self._tracks.get(label) if type(label) is str else None
        ordered = ordered or self._track(text_in(media, "track") or "inbound")
        if ordered is None:
            self.strays += 1
            return
        try:
            audio = binascii.a2b_base64(media["payload"], strict_mode=True)
        except KeyError, TypeError, ValueError:
            ordered.track.malformed()
            return
        chunk, timestamp = number_in(media, "chunk"), number_in(media, "timestamp")
        ordered.push(chunk, timestamp, audio, self.line.heard_at)

    def _track(self, label: str) -> OrderedTrack | None:
        if label not in self._tracks and len(self._tracks) < _MOST_TRACKS:
            self._name = self._name or self.line.stream_name()
            track = Track(self.line, f"{self._name}/{label}", self._wire)
            if self.encoding_varies and not self._encoding:
                track.undecodable(
                    f"no start message gave a format; {self.usual_encoding} is a guess"
                )
            self._tracks[label] = OrderedTrack(track, self._numbering, self.least_leap_seconds)
        return self._tracks.get(label)

    def _wire(self) -> WireFormat:
        return WireFormat.named(
            self._encoding or self.usual_encoding,
            self._rate,
            checked_channels(self._channels),
            linear=EITHER_ORDER,
        )


class Twilio(_Enveloped):
    encoding_varies = False


class Telnyx(_Enveloped):
    pass


class Plivo(_Enveloped):
    usual_encoding = "audio/x-l16;rate=8000"
    least_leap_seconds = 0.25  # its timestamps are wall-clock time, which jitters
