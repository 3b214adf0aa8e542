"""An SDP offer, and our answer as one who only listens (RFC 3264, 6)."""

import base64
import hashlib
import ipaddress
import re
import secrets
from dataclasses import dataclass, replace

from laidline_codecs import CodecError
from laidline_codecs.rtp_payloads import PayloadFormat, open_payload_codec
from laidline_stream.base.errors import LaidlineError
from laidline_stream.rtp import RtpOptions
from laidline_stream.rtp.sdp import Crypto
from laidline_stream.rtp.srtp import is_usable

MAX_AUDIO_SECTIONS = 8

_PLAIN_PROFILES = ("RTP/AVP", "RTP/AVPF")
_SRTP_PROFILES = ("RTP/SAVP", "RTP/SAVPF")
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
    options: RtpOptions | None = None
    crypto: Crypto | None = None  # the line that we agree to


class Offer:
    """Raises `LaidlineError` if none of its audio can be read.

    A `later` offer may close all the audio that an earlier one opened.
    """

    def __init__(self, sdp: str, *, later: bool = False) -> None:
        self._session, *sections = (
            [line.strip() for line in part.splitlines()]
            for part in re.split(r"^[ \t]*(?=m=)", sdp, flags=re.MULTILINE)
        )
        count = sum(map(_is_audio, sections))
        if count > MAX_AUDIO_SECTIONS or not (count or later):
            raise LaidlineError(
                f"the SDP needs 1 to {MAX_AUDIO_SECTIONS} open `m=audio` lines, got {count}"
            )
        self._sections = [_weighed(s) if _is_audio(s) else _Section(s, []) for s in sections]
        # By the place of its `m=` line, which a stream keeps in later offers.
        self.accepted = {n: s.options for n, s in enumerate(self._sections) if s.options}
        if count and not self.accepted:
            refusal = next(s.refusal for s in self._sections if s.refusal)
            raise LaidlineError(f"the SDP offers no audio that can be read: {refusal}")

    def answer(self, host: str, ports: list[int], secret: bytes | None = None) -> str:
        """`ports` has one for each of `accepted`. One `secret` gives one session id and keys."""
        secret = secret or secrets.token_bytes()
        session = int.from_bytes(hashlib.shake_256(secret).digest(4)) >> 1
        where = f"IN IP{ipaddress.ip_address(host).version} {host}"
        time = next(filter(_TIME_LINE.fullmatch, self._session), "t=0 0")
        lines = ["v=0", f"o=- {session} 1 {where}", "s=laidline-stream", f"c={where}", time]
        unused = iter(ports)
        for place, section in enumerate(self._sections):
            kind, *rest = section.lines[0].split()
            if section.formats:
                lines.append(" ".join([kind, str(next(unused)), rest[1], *section.formats]))
            else:
                lines.append(" ".join([kind, "0", *rest[1:]]))
            lines += (line for line in section.lines if _is_echoed(line, section.formats))
            if crypto := section.crypto:  # RFC 4568 wants a key of ours, though we send nothing
                seed = secret + f"{place} {crypto.suite}".encode()
                key = base64.b64encode(hashlib.shake_256(seed).digest(len(crypto.key))).decode()
                lines.append(f"a=crypto:{crypto.tag} {crypto.suite} inline:{key}")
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
    if profile.upper() not in _PLAIN_PROFILES + _SRTP_PROFILES:
        return _Section(lines, [], f"it asks for {profile:.40}, not RTP/AVP or RTP/SAVP")
    options, crypto = RtpOptions("\n".join(lines)), None
    if profile.upper() in _SRTP_PROFILES:
        media = options.sections[0]
        if not (keys := [key for key in media.crypto if key.encrypted and is_usable(key)]):
            return _Section(lines, [], "it asks for SRTP, and no `a=crypto` line is one we can use")
        crypto, options.srtp_only = keys[0], True
        options.sections = [replace(media, crypto=tuple(k for k in keys if k.tag == crypto.tag))]
    known = {str(n): form for n, form in options.formats().items()}
    formats = {number: known[number] for number in offered if number in known}
    faults = {n: _fault(form) for n, form in formats.items() if form.is_audio}
    if all(faults.values()):
        return _Section(lines, [], next(iter(faults.values()), "it names no audio codec"))
    return _Section(lines, [n for n in formats if not faults.get(n)], None, options, crypto)


def _fault(payload_format: PayloadFormat) -> str | None:
    try:
        open_payload_codec(payload_format)
    except CodecError as error:
        return str(error)
    return None
