"""The cards that a reader was given, and the asking of their issuers."""

import os
import secrets
from concurrent.futures import Future
from contextlib import suppress
from http import HTTPStatus
from pathlib import Path
from urllib.parse import urlsplit

from laidline_stream.base.addresses import is_loopback
from laidline_stream.base.errors import LaidlineError
from laidline_stream.payload import SEALED_BITS
from laidline_stream.proof.answers import checked_answer, word_text
from laidline_stream.proof.cards import Card
from laidline_stream.proof.posting import ANSWER_SECONDS, poster
from laidline_stream.proof.watched import Watched
from laidline_stream.reading.questions import Answer, Unanswered

_REFUSALS: dict[int, str] = {
    HTTPStatus.NOT_FOUND: "does not answer questions (it needs --public-verify)",
    HTTPStatus.CONFLICT: "no longer has the keys on its card; fetch the card again",
    HTTPStatus.TOO_MANY_REQUESTS: "refused the question as one too many (429)",
}


def _askable(data: bytes) -> Card:
    card = Card.parse(data)
    card.check_date()
    if not card.issuers:
        raise LaidlineError("the card names no issuer, so it can check only reports")
    with suppress(ValueError):
        url = urlsplit(card.url)
        if url.hostname and url.scheme in (
            "https",
            "http" if is_loopback(url.hostname) else "https",
        ):
            return card
    raise LaidlineError(
        "audio goes only over HTTPS or to loopback, and the card's URL is neither; "
        "its issuer needs --tls-cert or --public-url"
    )


class Trust:
    """Issuers' cards, for `trust=`. A card that is saved again over its file is used at once."""

    def __init__(self, *cards: str | os.PathLike[str]) -> None:
        self._paths = tuple(dict.fromkeys(Path(card).absolute() for card in cards))
        self._files: dict[int, Watched[Card]] = {}
        self._cards: dict[int, Card] = {}
        for path in self._paths:
            file = Watched(path, _askable)
            for issuer in (card := file.read()).issuers:
                if other := self._files.get(issuer):
                    raise LaidlineError(
                        f"{other.path} and {path} are both cards of issuer {issuer}"
                    )
                self._files[issuer], self._cards[issuer] = file, card

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Trust) and self._identity == other._identity

    def __hash__(self) -> int:
        return hash(self._identity)

    @property
    def _identity(self) -> tuple[object, ...]:
        return self._paths, frozenset(self._files)

    def covers(self, issuer: int) -> bool:
        return issuer in self._files

    def ask(self, word: int, pcm: bytes) -> Future[Answer | Unanswered]:
        return poster(os.getpid()).start(self._asked(word, pcm))

    async def _asked(self, word: int, pcm: bytes) -> Answer | Unanswered:
        issuer = word >> SEALED_BITS
        with suppress(LaidlineError):  # while its file is being written, the last card stays
            self._cards[issuer] = self._files[issuer].read()
        card, nonce, who = self._cards[issuer], secrets.token_urlsafe(16), f"issuer {issuer}"
        if issuer not in card.issuers:
            return Unanswered(f"{who} is no longer on the card of {card.name}")
        query = {"word": word_text(word), "nonce": nonce, "kid": ",".join(list(card.keys)[:16])}
        try:
            card.check_date()
            status, token = await poster(os.getpid()).post(f"{card.url}/verify", query, pcm)
            if status == HTTPStatus.OK:
                return checked_answer(token, card, word, pcm, nonce)
        except TimeoutError:
            return Unanswered(f"{who} did not answer within {ANSWER_SECONDS:g} s")
        except ConnectionError as error:
            return Unanswered(f"{who} {error}")
        except LaidlineError as error:
            return Unanswered(f"no answer of {who} can be used: {error}")
        refusal = _REFUSALS.get(status, f"replied with status {status}")
        return Unanswered(f"{who} {refusal}", busy=status == HTTPStatus.TOO_MANY_REQUESTS)
