"""Calls that a gateway registers: Call-ID and SDP in, RTP ports out."""

import asyncio
import ipaddress
import time
from collections.abc import Callable
from dataclasses import fields as dataclass_fields
from typing import Any

from aiohttp import web

from laidline_stream.base.errors import LaidlineError
from laidline_stream.net.allow import AllowList
from laidline_stream.rtp import RtpCounts, RtpOptions
from laidline_stream.server.calls import Call, on_fault
from laidline_stream.server.gateways.base import parse_object
from laidline_stream.server.gateways.offer import Offer
from laidline_stream.server.hub import Hub
from laidline_stream.server.routes.requests import body_text, checked_call_id, local_host
from laidline_stream.server.shared_port import SharedPort
from laidline_stream.sources.rtp import RtpSource

Reply = dict[str, Any]

RINGING_IDLES = 5  # a call may ring or be on hold for this many times the idle limit

_STREAMS_A_PORT = 8
_PORT_TRIES = 64
_COUNTED = [field.name for field in dataclass_fields(RtpCounts)]


async def run_counted(source: RtpSource, hub: Hub, call: Call | None = None) -> None:
    """Run `source`, keeping the metrics and the call's idle clock up to date."""
    seen = RtpCounts()

    def count() -> None:
        counts = source.counts
        if call and counts.datagrams - counts.refused > seen.datagrams - seen.refused:
            call.heard_at = time.monotonic()
        for kind in _COUNTED:
            if more := getattr(counts, kind) - getattr(seen, kind):
                hub.metrics.datagrams.labels("all" if kind == "datagrams" else kind).inc(more)
                setattr(seen, kind, getattr(counts, kind))

    intake = call or SharedPort(hub)
    on_fault.set(intake.fail)
    running = asyncio.create_task(source.run(intake))
    stop_ticks = hub.pipeline.on_tick(count)
    try:
        await asyncio.wait([running])
    finally:
        stop_ticks()
        source.stop()
        await running
        count()


class Registrations:
    def __init__(self, hub: Hub) -> None:
        self._hub = hub
        self._replies: dict[tuple[str, str], asyncio.Task[Reply]] = {}
        self._turn = 0

    def routes(self) -> list[web.RouteDef]:
        return [web.post("/calls", self._register)]

    async def _register(self, request: web.Request) -> web.Response:
        fields = parse_object(await body_text(request))
        if fields is None or not isinstance(sdp := fields.get("sdp"), str):
            raise LaidlineError('send a JSON object, as in {"call_id": "a84b", "sdp": "v=0..."}')
        key = (checked_call_id(fields.get("call_id")), sdp)

        async def live(call: Call, reply: Callable[[Reply], None]) -> None:
            call.call_id = key[0]
            call.idle_seconds *= RINGING_IDLES
            try:
                await self._listen(call, sdp, local_host(request), reply)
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
        self, call: Call, sdp: str, reached_host: str, reply: Callable[[Reply], None]
    ) -> None:
        hub, offer = self._hub, Offer(sdp)
        host = hub.settings.rtp[0] if hub.settings.rtp else reached_host
        AllowList(hub.settings.allow).require_for(host)
        sources: list[RtpSource] = []
        try:
            for options in offer.accepted:
                sources.append(await self._bound(call, host, options))
            ports = [(await source.bind())[1] for source in sources]
            if ipaddress.ip_address(host).is_unspecified:
                host = reached_host
            where = {"host": host, "port": ports[0], "ports": ports}
            reply({"call_id": call.call_id, **where, "sdp": offer.answer(host, ports)})
            async with asyncio.TaskGroup() as group:
                for source in sources:
                    group.create_task(run_counted(source, hub, call))
        finally:
            for source in sources:
                source.close()

    async def _bound(self, call: Call, host: str, options: RtpOptions) -> RtpSource:
        settings = self._hub.settings
        for _ in range(min(len(settings.rtp_ports), _PORT_TRIES)):
            self._turn += 1  # in rotation, so that an ended call's stragglers reach no new call
            source = RtpSource(
                host,
                settings.rtp_ports[self._turn % len(settings.rtp_ports)],
                options=options,
                allow=settings.allow,
                call_id=call.call_id,
                max_streams=_STREAMS_A_PORT,
                idle_seconds=call.idle_seconds,
            )
            try:
                await source.bind()
            except LaidlineError:
                continue
            return source
        raise self._hub.refusal("ports", "no RTP port is free")
