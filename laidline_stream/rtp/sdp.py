"""The parts of an SDP description (RFC 8866) that say where media goes and how it is coded."""

import re
from dataclasses import dataclass

from laidline_codecs import CodecError
from laidline_codecs.rtp_payloads import PayloadFormat, parse_format
from laidline_stream.base.errors import LaidlineError

MAX_SDP_CHARS = 1 << 18

_MEDIA = re.compile(r"m=(\S+)\s+([0-9]{1,5})\b")
_CONNECTION = re.compile(r"c=IN\s+IP[46]\s+([^\s/]+)", re.IGNORECASE)
_ATTRIBUTE = re.compile(r"a=(rtpmap|fmtp):\s*([0-9]{1,3})\s+(.*)", re.IGNORECASE)


@dataclass(frozen=True, slots=True)
class Media:
    """One `m=` section."""

    kind: str  # "audio", "video", ...
    host: str | None
    port: int
    formats: dict[int, PayloadFormat]  # of audio, with an rtpmap


def parse_sdp(text: str) -> list[Media]:
    """Lines that do not matter here are skipped, so a whole SIP message will do."""
    if len(text) > MAX_SDP_CHARS:
        raise LaidlineError(f"the SDP is longer than the limit of {MAX_SDP_CHARS} characters")
    sections: list[list[str]] = [[]]
    for line in map(str.strip, text.removeprefix("\ufeff").splitlines()):
        if _MEDIA.match(line):
            sections.append([])
        sections[-1].append(line)
    session_host = _host(sections[0])
    return [_media(lines, session_host) for lines in sections[1:]]


def _host(lines: list[str]) -> str | None:
    return next((match[1] for match in map(_CONNECTION.match, lines) if match), None)


def _media(lines: list[str], session_host: str | None) -> Media:
    kind, port = _MEDIA.findall(lines[0])[0]
    values = {(m[1].lower(), int(m[2])): m[3] for m in map(_ATTRIBUTE.match, lines) if m}
    formats = {}
    for (attribute, number), rtpmap in values.items():
        if attribute == "rtpmap" and kind.lower() == "audio":
            try:
                formats[number] = parse_format(f"{rtpmap};{values.get(('fmtp', number), '')}")
            except CodecError as error:
                raise LaidlineError(f"the SDP's rtpmap for {number} is wrong: {error}") from None
    return Media(kind.lower(), _host(lines) or session_host, int(port), formats)
