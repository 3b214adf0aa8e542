"""The WebSocket routes under /streams."""

import asyncio
import time
from contextlib import suppress
from itertools import count

from aiohttp import WSCloseCode, WSMsgType, web

from laidline_stream.server.gateways import DIALECTS, Dialect
from laidline_stream.server.hub import Hub

MAX_MESSAGE_BYTES = 4 << 20

_MESSAGES_A_TURN = 128
_MOST_REASON_BYTES = 123  # RFC 6455, 5.5


class WebSockets:
    def __init__(self, hub: Hub) -> None:
        self._hub = hub

    def routes(self) -> list[web.RouteDef]:
        path = f"/streams/{{gateway:{'|'.join(DIALECTS)}}}"
        return [web.get(path + end, self._stream, allow_head=False) for end in ("", "/")]

    async def _stream(self, request: web.Request) -> web.StreamResponse:
        gateway = request.match_info["gateway"]
        socket = web.WebSocketResponse(
            timeout=1,
            protocols=DIALECTS[gateway].subprotocols,
            compress=False,
            max_msg_size=MAX_MESSAGE_BYTES,
        )
        if not socket.can_prepare(request):
            raise web.HTTPBadRequest(text=f"{request.path} takes a WebSocket connection")
        async with self._hub.call(gateway) as call:
            await socket.prepare(request)
            call.accepted = True
            await self._read(socket, DIALECTS[gateway](call, request.query), request)
        code = WSCloseCode.GOING_AWAY if call.ended_by else WSCloseCode.OK
        if socket.prepared:
            reason = (call.ended_by or "").encode("ascii", "replace")[:_MOST_REASON_BYTES]
            await socket.close(code=code, message=reason, drain=False)
        return socket

    async def _read(
        self, socket: web.WebSocketResponse, dialect: Dialect, request: web.Request
    ) -> None:
        stop_ticks = dialect.call.on_tick(dialect.flush)
        call, transport, fault = dialect.call, request.transport, None
        try:
            with call.guard(), suppress(ConnectionError):  # as when a ping cannot be answered
                for turn in count(1):
                    if dialect.stopped or call.ended_by:
                        break
                    if not turn % _MESSAGES_A_TURN:
                        await asyncio.sleep(0)  # `receive` never waits while a burst lasts
                    message = await socket.receive()
                    call.heard_at = time.monotonic()
                    self._hub.naps.nap(transport)
                    if message.type is WSMsgType.TEXT:
                        dialect.on_text(message.data)
                    elif message.type is WSMsgType.BINARY:
                        dialect.on_binary(message.data)
                    else:
                        if getattr(message.data, "code", None) == WSCloseCode.MESSAGE_TOO_BIG:
                            fault = f"a message was over the limit of {MAX_MESSAGE_BYTES >> 20} MB"
                            self._hub.refusal("message_size", fault)
                        break
        finally:
            stop_ticks()
            with call.guard():
                if not call.failure:
                    dialect.close(fault)
