"""The parts of an SDP description (RFC 8866) that say where media goes and how it is coded."""

import base64
import contextlib
import re
from dataclasses import dataclass, field

from laidline_codecs import CodecError
from laidline_codecs.rtp_payloads import PayloadFormat, parse_format
from laidline_stream.base.errors import LaidlineError

MAX_SDP_CHARS = 1 << 18

_MOST_KEYS = _MOST_CANDIDATES = 16  # of a section
_MEDIA = re.compile(r"m=\s*(\S+)\s+([0-9]{1,5})\b\S*\s*(\S*)(.*)")
_CONNECTION = re.compile(r"c=\s*IN\s+IP[46]\s+\[?([^\s/\]]+)", re.IGNORECASE)
_ATTRIBUTE = re.compile(r"a=(rtpmap|fmtp):\s*([0-9]{1,3})\s+(.*)", re.IGNORECASE)
_DIRECTION = re.compile(r"a=(sendrecv|sendonly|recvonly|inactive)$", re.IGNORECASE)
_LABEL = re.compile(r"a=label:\s*(\S+)", re.IGNORECASE)
_CANDIDATE = re.compile(r"a=candidate:(?:\S+ ){4}(\S+) ([0-9]{1,5})\b", re.IGNORECASE)
_CRYPTO = re.compile(r"a=crypto:\s*([0-9]{1,9})\s+(\w{1,64})\s+(\S+)(.*)", re.IGNORECASE | re.ASCII)
_INLINE = re.compile(
    r"inline:([A-Za-z0-9+/]+)=*(?:\|[0-9^]+)?(?:\|([0-9]{1,40}):([0-9]{1,3}))?", re.IGNORECASE
)


@dataclass(frozen=True, slots=True)
class Crypto:
    """One key of an `a=crypto` line (RFC 4568). It protects what the SDP's author sends."""

    tag: int
    suite: str
    key: bytes = field(repr=False)  # the master key, then its salt
    mki: bytes = b""  # names the key in each packet
    encrypted: bool = True
    authenticated: bool = True


@dataclass(frozen=True, slots=True)
class Media:
    """One `m=` section. Its payload types are those that its author receives."""

    kind: str  # "audio", "video", ...
    host: str | None
    port: int
    formats: dict[int, PayloadFormat]  # of audio, with an rtpmap
    protocol: str = "RTP/AVP"
    payload_types: tuple[int, ...] = ()  # as listed, the preferred first
    direction: str = "sendrecv"
    label: str | None = None
    crypto: tuple[Crypto, ...] = ()
    candidates: tuple[tuple[str, int], ...] = ()  # ICE's other addresses for it
    faults: dict[int, str] = field(default_factory=dict)  # the rtpmaps that could not be read


def parse_sdp(text: str) -> list[Media]:
    """Lines that are odd or do not matter here are skipped, so a whole SIP message will do."""
    if len(text) > MAX_SDP_CHARS:
        raise LaidlineError(f"the SDP is longer than the limit of {MAX_SDP_CHARS} characters")
    sections: list[list[str]] = [[]]
    for line in map(str.strip, text.removeprefix("\ufeff").splitlines()):
        if line.startswith("m="):
            sections.append([])
        sections[-1].append(line)
    host, direction = _first(_CONNECTION, sections[0]), _first(_DIRECTION, sections[0])
    return [
        _media(start, lines, host, direction or "sendrecv")
        for lines in sections[1:]
        if (start := _MEDIA.match(lines[0]))
    ]


def _first(pattern: re.Pattern[str], lines: list[str]) -> str | None:
    return next((match[1] for match in map(pattern.match, lines) if match), None)


def _media(start: re.Match[str], lines: list[str], host: str | None, direction: str) -> Media:
    kind = start[1].lower()
    values = {(m[1].lower(), int(m[2])): m[3] for m in map(_ATTRIBUTE.match, lines) if m}
    formats, faults = {}, {}
    for (attribute, number), rtpmap in values.items():
        if attribute == "rtpmap" and kind == "audio":
            try:
                formats[number] = parse_format(f"{rtpmap};{values.get(('fmtp', number), '')}")
            except CodecError:  # not quoted, as a mangled line may run on into a key
                faults[number] = f"the SDP's rtpmap for {number} is not like L16/16000"
    keys = [key for match in map(_CRYPTO.match, lines) if match for key in _keys(match)]
    candidates = [(m[1], int(m[2])) for m in map(_CANDIDATE.match, lines) if m]
    return Media(
        kind,
        _first(_CONNECTION, lines) or host,
        int(start[2]),
        formats,
        protocol=start[3].upper(),
        payload_types=tuple(int(n) for n in start[4].split() if n.isdecimal() and len(n) <= 3),
        direction=(_first(_DIRECTION, lines) or direction).lower(),
        label=_first(_LABEL, lines),
        crypto=tuple(keys[:_MOST_KEYS]),
        candidates=tuple(candidates[:_MOST_CANDIDATES]),
        faults=faults,
    )


def _keys(line: re.Match[str]) -> list[Crypto]:
    keys, options = [], line[4].upper().split()
    protections = "UNENCRYPTED_SRTP" not in options, "UNAUTHENTICATED_SRTP" not in options
    for inline in filter(None, map(_INLINE.fullmatch, line[3].split(";"))):
        with contextlib.suppress(ValueError, OverflowError):
            key = base64.b64decode(inline[1] + "=" * (-len(inline[1]) % 4))
            mki = int(inline[2]).to_bytes(int(inline[3])) if inline[2] else b""
            keys.append(Crypto(int(line[1]), line[2].upper(), key, mki, *protections))
    return keys
