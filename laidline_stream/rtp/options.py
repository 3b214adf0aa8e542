"""What the user has said about payload types."""

from collections.abc import Mapping

from laidline_codecs import CodecError
from laidline_codecs.rtp_payloads import STATIC_TYPES, PayloadFormat, check_format, parse_format
from laidline_stream.base.errors import LaidlineError
from laidline_stream.rtp.sdp import parse_sdp


class RtpOptions:
    """`sdp` is a description's text. `payload_types`, such as `{97: "opus"}`, overrides it."""

    def __init__(
        self, sdp: str | None = None, payload_types: Mapping[int, str] | None = None
    ) -> None:
        self._media = [m for m in parse_sdp(sdp or "") if m.kind == "audio"]
        if sdp is not None and not self._media:
            raise LaidlineError("the SDP describes no audio: it has no line starting `m=audio`")
        self.overrides = {n: _named(n, name) for n, name in (payload_types or {}).items()}

    def declared(self, port: int | None = None) -> dict[int, PayloadFormat]:
        """Where the SDP's sections disagree, the one on `port` wins, or else the first."""
        formats: dict[int, PayloadFormat] = {}
        for media in sorted(self._media, key=lambda media: media.port != port):
            formats = media.formats | formats
        return formats | self.overrides

    def formats(self, port: int | None = None) -> dict[int, PayloadFormat]:
        return {**STATIC_TYPES, **self.declared(port)}


def _named(number: int, name: str) -> PayloadFormat:
    if number not in range(128):
        raise LaidlineError(f"a payload type is a number from 0 to 127, got {number!r}")
    try:
        payload_format = parse_format(name)
        if payload_format.is_audio:
            check_format(payload_format)
    except CodecError as error:
        raise LaidlineError(f"payload type {number}: {error}") from None
    return payload_format
