"""Signed reports, and the public keys and card that check them."""

import re
from collections.abc import Callable
from urllib.parse import urlsplit

from aiohttp import web

from laidline_stream.base.addresses import address
from laidline_stream.base.errors import LaidlineError
from laidline_stream.ledger.places import signing_key_path
from laidline_stream.ledger.tables import Row
from laidline_stream.proof import reports
from laidline_stream.proof.cards import card_fields
from laidline_stream.proof.signing import SigningKey, SigningKeys
from laidline_stream.server.hub import Hub
from laidline_stream.server.refusals import Refused
from laidline_stream.server.routes.calls import verdict_of
from laidline_stream.server.routes.verify import JOSE, Verify
from laidline_stream.server.settings import Settings


def own_url(settings: Settings, bound: tuple[str, int]) -> str:
    """Never from `Host`, which whoever asks would choose."""
    if not (url := settings.public_url):
        return f"{'https' if settings.tls else 'http'}://{address(*bound[:2])}"
    return re.sub(r"^ws", "http", url if "://" in url else f"https://{url}").rstrip("/")


class Proof:
    def __init__(self, hub: Hub) -> None:
        self._hub = hub
        self._keys = SigningKeys(signing_key_path(hub.settings.signing_key))
        if hub.settings.signing_key or hub.settings.public_verify:
            self._keys.all()  # a bad file stops the start, and not the first request

    def routes(self) -> list[web.RouteDef]:
        return [
            web.get("/calls/{call_id:.+}/report", self._report),
            web.get("/.well-known/jwks.json", self._jwks),
            web.get("/.well-known/laidline-issuer", self._card),
            web.post("/verify", Verify(self._hub, self._signer).answer),
        ]

    def _signer(self, kids: list[str]) -> SigningKey | None:
        """The newest key on the asker's card, so that a rotation breaks no saved card."""
        return self.signing(lambda keys: keys.newest_of(kids) if kids else keys.all()[0])

    def signing[T](self, use: Callable[[SigningKeys], T]) -> T:
        try:
            return use(self._keys)
        except LaidlineError as error:
            self._hub.refusal("signing_key", str(error))  # its path is for the log alone
            raise Refused("the signing key cannot be used; the server's log says why") from None

    def _url(self, request: web.Request) -> str:
        return own_url(self._hub.settings, request.get_extra_info("sockname", ("127.0.0.1", 0)))

    async def _jwks(self, request: web.Request) -> web.Response:
        return web.json_response({"keys": [key.jwk for key in self.signing(SigningKeys.unrevoked)]})

    async def _card(self, request: web.Request) -> web.Response:
        url, issuers = self._url(request), self._hub.streams.keyring.issuers
        name = self._hub.settings.public_name or urlsplit(url).netloc
        return web.json_response(card_fields(name, url, issuers, self.signing(SigningKeys.all)))

    async def _heard(self, name: str) -> Row:
        """By a record's key first: a sender chooses its call id, and could choose that."""
        history = self._hub.history
        call = await history.by_key(name) if re.fullmatch("[0-9a-f]{24,40}", name) else None
        if not (call and call["kind"] in ("call", "upload")):
            call = await history.by_id(name, uploads=True)
        if not call:
            raise web.HTTPNotFound(text="no such call")
        return call

    async def _report(self, request: web.Request) -> web.Response:
        call = await self._heard(request.match_info["call_id"])
        max_age = self._hub.streams.scorer.settings.max_age if call["kind"] == "call" else None
        claims = reports.report_claims(call, verdict_of(call, None), self._url(request), max_age)
        token = self.signing(SigningKeys.all)[0].sign(reports.TYP, claims)
        disposition = {"Content-Disposition": f'attachment; filename="{call["key"]}.jws"'}
        return web.Response(body=token.encode(), content_type=JOSE, headers=disposition)
