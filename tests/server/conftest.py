import asyncio
from contextlib import AsyncExitStack

import aiohttp
import pytest
from aiohttp import web
from aiohttp.test_utils import TestServer

from gateways import send
from laidline_stream import Summary
from laidline_stream.server.server import Server
from laidline_stream.server.settings import Settings
from support import KEY, mark, speech

ANY_PORT = ("127.0.0.1", 0)


class Running:
    """A server in this process, a client for it, and the events so far."""

    def __init__(self, server, http):
        self.server, self.http, self.urls, self.events = server, http, server.urls, []
        server.hub.sinks.append(self.events.append)

    async def until(self, condition):
        async with asyncio.timeout(60):
            while not (result := condition()):  # noqa: ASYNC110
                await asyncio.sleep(0.01)
        return result

    async def summaries(self, count=1):
        def found():
            return [event for event in self.events if isinstance(event, Summary)]

        await self.until(lambda: len(found()) >= count)
        return sorted(found(), key=lambda event: event.stream)

    async def call(self, path, messages, streams=1, **options):
        """Play one WebSocket call, and return its summaries."""
        self.events.clear()
        async with self.http.ws_connect(f"/streams/{path}", **options) as ws:
            await send(ws, messages)
        return await self.summaries(streams)

    async def get(self, path, **query):
        return await (await self.http.get(path, params=query)).json()

    def metric(self, name, **labels):
        return self.server.hub.metrics.registry.get_sample_value(f"laidline_{name}", labels)


@pytest.fixture(autouse=True)
def _an_empty_ledger(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path / "state"))


@pytest.fixture
async def receiver():
    """Answers webhooks with `statuses`, then with 200."""

    async def receive(request):
        server.received.append((request.headers, await request.read()))
        return web.Response(status=server.statuses.pop(0) if server.statuses else 200)

    app = web.Application()
    app.router.add_post("/", receive)
    async with TestServer(app, host="127.0.0.1") as server:
        server.received, server.statuses, server.url = [], [], str(server.make_url("/"))
        yield server


@pytest.fixture
async def start():
    async with AsyncExitStack() as stack:

        async def start(load_keys=lambda: [KEY], **options):
            options = {"http": ANY_PORT, "rtp": ANY_PORT, "audiosocket": ANY_PORT, **options}
            server = Server(Settings(**options), load_keys, carrier="ripple")
            await stack.enter_async_context(server)
            http = await stack.enter_async_context(aiohttp.ClientSession(server.urls["http"]))
            return Running(server, http)

        yield start


@pytest.fixture
async def running(start):
    return await start()


@pytest.fixture(scope="session")
def plain():
    return speech(8000, 8)


@pytest.fixture
def marked(plain):
    return mark(plain)
