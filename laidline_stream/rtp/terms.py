"""What signalling has said about one direction of a call."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import Self

from laidline_codecs.rtp_payloads import STATIC_TYPES, PayloadFormat
from laidline_stream.rtp.sdp import Crypto, Media

_MOST_MEANINGS = 4
_MOST_KEYS = 32


@dataclass(frozen=True, slots=True)
class Terms:
    """A payload type may have several meanings: the other direction's, or an earlier one."""

    meanings: Mapping[int, tuple[PayloadFormat, ...]]  # the likeliest first
    keys: tuple[Crypto, ...] = ()
    faults: Mapping[int, str] = field(default_factory=dict)
    srtp_only: bool = False  # we agreed to the keys ourselves, so no one has decrypted it for us

    @classmethod
    def of(
        cls,
        sections: Iterable[Media],
        overrides: Mapping[int, PayloadFormat],
        srtp_only: bool = False,
    ) -> Self:
        """`sections` come likeliest first: the receiver's, from the newest (RFC 3264, 5.1)."""
        meanings: dict[int, tuple[PayloadFormat, ...]] = {}
        keys: dict[Crypto, None] = {}
        faults: dict[int, str] = {}
        for media in sections:
            for number, meaning in media.formats.items():
                known = meanings.get(number, ())
                if meaning not in known and len(known) < _MOST_MEANINGS:
                    meanings[number] = (*known, meaning)
            keys |= dict.fromkeys(media.crypto)
            faults |= media.faults
        static, named = ({n: (f,) for n, f in table.items()} for table in (STATIC_TYPES, overrides))
        return cls(static | meanings | named, tuple(keys)[:_MOST_KEYS], faults, srtp_only)
