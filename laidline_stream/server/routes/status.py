"""What operators ask: calls, the event feed, health and metrics."""

import asyncio
import json
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from aiohttp import web
from prometheus_client import generate_latest

from laidline_stream.base.errors import LaidlineError
from laidline_stream.server.board import CallRecord, Entry
from laidline_stream.server.connections import SHORTAGE, descriptors_are_short
from laidline_stream.server.feed import Subscription
from laidline_stream.server.hub import Hub

MAX_FEED_READERS = 100
FEED_EVENTS = 10_000  # unread, before a reader is cut off

_KEEPALIVE_SECONDS = 15
_METRICS_TYPE = "text/plain; version=0.0.4; charset=utf-8"


def _call(call: CallRecord, entries: list[Entry]) -> dict[str, Any]:
    streams = [entry.to_dict() for entry in entries]
    live = call.holders > 0 or any(stream["live"] for stream in streams)
    return {"call_id": call.call_id, "live": live, "streams": streams}


class Status:
    def __init__(self, hub: Hub, reload_keys: Callable[[], object]) -> None:
        self._hub = hub
        self._reload_keys = reload_keys

    def routes(self) -> list[web.RouteDef]:
        return [
            web.get("/calls", self._calls),
            web.get("/calls/{call_id:.+}", self._one_call),
            web.delete("/calls/{call_id:.+}", self._end_call),
            web.get("/events", self._events, allow_head=False),
            web.get("/health", self._health),
            web.get("/metrics", self._metrics),
            web.post("/keys/reload", self._reload),
        ]

    async def _calls(self, request: web.Request) -> web.Response:
        limit = request.query.get("limit", "100")
        if not (limit.isdecimal() and len(limit) < 10):
            raise LaidlineError("limit must be a whole number")
        hub = self._hub
        calls = [
            _call(call, sorted(entries, key=lambda entry: entry.name))
            for call, entries in list(hub.board.calls().items())[: int(limit)]
        ]
        keys = {"issuers": hub.streams.keyring.issuers}
        carriers = [carrier.name for carrier in hub.streams.carriers]
        return web.json_response(
            {"active": hub.active, "carriers": carriers, **keys, "calls": calls}
        )

    def _named(self, request: web.Request) -> CallRecord:
        if call := self._hub.board.latest(request.match_info["call_id"]):
            return call
        raise web.HTTPNotFound(text="no such call")

    async def _one_call(self, request: web.Request) -> web.Response:
        call = self._named(request)
        return web.json_response(_call(call, self._hub.board.streams_of(call)))

    async def _end_call(self, request: web.Request) -> web.Response:
        """Answers once the verdicts are in."""
        hub, call = self._hub, self._named(request)
        holders = (c for c in hub.calls if c.call_id == request.match_info["call_id"])
        await hub.end_calls(holders, "ended by request")
        for entry in (entries := hub.board.streams_of(call)):
            if entry.inlet:
                entry.inlet.close()
            await entry.ended.wait()
        return web.json_response(_call(call, entries))

    async def _events(self, request: web.Request) -> web.StreamResponse:
        if descriptors_are_short():
            raise self._hub.refusal(*SHORTAGE)
        if len(self._hub.feed) > MAX_FEED_READERS:
            raise self._hub.refusal(
                "readers", f"the limit of {MAX_FEED_READERS} readers is reached"
            )
        headers = {"Content-Type": "text/event-stream", "X-Accel-Buffering": "no"}
        response = web.StreamResponse(headers=headers)
        with self._hub.feed.subscribe(FEED_EVENTS) as events:
            await response.prepare(request)
            with suppress(ConnectionError, TimeoutError, StopAsyncIteration):
                while not events.missed:  # a reader must see a break, never a silent hole
                    message = await self._next_message(events, request.query.get("call_id"))
                    async with asyncio.timeout(self._hub.settings.idle_seconds):
                        await response.write(message)
        response.force_close()
        return response

    @staticmethod
    async def _next_message(events: Subscription, call_id: str | None) -> bytes:
        with suppress(TimeoutError):
            async with asyncio.timeout(_KEEPALIVE_SECONDS):
                while True:
                    event = await anext(events)
                    if call_id in (None, event.call_id):
                        return f"data: {json.dumps(event.to_dict())}\n\n".encode()
        return b": keep-alive\n\n"

    async def _health(self, request: web.Request) -> web.Response:
        if self._hub.draining:
            return web.json_response({"status": "draining"}, status=503)
        if self._hub.settings.workers and not self._hub.workers.ready:
            return web.json_response({"status": "no worker is ready"}, status=503)
        # Still 200: a proxy must go on passing requests about the calls that we have.
        now = {"max_calls": self._hub.full, "descriptors": descriptors_are_short(), "ports": False}
        if reasons := [name for name, so in now.items() if so or self._hub.refusal.lately(name)]:
            return web.json_response({"status": "refusing calls", "reasons": reasons})
        return web.json_response({"status": "ok"})

    async def _metrics(self, request: web.Request) -> web.Response:
        body = generate_latest(self._hub.metrics.registry)
        return web.Response(body=body, headers={"Content-Type": _METRICS_TYPE})

    async def _reload(self, request: web.Request) -> web.Response:
        self._reload_keys()
        keyring = self._hub.streams.keyring
        return web.json_response({"keys": len(keyring), "issuers": keyring.issuers})
