"""The gateways' WebSocket routes, under /streams."""

import asyncio
from collections.abc import Mapping
from contextlib import suppress
from itertools import count
from socket import socket as Socket

from aiohttp import WSMsgType, web

from laidline_stream.live.jobs import Site
from laidline_stream.live.postings import Posting
from laidline_stream.server.calls import Call
from laidline_stream.server.gateways import DIALECTS
from laidline_stream.server.gateways.binary import MOST_ABOUT_CHARS
from laidline_stream.server.hub import Hub
from laidline_stream.server.line import Line, lent
from laidline_stream.server.routes import sockets

_MESSAGES_A_TURN = 128
_MOST_OPENING = 4  # messages


class WebSockets:
    def __init__(self, hub: Hub) -> None:
        self._hub = hub

    def routes(self) -> list[web.RouteDef]:
        path = f"/streams/{{gateway:{'|'.join(DIALECTS)}}}"
        return [web.get(path + end, self._stream, allow_head=False) for end in ("", "/")]

    async def _stream(self, request: web.Request) -> web.StreamResponse:
        gateway = request.match_info["gateway"]
        socket = sockets.new_socket(request, DIALECTS[gateway].subprotocols)
        hub, transport = self._hub, request.transport
        async with hub.call(gateway) as call:
            # TLS keeps state in this process, so such a connection cannot go to a worker.
            if transport and hub.workers.count and not transport.get_extra_info("sslcontext"):
                with lent(transport) as sock:
                    await socket.prepare(request)
                    call.accepted = True
                    await Posting(_Job(call, request.query, sock), call, hub.workers).run()
            else:
                await socket.prepare(request)
                call.accepted = True
                await _Job(call, request.query).read(call, socket, transport)
        return await sockets.close(socket, call)


class _Job:
    def __init__(self, call: Call, query: Mapping[str, str], sock: Socket | None = None) -> None:
        self._query, self._socket = dict(query), sock
        self.resume(call)

    def resume(self, call: Call) -> bool:
        self._line, self._opening = Line(call), list(call.opening)
        return True

    async def run(self, site: Site[Call]) -> None:
        assert self._socket
        with self._socket:
            async with sockets.adopted(self._socket) as adopted:
                await self.read(site, *adopted)

    async def read(
        self, site: Site[Call], socket: web.WebSocketResponse, transport: asyncio.Transport | None
    ) -> None:
        line, fault = self._line, None
        with line.at(site):
            dialect = DIALECTS[line.route](line, self._query)
            with (
                line.reading(dialect.flush, lambda: dialect.close(fault)),
                suppress(ConnectionError),  # as when a ping cannot be answered
            ):
                for text in self._opening:
                    dialect.on_text(text)
                for turn in count(1):
                    if dialect.stopped or site.failure:
                        break
                    if not turn % _MESSAGES_A_TURN:
                        await asyncio.sleep(0)  # `receive` never waits while a burst lasts
                    message = await socket.receive()
                    line.hear(transport)
                    if message.type is WSMsgType.TEXT:
                        dialect.on_text(message.data)
                        if not line.inlets and self._socket:
                            self._keep(message.data)
                    elif message.type is WSMsgType.BINARY:
                        dialect.on_binary(message.data)
                    else:
                        fault = sockets.fault_in(message, site)
                        break

    def _keep(self, text: str) -> None:
        """For the next worker, should this one die."""
        if len(self._opening) < _MOST_OPENING and len(text) <= MOST_ABOUT_CHARS:
            self._opening.append(text)
            self._line.site.tell(Call.note_opening, text)
