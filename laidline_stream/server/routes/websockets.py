"""The gateways' WebSocket routes, under /streams."""

import asyncio
import time
from contextlib import suppress
from itertools import count

from aiohttp import WSMsgType, web

from laidline_stream.server.gateways import DIALECTS, Dialect
from laidline_stream.server.hub import Hub
from laidline_stream.server.routes import sockets

_MESSAGES_A_TURN = 128


class WebSockets:
    def __init__(self, hub: Hub) -> None:
        self._hub = hub

    def routes(self) -> list[web.RouteDef]:
        path = f"/streams/{{gateway:{'|'.join(DIALECTS)}}}"
        return [web.get(path + end, self._stream, allow_head=False) for end in ("", "/")]

    async def _stream(self, request: web.Request) -> web.StreamResponse:
        gateway = request.match_info["gateway"]
        socket = sockets.new_socket(request, DIALECTS[gateway].subprotocols)
        async with self._hub.call(gateway) as call:
            await socket.prepare(request)
            call.accepted = True
            await self._read(socket, DIALECTS[gateway](call, request.query), request)
        return await sockets.close(socket, call)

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
                        fault = sockets.fault_in(message, self._hub)
                        break
        finally:
            stop_ticks()
            with call.guard():
                if not call.failure:
                    dialect.close(fault)
