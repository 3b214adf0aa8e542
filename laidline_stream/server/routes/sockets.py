"""What all the WebSocket routes do alike."""

import asyncio
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager
from socket import socket as Socket
from typing import Any

from aiohttp import WSCloseCode, WSMessage, web

from laidline_stream.live.jobs import Site
from laidline_stream.server.calls import Call

MAX_MESSAGE_BYTES = 4 << 20

_MOST_REASON_BYTES = 123  # RFC 6455, 5.5
_UPGRADE = (
    b"GET / HTTP/1.1\r\nHost: worker\r\nConnection: upgrade\r\nUpgrade: websocket\r\n"
    b"Sec-WebSocket-Version: 13\r\nSec-WebSocket-Key: AAAAAAAAAAAAAAAAAAAAAA==\r\n\r\n"
)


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


@asynccontextmanager
async def adopted(sock: Socket) -> AsyncIterator[tuple[web.WebSocketResponse, asyncio.Transport]]:
    """A WebSocket that another process has accepted, and will close.

    aiohttp makes one only from a request, so it is given one, and its answer is thrown away.
    """
    loop = asyncio.get_running_loop()
    asked: asyncio.Future[web.BaseRequest] = loop.create_future()
    socket = web.WebSocketResponse(autoclose=False, compress=False, max_msg_size=MAX_MESSAGE_BYTES)

    async def handle(request: web.BaseRequest) -> web.StreamResponse:
        asked.set_result(request)
        await loop.create_future()  # until the connection is lost
        return socket

    transport: Any
    transport, _ = await loop.connect_accepted_socket(_Paused, sock)
    try:
        transport.set_protocol(protocol := web.Server(handle, handler_cancellation=True)())
        protocol.connection_made(transport)
        protocol.data_received(_UPGRADE)
        transport.write = lambda _: None
        await socket.prepare(await asked)
        del transport.write
        transport.resume_reading()
        yield socket, transport
    finally:
        transport.abort()


class _Paused(asyncio.Protocol):
    def connection_made(self, transport: Any) -> None:
        transport.pause_reading()


def fault_in(last: WSMessage, site: Site[Call]) -> str | None:
    """Why the rest cannot be read, if the peer did not simply leave."""
    if getattr(last.data, "code", None) != WSCloseCode.MESSAGE_TOO_BIG:
        return None
    fault = f"a message was over the limit of {MAX_MESSAGE_BYTES >> 20} MB"
    site.tell(Call.count_refusal, "message_size", fault)
    return fault


async def close(socket: web.WebSocketResponse, call: Call) -> web.WebSocketResponse:
    if socket.prepared:
        code = WSCloseCode.GOING_AWAY if call.ended_by else WSCloseCode.OK
        reason = (call.ended_by or "").encode("ascii", "replace")[:_MOST_REASON_BYTES]
        await socket.close(code=code, message=reason, drain=False)
    return socket
