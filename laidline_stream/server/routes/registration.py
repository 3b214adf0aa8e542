"""Calls that a gateway registers: Call-ID and SDP in, RTP ports out."""

import asyncio
import ipaddress
from collections.abc import Callable
from typing import Any

from aiohttp import web

from laidline_stream.base.errors import LaidlineError
from laidline_stream.net.allow import AllowList
from laidline_stream.server.calls import Call
from laidline_stream.server.gateways.base import parse_object
from laidline_stream.server.gateways.offer import Offer
from laidline_stream.server.hub import Hub
from laidline_stream.server.media import Speaker, open_port, post
from laidline_stream.server.routes.requests import body_text, checked_call_id, local_host
from laidline_stream.sip.addresses import MAX_PARTY_CHARS
from laidline_stream.sources.rtp import RtpSource

Reply = dict[str, Any]

RINGING_IDLES = 5  # a call may ring or be on hold for this many times the idle limit


class Registrations:
    def __init__(self, hub: Hub) -> None:
        self._hub = hub
        self._replies: dict[tuple[str, str | None, str], asyncio.Task[Reply]] = {}

    def routes(self) -> list[web.RouteDef]:
        return [web.post("/calls", self._register), web.post("/calls/{call_id:.+}/end", self._end)]

    async def _end(self, request: web.Request) -> web.Response:
        """For clients that cannot send DELETE, such as Kamailio's."""
        call_id = request.match_info["call_id"]
        if not (calls := [c for c in self._hub.calls if (c.route, c.call_id) == ("rtp", call_id)]):
            raise web.HTTPNotFound(text="no such registered call")
        await self._hub.end_calls(calls, "ended by request")
        return web.Response(status=204)

    async def _register(self, request: web.Request) -> web.Response:
        fields = parse_object(await body_text(request))
        if fields is None or not isinstance(sdp := fields.get("sdp"), str):
            raise LaidlineError('send a JSON object, as in {"call_id": "a84b", "sdp": "v=0..."}')
        party = fields.get("party")
        if party is not None and not (isinstance(party, str) and 0 < len(party) <= MAX_PARTY_CHARS):
            raise LaidlineError(f"party must be a string of 1 to {MAX_PARTY_CHARS} characters")
        key = (checked_call_id(fields.get("call_id")), party, sdp)

        async def live(call: Call, reply: Callable[[Reply], None]) -> None:
            call.call_id = key[0]
            call.idle_seconds *= RINGING_IDLES
            try:
                await self._listen(call, sdp, party, local_host(request), reply)
            finally:
                if call.accepted:
                    del self._replies[key]

        async def start() -> Reply:
            try:
                return await self._hub.start_call("rtp", live)
            except Exception:
                del self._replies[key]
                raise

        # A retry gets the same ports, even while they are still being opened.
        if not (retry := key in self._replies):
            self._replies[key] = asyncio.create_task(start())
        reply = await asyncio.shield(self._replies[key])
        return web.json_response(reply, status=200 if retry else 201)

    async def _listen(
        self,
        call: Call,
        sdp: str,
        party: str | None,
        reached_host: str,
        reply: Callable[[Reply], None],
    ) -> None:
        hub, offer = self._hub, Offer(sdp)
        host = hub.settings.rtp[0] if hub.settings.rtp else reached_host
        AllowList(hub.settings.allow).require_for(host)
        sources: list[RtpSource] = []
        try:
            for options in offer.accepted.values():
                sources.append(await open_port(hub, call, host, options, one_party=bool(party)))
            ports = [(await source.bind())[1] for source in sources]
            if ipaddress.ip_address(host).is_unspecified:
                host = reached_host
            where = {"host": host, "port": ports[0], "ports": ports}
            reply({"call_id": call.call_id, **where, "sdp": offer.answer(host, ports)})
            name = call.stream_name() if party else None
            async with asyncio.TaskGroup() as group:
                for source in sources:
                    group.create_task(post(hub, call, source, Speaker(party, name=name)).run())
        finally:
            for source in sources:
                source.close()
