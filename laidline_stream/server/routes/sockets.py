"""What all the WebSocket routes do alike."""

from collections.abc import Sequence

from aiohttp import WSCloseCode, WSMessage, web

from laidline_stream.server.calls import Call
from laidline_stream.server.hub import Hub

MAX_MESSAGE_BYTES = 4 << 20

_MOST_REASON_BYTES = 123  # RFC 6455, 5.5


def new_socket(
    request: web.Request, protocols: Sequence[str] = (), autoping: bool = True
) -> web.WebSocketResponse:
    """Not yet accepted, so that a refusal can still be an HTTP answer."""
    socket = web.WebSocketResponse(
        timeout=1,
        protocols=protocols,
        autoping=autoping,
        compress=False,
        max_msg_size=MAX_MESSAGE_BYTES,
    )
    if not socket.can_prepare(request):
        raise web.HTTPBadRequest(text=f"{request.path} takes a WebSocket connection")
    return socket


def fault_in(last: WSMessage, hub: Hub) -> str | None:
    """Why the rest cannot be read, if the peer did not simply leave."""
    if getattr(last.data, "code", None) != WSCloseCode.MESSAGE_TOO_BIG:
        return None
    fault = f"a message was over the limit of {MAX_MESSAGE_BYTES >> 20} MB"
    hub.refusal("message_size", fault)
    return fault


async def close(socket: web.WebSocketResponse, call: Call) -> web.WebSocketResponse:
    if socket.prepared:
        code = WSCloseCode.GOING_AWAY if call.ended_by else WSCloseCode.OK
        reason = (call.ended_by or "").encode("ascii", "replace")[:_MOST_REASON_BYTES]
        await socket.close(code=code, message=reason, drain=False)
    return socket
