"""Files of bare samples, as PBXs save them. Only their name or their user knows the format."""

from dataclasses import dataclass, replace
from pathlib import PurePath
from typing import NamedTuple

from laidline_stream.audio.format_checks import SampleWidth
from laidline_stream.audio.pcm import checked_rate
from laidline_stream.base.errors import LaidlineError

START_BYTES = 1 << 16  # of a file, to tell what it is


class Coding(NamedTuple):
    format: str  # FFmpeg's names
    codec: str
    sample_bytes: int = 0  # 0 for a codec that has one rate and frames of its own
    rate: int | None = 8000  # None where none is usual
    law: str = "L16"


CODINGS = {
    "s16le": Coding("s16le", "pcm_s16le", 2, None),
    "s16be": Coding("s16be", "pcm_s16be", 2, None),
    "f32le": Coding("f32le", "pcm_f32le", 4, None),
    "u8": Coding("u8", "pcm_u8", 1),
    "s8": Coding("s8", "pcm_s8", 1),
    "ulaw": Coding("mulaw", "pcm_mulaw", 1, law="PCMU"),
    "alaw": Coding("alaw", "pcm_alaw", 1, law="PCMA"),
    "g722": Coding("g722", "g722", rate=16000),
    "g729": Coding("g729", "g729"),
    "gsm": Coding("gsm", "gsm"),
}
_OTHER_NAMES = {
    **dict.fromkeys(("ul", "mu", "mulaw", "pcmu", "ulw", "g711u"), "ulaw"),
    **dict.fromkeys(("al", "pcma", "alw", "g711a"), "alaw"),
    **{"722": "g722", "ub": "u8", "sb": "s8", "s16": "s16le", "l16": "s16le", "f32": "f32le"},
}
# SoX's, Asterisk's and FreeSWITCH's names for 16-bit samples at a known rate.
_LINEAR_RATES = {
    **dict.fromkeys(("sw", "sln", "slin"), 8000),
    **{
        f"{prefix}{rate // 1000}": rate
        for prefix in ("sln", "slin", "r")
        for rate in (8000, 12000, 16000, 24000, 32000, 44100, 48000, 96000, 192000)
    },
}
_VAGUE_SUFFIXES = ("pcm", "raw")
_HEADERS = (
    *(b"RIFF", b"RIFX", b"RF64", b"BW64", b"riff", b"FORM", b".snd", b"caff", b"NIST_1A"),
    *(b"OggS", b"fLaC", b"ID3\x02", b"ID3\x03", b"ID3\x04", b"#!AMR", b"wvpk"),
    *(b"\x1a\x45\xdf\xa3", b"\x30\x26\xb2\x75"),  # Matroska, Windows Media
)
_FRAMED_SUFFIXES = ("mp3", "mp2", "aac", "ac3", "ts", "mpg")  # these describe each frame instead


@dataclass(frozen=True, slots=True)
class Headerless:
    """One channel's format, or the part of it that is known."""

    encoding: str | None = None
    rate: int | None = None
    guessed: bool = False

    @classmethod
    def given(cls, encoding: str | None, rate: int | None) -> Headerless:
        """What a user typed."""
        rate = None if rate is None else checked_rate(rate)
        if encoding is None:
            return cls(None, rate)
        if not (named := cls._named(encoding)):
            raise LaidlineError(f"the encoding is one of {', '.join(CODINGS)}; got {encoding!r}")
        return cls(named.encoding, rate or named.rate)

    @classmethod
    def _named(cls, name: str) -> Headerless | None:
        name = name.strip().lower().replace("-", "").replace(".", "")
        if name in _LINEAR_RATES:
            return cls("s16le", _LINEAR_RATES[name])
        name = _OTHER_NAMES.get(name, name)
        return cls(name) if name in CODINGS else None

    @property
    def coding(self) -> Coding:
        return CODINGS[self.encoding or "s16le"]

    def for_reading(self, name: str, start: bytes) -> Headerless | None:
        """The whole format of a file, or None if it is FFmpeg's to tell. A header always wins."""
        suffix = _suffix(name)
        if start.startswith(_HEADERS) or start[4:8] == b"ftyp" or suffix in _FRAMED_SUFFIXES:
            return None
        named = self._named(suffix)
        if not (named or suffix in _VAGUE_SUFFIXES or self.encoding or self.rate):
            return None
        named = named or Headerless()
        found = Headerless(self.encoding or named.encoding, self.rate or named.rate)
        if not (found.encoding or found.rate) and SampleWidth(2).feed(start):
            return Headerless("ulaw", 8000, guessed=True)  # Asterisk's .pcm
        coding = found.coding
        if not coding.sample_bytes and found.rate not in (None, coding.rate):
            raise LaidlineError(f"{name}: {found.encoding} is always at {coding.rate} Hz")
        rate = found.rate or coding.rate
        return Headerless(found.encoding or "s16le", rate or 8000, guessed=rate is None)

    def for_writing(self, name: str, sample_rate: int) -> Headerless | None:
        """The format that a suffix names. Where it is vague, the audio keeps its own."""
        suffix = _suffix(name)
        if named := self._named(suffix):
            return replace(named, rate=named.rate or named.coding.rate or sample_rate)
        if suffix in _VAGUE_SUFFIXES:
            return Headerless(self.encoding or "s16le", sample_rate)
        return None


UNTOLD = Headerless()


def _suffix(name: str) -> str:
    return PurePath(name).suffix.lower().removeprefix(".")
