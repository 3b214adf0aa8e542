"""/streams/pcm: plain audio in, and its events out."""

import asyncio
import json
from contextlib import suppress
from itertools import count

from aiohttp import WSMsgType, web

from laidline_stream.base.events import Event, Summary
from laidline_stream.server.access import GRANTED
from laidline_stream.server.gateways.base import parse_object
from laidline_stream.server.gateways.track import Track
from laidline_stream.server.hub import Hub
from laidline_stream.server.line import Line
from laidline_stream.server.routes import sockets
from laidline_stream.server.routes.requests import checked_call_id, wire_in
from laidline_stream.server.scopes import Scope

ROUTE = "pcm"

_MESSAGES_A_TURN = 128


class PcmStreams:
    def __init__(self, hub: Hub) -> None:
        self._hub = hub

    def routes(self) -> list[web.RouteDef]:
        return [web.get(f"/streams/pcm{end}", self._stream, allow_head=False) for end in ("", "/")]

    async def _stream(self, request: web.Request) -> web.StreamResponse:
        wire, socket = wire_in(request), sockets.new_socket(request)
        call_id = checked_call_id(request.query["call_id"]) if "call_id" in request.query else None
        events: asyncio.Queue[Event] = asyncio.Queue()

        def publish(event: Event) -> None:
            self._hub.publish(event)
            events.put_nowait(event)

        telling = asyncio.create_task(self._tell(socket, events, Scope.READ in request[GRANTED]))
        try:
            async with self._hub.call(ROUTE) as call:
                call.call_id = call_id
                await socket.prepare(request)
                call.accepted = True
                with (line := Line(call)).at(call):
                    track = Track(line, line.stream_name(), lambda: wire)
                    track.inlets[0].on_event = publish
                    with line.reading(track.flush, track.close), suppress(ConnectionError):
                        await self._read(socket, line, track, request)
            if socket.prepared and not socket.closed:
                await asyncio.wait([telling], timeout=self._hub.settings.idle_seconds)
        finally:
            telling.cancel()
        return await sockets.close(socket, call)

    async def _read(
        self, socket: web.WebSocketResponse, line: Line, track: Track, request: web.Request
    ) -> None:
        second = track.wire.frame_bytes * track.wire.sample_rate
        for turn in count(1):
            if not turn % _MESSAGES_A_TURN:
                await asyncio.sleep(0)  # `receive` never waits while a burst lasts
            message = await socket.receive()
            line.hear(request.transport)
            if message.type is WSMsgType.BINARY:
                for start in range(0, len(message.data), second):
                    track.write(message.data[start : start + second])
                    await line.site.room(track.inlets[0])  # unlike a gateway, this sender can wait
            elif message.type is not WSMsgType.TEXT:
                if fault := sockets.fault_in(message, line.site):
                    track.undecodable(fault)
                return
            elif (parse_object(message.data) or {}).get("event") == "stop":
                return
            else:
                track.malformed()

    async def _tell(
        self, socket: web.WebSocketResponse, events: asyncio.Queue[Event], may_read: bool
    ) -> None:
        with suppress(ConnectionError):
            while True:
                event = await events.get()
                if may_read:
                    await self._hub.ledger.kept()
                    await socket.send_str(json.dumps(event.to_dict()))
                if isinstance(event, Summary):
                    return
