"""What the user has said about payload types and keys."""

from collections.abc import Iterable, Mapping
from dataclasses import replace

from laidline_codecs import CodecError
from laidline_codecs.rtp_payloads import STATIC_TYPES, PayloadFormat, check_format, parse_format
from laidline_stream.base.errors import LaidlineError
from laidline_stream.rtp.sdp import Media, parse_sdp
from laidline_stream.rtp.terms import Terms


class RtpOptions:
    """`sdp` is a description's text. `payload_types`, such as `{97: "opus"}`, overrides it."""

    def __init__(
        self, sdp: str | None = None, payload_types: Mapping[int, str] | None = None
    ) -> None:
        self.sections = [] if sdp is None else audio_sections(sdp)
        self.overrides = {n: _named(n, name) for n, name in (payload_types or {}).items()}
        self.srtp_only = False

    def declared(self, port: int | None = None) -> dict[int, PayloadFormat]:
        """Where the SDP's sections disagree, the one on `port` wins, or else the first."""
        formats: dict[int, PayloadFormat] = {}
        for media in sorted(self.sections, key=lambda media: media.port != port):
            formats = media.formats | formats
        return formats | self.overrides

    def formats(self, port: int | None = None) -> dict[int, PayloadFormat]:
        return {**STATIC_TYPES, **self.declared(port)}

    def terms(self, port: int | None = None, first: Iterable[Media] = ()) -> Terms:
        """For audio sent to `port`. `first` are sections that count for more than ours."""
        ours = sorted(self.sections, key=lambda media: media.port != port)
        return Terms.of([*first, *ours], self.overrides, self.srtp_only)

    def terms_after(self, earlier: RtpOptions) -> Terms:
        """A re-INVITE's. The earlier types serve late packets, as do the keys while SRTP lasts."""
        keyed = any(media.crypto for media in self.sections)
        late = [media if keyed else replace(media, crypto=()) for media in earlier.sections]
        return Terms.of(self.sections + late, self.overrides, self.srtp_only)


def audio_sections(sdp: str) -> list[Media]:
    """Raises unless there is one. An odd rtpmap matters only if it leaves nothing to read."""
    sections = [media for media in parse_sdp(sdp) if media.kind == "audio"]
    if not sections:
        raise LaidlineError("the SDP describes no audio: it has no line starting `m=audio`")
    readable = (m.formats or STATIC_TYPES.keys() & m.payload_types for m in sections)
    if sections[0].faults and not any(readable):
        raise LaidlineError(next(iter(sections[0].faults.values())))
    return sections


def _named(number: int, name: str) -> PayloadFormat:
    if number not in range(128):
        raise LaidlineError(f"a payload type is a number from 0 to 127, got {number!r}")
    try:
        payload_format = parse_format(name)
        if payload_format.is_audio and not payload_format.is_red:
            check_format(payload_format)
    except CodecError as error:
        raise LaidlineError(f"payload type {number}: {error}") from None
    return payload_format
