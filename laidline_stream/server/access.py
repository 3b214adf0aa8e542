"""Who may use HTTP: holders of a token, Twilio by its signature, or this machine alone."""

import base64
import hmac
import re
from collections.abc import Iterator
from contextlib import suppress
from urllib.parse import urlsplit

from aiohttp import web

from laidline_stream.base.addresses import is_loopback
from laidline_stream.server.hub import Hub
from laidline_stream.server.scopes import Scope, names, needed_for

GRANTED = web.RequestKey("granted", Scope)  # what the request may do

_PROXY_HEADERS = ("Forwarded", "X-Forwarded-For", "X-Forwarded-Host", "X-Real-IP")
_TWILIO_PATH = "/streams/twilio"
_ALL_BUT_MARK = Scope.SEND | Scope.READ | Scope.ADMIN


def twilio_signature(auth_token: str, url: str) -> str:
    digest = hmac.digest(auth_token.encode(), url.encode(errors="replace"), "sha1")
    return base64.b64encode(digest).decode()


def _twilio_urls(base: str) -> Iterator[str]:
    """Twilio signs a URL sometimes with its port and sometimes without, and tries both itself."""
    authority, slash, prefix = base.partition("/")
    host = re.sub(r":\d+$", "", authority)
    for scheme, usual_port in (("wss", 443), ("ws", 80)):
        for name in (host, authority if authority != host else f"{host}:{usual_port}"):
            for end in ("", "/"):
                yield f"{scheme}://{name}{slash}{prefix}{_TWILIO_PATH}{end}"


def _same(offered: str, secret: str) -> bool:
    return hmac.compare_digest(offered.encode(errors="replace"), secret.encode(errors="replace"))


def _hostname(authority: str) -> str | None:
    try:
        return urlsplit(f"//{authority}").hostname
    except ValueError:
        return None


def _offered_tokens(request: web.Request) -> Iterator[str]:
    """Each gateway can send a secret in only one or two of these ways."""
    authorization = request.headers.get("Authorization", "")
    scheme, _, value = authorization.partition(" ")
    if scheme.lower() == "bearer":
        yield value.strip()
    elif scheme.lower() == "basic":
        with suppress(ValueError):
            yield base64.b64decode(value).decode().partition(":")[2]
    yield request.headers.get("X-Telnyx-Streaming-Auth-Token", "")
    yield request.query.get("token", "")


def _lacking(needed: Scope) -> str:
    if Scope.MARK in needed:
        return "/mark opens only to the marking token, which is the server's LAIDLINE_MARK_TOKEN"
    return f"this route needs a token with the scope {' and '.join(names(needed))}"


class Access:
    def __init__(self, hub: Hub) -> None:
        self._refusal = hub.refusal
        self._settings = settings = hub.settings
        grants = (
            (settings.token, _ALL_BUT_MARK),
            (settings.send_token, Scope.SEND),
            (settings.read_token, Scope.READ),
            (settings.mark_token, Scope.MARK),
            (settings.admin_token, Scope.ADMIN),
        )
        self._grants = [(token, scopes) for token, scopes in grants if token]

    def check(self, request: web.Request) -> None:
        """Raises `Refused`, or notes under `GRANTED` what the request may do."""
        if not (resource := request.match_info.route.resource):
            self._granted(request)  # only then is it told 404 or 405
        elif (needed := needed_for(request.method, resource.canonical)) is None:
            raise self._refusal("scope", "no scope is declared for this route", 403)
        elif needed:
            request[GRANTED] = granted = self._granted(request)
            if needed not in granted:
                raise self._refusal("scope", _lacking(needed), 403)

    def _granted(self, request: web.Request) -> Scope:
        settings, offered = self._settings, list(_offered_tokens(request))
        shown = Scope.PUBLIC
        for token, scopes in self._grants:
            if any(_same(one, token) for one in offered):
                shown |= scopes
        if shown:
            granted = shown
        elif settings.twilio_token and request.path.rstrip("/") == _TWILIO_PATH:
            if not self._signed_by_twilio(request, settings.twilio_token):
                message = "X-Twilio-Signature is missing or wrong; behind a proxy, set --public-url"
                raise self._refusal("token", message, 403)
            return Scope.SEND
        elif self._grants:
            raise self._refusal("token", "the token is missing or wrong", 401)
        elif not self._is_local(request):
            raise self._refusal("token", "without a token, only this machine is served", 403)
        else:
            # Twilio comes through a proxy, and not every proxy says that it is one.
            granted = _ALL_BUT_MARK if settings.twilio_token else _ALL_BUT_MARK | Scope.MARK
        return self._for_origin(request, granted, bool(shown))

    def _for_origin(self, request: web.Request, granted: Scope, by_token: bool) -> Scope:
        """Any web page can open a WebSocket or post a form, so another's may at most send audio."""
        if "Origin" not in request.headers:
            return granted
        origin = request.headers["Origin"].split("://")[-1].lower()
        host = request.headers.get("Host", "").lower()
        if origin and origin in (host, urlsplit(self._settings.public_url or "").netloc.lower()):
            return granted
        streams = request.path.startswith("/streams/")
        if by_token and (streams or request.path.startswith("/whip")):
            return granted & Scope.SEND
        if streams and origin == _hostname(host):  # libwebsockets leaves the port out
            return granted & Scope.SEND
        raise self._refusal("origin", "pages from another origin are not served", 403)

    @staticmethod
    def _is_local(request: web.Request) -> bool:
        """A tunnel, a proxy and a page whose DNS name was rebound all connect from loopback too."""
        return (
            is_loopback(request.remote)
            and is_loopback(_hostname(request.headers.get("Host", "localhost")))
            and not any(header in request.headers for header in _PROXY_HEADERS)
        )

    def _signed_by_twilio(self, request: web.Request, auth_token: str) -> bool:
        public = self._settings.public_url
        base = public.split("://")[-1].rstrip("/") if public else request.headers.get("Host", "")
        offered = request.headers.get("X-Twilio-Signature", "")
        return any(_same(offered, twilio_signature(auth_token, url)) for url in _twilio_urls(base))
