"""Who may use HTTP: holders of the token, Twilio by its signature, or this machine alone."""

import base64
import hmac
import ipaddress
import re
from collections.abc import Iterator
from contextlib import suppress
from urllib.parse import urlsplit

from aiohttp import web

from laidline_stream.server.hub import Hub

_PROXY_HEADERS = ("Forwarded", "X-Forwarded-For", "X-Forwarded-Host", "X-Real-IP")
_TWILIO_PATH = "/streams/twilio"


def is_loopback(host: str | None) -> bool:
    try:
        return host == "localhost" or ipaddress.ip_address(host or "").is_loopback
    except ValueError:
        return False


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


class Access:
    def __init__(self, hub: Hub) -> None:
        self._hub = hub
        self._settings = hub.settings

    def check(self, request: web.Request) -> None:
        """Raises `Refused`."""
        token, refusal = self._settings.token, self._hub.refusal
        if token and any(_same(offered, token) for offered in _offered_tokens(request)):
            # These routes take audio in and give no events out, so any origin will do.
            if request.path.startswith(("/streams/", "/whip")):
                return
        elif self._settings.twilio_token and request.path.rstrip("/") == _TWILIO_PATH:
            if not self._signed_by_twilio(request, self._settings.twilio_token):
                message = "X-Twilio-Signature is missing or wrong; behind a proxy, set --public-url"
                raise refusal("token", message, 403)
            return
        elif token:
            raise refusal("token", "the token is missing or wrong", 401)
        elif not self._is_local(request):
            raise refusal("token", "without a token, only this machine is served", 403)
        if self._is_foreign_page(request):
            raise refusal("origin", "pages from another origin are not served", 403)

    @staticmethod
    def _is_local(request: web.Request) -> bool:
        """A tunnel, a proxy and a page whose DNS name was rebound all connect from loopback too."""
        return (
            is_loopback(request.remote)
            and is_loopback(_hostname(request.headers.get("Host", "localhost")))
            and not any(header in request.headers for header in _PROXY_HEADERS)
        )

    def _is_foreign_page(self, request: web.Request) -> bool:
        origin = request.headers.get("Origin")
        if origin is None:
            return False
        host = request.headers.get("Host", "")
        ours = [host, urlsplit(self._settings.public_url or "").netloc]
        if request.path.startswith("/streams/"):  # libwebsockets sends the host without its port
            ours.append(_hostname(host) or "")
        return origin.split("://")[-1].lower() not in (name.lower() for name in ours if name)

    def _signed_by_twilio(self, request: web.Request, auth_token: str) -> bool:
        public = self._settings.public_url
        base = public.split("://")[-1].rstrip("/") if public else request.headers.get("Host", "")
        offered = request.headers.get("X-Twilio-Signature", "")
        return any(_same(offered, twilio_signature(auth_token, url)) for url in _twilio_urls(base))
