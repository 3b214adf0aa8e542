"""What operators ask: the event feed, health and metrics."""

import asyncio
import json
from collections.abc import Callable
from contextlib import suppress

from aiohttp import web
from prometheus_client import generate_latest

from laidline_stream.server.connections import SHORTAGE, descriptors_are_short
from laidline_stream.server.feed import Subscription
from laidline_stream.server.hub import Hub

MAX_FEED_READERS = 100
FEED_EVENTS = 10_000  # unread, before a reader is cut off

_AILMENTS = {"ledger": "the ledger is unavailable", "ids": "ids are running low"}
_KEEPALIVE_SECONDS = 15
_METRICS_TYPE = "text/plain; version=0.0.4; charset=utf-8"


class Status:
    def __init__(self, hub: Hub, reload_keys: Callable[[], object]) -> None:
        self._hub = hub
        self._reload_keys = reload_keys

    def routes(self) -> list[web.RouteDef]:
        return [
            web.get("/events", self._events, allow_head=False),
            web.get("/health", self._health),
            web.get("/metrics", self._metrics),
            web.post("/keys/reload", self._reload),
        ]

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
        reasons = [name for name, so in now.items() if so or self._hub.refusal.lately(name)]
        # In words of our own, since this route needs no token. The log has the cause.
        keeper = self._hub.keeper
        ails = {"ledger": keeper.trouble, "ids": keeper.ids_are_low}
        if reasons or any(ails.values()):
            status = "refusing calls" if reasons else _AILMENTS[next(n for n in ails if ails[n])]
            reasons += [name for name, so in ails.items() if so]
            return web.json_response({"status": status, "reasons": reasons})
        return web.json_response({"status": "ok"})

    async def _metrics(self, request: web.Request) -> web.Response:
        body = generate_latest(self._hub.metrics.registry)
        return web.Response(body=body, headers={"Content-Type": _METRICS_TYPE})

    async def _reload(self, request: web.Request) -> web.Response:
        self._reload_keys()
        keyring = self._hub.streams.keyring
        return web.json_response({"keys": len(keyring), "issuers": keyring.issuers})
