"""What each route needs of a token. A route that is not listed here is refused."""

import re
from enum import Flag, auto

from laidline_stream.server import page


class Scope(Flag):
    PUBLIC = 0
    SEND = auto()
    READ = auto()
    MARK = auto()
    ADMIN = auto()


_ROUTES = {
    Scope.PUBLIC: (
        *(f"GET {path}" for path in page.FILES),
        "GET /health",
        "GET /openapi.json",
        "GET /.well-known/jwks.json",
        "GET /.well-known/laidline-issuer",
        "POST /verify",
    ),
    # A gateway's token sits in URLs and logs, so no answer to it may tell what was found.
    Scope.SEND: (
        "GET /streams/{}",
        "GET /streams/pcm",  # its events go only to one who may read too
        "POST /calls",
        "POST /calls/{}/end",
        "POST /whip",
        "GET /whip",
        "GET /whip/{}",
        "PATCH /whip/{}",
        "DELETE /whip/{}",
    ),
    Scope.SEND | Scope.READ: ("POST /detect", "DELETE /calls/{}"),
    Scope.READ: (
        "GET /calls",
        "GET /calls/{}",
        "GET /calls/{}/verdict",
        "GET /calls/{}/report",
        "GET /records",
        "GET /records/{}",
        "GET /webhooks/failed",
        "GET /events",
        "GET /metrics",
    ),
    Scope.MARK: ("GET /mark", "POST /mark"),
    Scope.ADMIN: ("DELETE /records/{}", "POST /webhooks/resend", "POST /keys/reload"),
}
_NEEDS = {route: scope for scope, routes in _ROUTES.items() for route in routes}


def route_name(method: str, template: str) -> str:
    """The same whatever the parameters are called, and with or without a last slash."""
    path = re.sub(r"\{\w+\}", "{}", template).rstrip("/") or "/"
    return f"{'GET' if method == 'HEAD' else method} {path}"


def needed_for(method: str, template: str) -> Scope | None:
    return _NEEDS.get(route_name(method, template))


def names(scopes: Scope) -> list[str]:
    return [str(scope.name).lower() for scope in scopes]
