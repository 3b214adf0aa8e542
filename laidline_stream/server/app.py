"""The HTTP application: its routes, its guard, and errors as JSON."""

from collections.abc import Callable, Sequence
from importlib.util import find_spec

from aiohttp import web
from aiohttp.typedefs import Handler

from laidline_codecs import CodecError
from laidline_stream.base.errors import LaidlineError
from laidline_stream.ledger import LedgerError
from laidline_stream.server import openapi, page
from laidline_stream.server.access import Access
from laidline_stream.server.connections import NO_DESCRIPTOR, SHORTAGE
from laidline_stream.server.hub import Hub
from laidline_stream.server.refusals import Refused
from laidline_stream.server.routes.calls import Calls
from laidline_stream.server.routes.marking import Marking
from laidline_stream.server.routes.pcm import PcmStreams
from laidline_stream.server.routes.proof import Proof
from laidline_stream.server.routes.records import Records
from laidline_stream.server.routes.registration import Registrations
from laidline_stream.server.routes.requests import MAX_BODY_BYTES
from laidline_stream.server.routes.status import Status
from laidline_stream.server.routes.uploads import Uploads
from laidline_stream.server.routes.websockets import WebSockets
from laidline_stream.server.webhooks import Webhook

_HEADERS = {
    "Cache-Control": "no-store",
    "Content-Security-Policy": "default-src 'self'; img-src data:; frame-ancestors 'none'",
    "Referrer-Policy": "no-referrer",
    "X-Content-Type-Options": "nosniff",
}
_WHIP_CORS = {
    "Access-Control-Allow-Origin": "*",
    "Access-Control-Allow-Methods": "POST, PATCH, DELETE",
    "Access-Control-Allow-Headers": "Authorization, Content-Type, If-Match",
    "Access-Control-Expose-Headers": "Location",
}


def _error(status: int, message: object) -> web.Response:
    headers = {401: {"WWW-Authenticate": "Bearer"}, 503: {"Retry-After": "5"}}.get(status)
    return web.json_response({"error": str(message)}, status=status, headers=headers)


def _tells_of_events(request: web.Request) -> bool:
    """What such an answer tells must outlive a crash."""
    if request.method == "POST":
        return request.path == "/detect"
    return request.path.startswith(("/calls", "/records"))


async def _no_webrtc(request: web.Request) -> web.Response:
    return _error(501, "WHIP needs aiortc: install laidline-stream[webrtc]")


def _whip_routes(hub: Hub) -> list[web.RouteDef]:
    if not find_spec("aiortc"):
        return [web.post("/whip", _no_webrtc)]
    from laidline_stream.server.routes.whip import Whip

    return Whip(hub).routes()


def build_app(
    hub: Hub, reload_keys: Callable[[], object], hooks: Sequence[Webhook]
) -> web.Application:
    access = Access(hub)

    @web.middleware
    async def guard(request: web.Request, handler: Handler) -> web.StreamResponse:
        if request.method == "OPTIONS" and request.path.startswith("/whip"):
            return web.Response(headers={"Accept-Post": "application/sdp"})
        try:
            access.check(request)
            with hub.connections.busy(request.transport):
                response = await handler(request)
                if _tells_of_events(request):
                    await hub.ledger.kept()
                return response
        except Refused as refusal:
            return _error(refusal.status, refusal)
        except LedgerError as error:
            return _error(503, error)
        except (LaidlineError, CodecError) as error:
            return _error(400, error)
        except TimeoutError, ConnectionError:
            return _error(408, "the request's body came too slowly, or was cut short")
        except OSError as error:
            if error.errno not in NO_DESCRIPTOR:
                raise
            return _error(503, hub.refusal(*SHORTAGE))
        except web.HTTPError as error:
            return _error(error.status, error.text)

    async def add_headers(request: web.Request, response: web.StreamResponse) -> None:
        response.headers.update(_HEADERS)
        response.headers["Laidline-Run"] = hub.ledger.run
        # Another origin's page may publish audio, but only where a token stands in its way.
        if hub.settings.has_token and request.path.startswith("/whip"):
            response.headers.update(_WHIP_CORS)

    app = web.Application(middlewares=[guard], client_max_size=MAX_BODY_BYTES)
    app.on_response_prepare.append(add_headers)
    for part in (WebSockets(hub), Registrations(hub), Uploads(hub), Status(hub, reload_keys), page):
        app.add_routes(part.routes())
    app.add_routes(Proof(hub).routes())  # before /calls/ID, whose ID may hold slashes
    app.add_routes([*Calls(hub).routes(), *Records(hub, hooks).routes()])
    app.add_routes([*Marking(hub).routes(), *PcmStreams(hub).routes()])
    app.add_routes([*_whip_routes(hub), *openapi.routes()])
    return app
