"""A server's card: who it speaks for, where it answers, and the keys that its signatures need."""

import time
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime

from jwt import PyJWK, PyJWTError, api_jws
from jwt.algorithms import OKPAlgorithm

from laidline_stream.base.errors import LaidlineError
from laidline_stream.base.events import iso_time
from laidline_stream.payload import MAX_ISSUER
from laidline_stream.proof.documents import ALGORITHM, VERSION, Fields, versioned
from laidline_stream.proof.signing import SigningKey

FORMAT = "laidline-stream-card"
LIFE_SECONDS = 90 * 86_400


class NotProven(LaidlineError):
    """A report or an answer does not hold."""


def card_fields(name: str, url: str, issuers: Iterable[int], keys: Sequence[SigningKey]) -> Fields:
    return {
        "format": FORMAT,
        "version": VERSION,
        "name": name,
        "issuers": sorted(issuers),
        "url": url,
        "alg": ALGORITHM,
        "keys": [key.jwk for key in keys if key.secret],
        "revoked": [key.kid for key in keys if not key.secret],
        "expires": iso_time(time.time() + LIFE_SECONDS),
    }


def _public_key(jwk: Fields) -> Fields:
    public = {"kty": jwk["kty"], "crv": "Ed25519", "x": jwk["x"]}
    OKPAlgorithm.from_jwk(public)
    return public


@dataclass(frozen=True, slots=True, kw_only=True)
class Card:
    name: str
    issuers: frozenset[int]
    url: str
    keys: Mapping[str, Fields]  # by `kid`, newest first
    revoked: frozenset[str]
    expires: float

    @classmethod
    def parse(cls, data: str | bytes) -> Card:
        fields = versioned(data, "a card from /.well-known/laidline-issuer", FORMAT)
        with suppress(KeyError, TypeError, ValueError, OverflowError, PyJWTError):
            card = cls(
                name=str(fields["name"]),
                issuers=frozenset(fields["issuers"]),
                url=str(fields["url"]).rstrip("/"),
                keys={str(jwk["kid"]): _public_key(jwk) for jwk in fields["keys"]},
                revoked=frozenset(fields["revoked"]),
                expires=datetime.fromisoformat(fields["expires"]).timestamp(),
            )
            numbered = all(type(n) is int and 0 <= n <= MAX_ISSUER for n in card.issuers)
            if fields["alg"] == ALGORITHM and card.keys and numbered:
                return card
        raise LaidlineError("the card is damaged; fetch it again")

    def check_date(self) -> None:
        if time.time() > self.expires:
            day = iso_time(self.expires)[:10]
            raise NotProven(f"the card of {self.name} expired on {day}; fetch it again")


def opened(token: str | bytes, typ: str, cards: Sequence[Card]) -> tuple[Card, Fields]:
    """The signer's card and the claims. Only a card's own keys and algorithm are ever used."""
    try:
        header = api_jws.get_unverified_header(token)
    except PyJWTError, ValueError, RecursionError:
        raise NotProven("it is not a compact JWS") from None
    kid = header.get("kid", "")
    if any(kid in card.revoked for card in cards):
        raise NotProven("its signing key was revoked")
    if not (signers := [card for card in cards if kid in card.keys]):
        raise NotProven("its signing key is not on the card")
    card = max(signers, key=lambda card: card.expires)
    card.check_date()
    try:
        payload = api_jws.decode(token, PyJWK(card.keys[kid], ALGORITHM), [ALGORITHM])
    except PyJWTError:
        raise NotProven("its signature does not hold") from None
    if header.get("typ") != typ:
        raise NotProven(f"its type is not {typ}")
    return card, versioned(payload, f"a {typ}")
