"""An SDP offer, and our answer as one who only listens (RFC 3264, 6)."""

import ipaddress
import re
from dataclasses import dataclass

from laidline_codecs import CodecError
from laidline_codecs.rtp_payloads import PayloadFormat, open_payload_codec
from laidline_stream.base.errors import LaidlineError
from laidline_stream.rtp import RtpOptions

MAX_AUDIO_SECTIONS = 8

_PLAIN_PROFILES = ("RTP/AVP", "RTP/AVPF")
_ANSWERS = {
    "a=sendrecv": "a=recvonly",
    "a=sendonly": "a=recvonly",
    "a=recvonly": "a=inactive",
    "a=inactive": "a=inactive",
}
_FORMAT_LINE = re.compile(r"a=(?:rtpmap|fmtp):\s*(\d+)", re.IGNORECASE)
_TIME_LINE = re.compile(r"t=\d+ \d+")


@dataclass(frozen=True, slots=True)
class _Section:
    lines: list[str]
    formats: list[str]  # those that we accept; with none, the section is refused
    refusal: str | None = None  # why, if it offers audio


class Offer:
    """Raises `LaidlineError` if none of its audio can be read."""

    def __init__(self, sdp: str) -> None:
        self._session, *sections = (
            [line.strip() for line in part.splitlines()]
            for part in re.split(r"^[ \t]*(?=m=)", sdp, flags=re.MULTILINE)
        )
        if not 0 < (count := sum(map(_is_audio, sections))) <= MAX_AUDIO_SECTIONS:
            raise LaidlineError(
                f"the SDP needs 1 to {MAX_AUDIO_SECTIONS} open `m=audio` lines, got {count}"
            )
        self._sections = [_weighed(s) if _is_audio(s) else _Section(s, []) for s in sections]
        self.accepted = [RtpOptions("\n".join(s.lines)) for s in self._sections if s.formats]
        if not self.accepted:
            refusal = next(s.refusal for s in self._sections if s.refusal)
            raise LaidlineError(f"the SDP offers no audio that can be read: {refusal}")

    def answer(self, host: str, ports: list[int]) -> str:
        """`ports` has one for each of `accepted`."""
        where = f"IN IP{ipaddress.ip_address(host).version} {host}"
        time = next(filter(_TIME_LINE.fullmatch, self._session), "t=0 0")
        lines = ["v=0", f"o=- {ports[0]} 1 {where}", "s=laidline-stream", f"c={where}", time]
        unused = iter(ports)
        for section in self._sections:
            kind, *rest = section.lines[0].split()
            if section.formats:
                lines.append(" ".join([kind, str(next(unused)), rest[1], *section.formats]))
            else:
                lines.append(" ".join([kind, "0", *rest[1:]]))
            lines += (line for line in section.lines if _is_echoed(line, section.formats))
            if section.formats:
                stated = (line.lower() for line in (*section.lines, *self._session))
                lines.append(_ANSWERS[next(filter(_ANSWERS.__contains__, stated), "a=sendrecv")])
        return "\r\n".join([*lines, ""])


def _is_audio(lines: list[str]) -> bool:
    words = lines[0].lower().split()
    return words[0] == "m=audio" and words[1:2] != ["0"]


def _is_echoed(line: str, formats: list[str]) -> bool:
    if about := _FORMAT_LINE.match(line):
        return about[1] in formats
    return line.startswith(("a=mid:", "a=label:"))


def _weighed(lines: list[str]) -> _Section:
    profile, *offered = lines[0].split()[2:] or ["no profile"]
    if profile.upper() not in _PLAIN_PROFILES:
        return _Section(lines, [], f"it asks for {profile:.40}, and only plain RTP/AVP is read")
    known = {str(n): form for n, form in RtpOptions("\n".join(lines)).formats().items()}
    formats = {number: known[number] for number in offered if number in known}
    faults = {n: _fault(form) for n, form in formats.items() if form.is_audio}
    if all(faults.values()):
        return _Section(lines, [], next(iter(faults.values()), "it names no audio codec"))
    return _Section(lines, [n for n in formats if not faults.get(n)])


def _fault(payload_format: PayloadFormat) -> str | None:
    try:
        open_payload_codec(payload_format)
    except CodecError as error:
        return str(error)
    return None
