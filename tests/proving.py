"""An issuer on a thread of its own, and speech to ask it about."""

import asyncio
import json
import threading
from contextlib import contextmanager
from functools import cache
from urllib.request import ProxyHandler, build_opener

import numpy as np

from laidline_sims.forgery import attacks
from laidline_stream import Summary
from laidline_stream.carriers import load_carrier
from laidline_stream.server.server import Server
from laidline_stream.server.settings import Settings
from support import KEY, clock, mark, speech

ANY_PORT = ("127.0.0.1", 0)
WORD = KEY.seal(77)


@cache
def _marked(seconds, date):
    return mark(speech(8000, seconds), clock=lambda: date)


def genuine(seconds=10, age=0):
    """The same throughout one test, and fresh in the next."""
    return _marked(seconds, clock() - age)


def loot(seconds):
    other, rng = speech(8000, seconds, 2), np.random.default_rng(0)
    return attacks.Loot(load_carrier("ripple"), genuine(seconds), other, rng, speech(8000, seconds))


def copied():
    """A copy takes 6 to 11 s to show, depending on the date's pad."""
    return attacks.copy(loot(18)).audio


def names(events):
    return [event.event for event in events]


class Served:
    def __init__(self, server, folder):
        self.server, self.urls, self.events = server, server.urls, []
        self.card, self.signing_key = folder / "card.json", server.hub.settings.signing_key
        server.hub.sinks.append(self.events.append)

    def get(self, path, data=None, **headers):
        opener = build_opener(ProxyHandler({}))
        opener.addheaders = list(headers.items())
        with opener.open(self.urls["http"] + path, data) as reply:
            return reply.read()

    def save_card(self, path=None, **changes):
        fields = json.loads(self.get("/.well-known/laidline-issuer"))
        (path := path or self.card).write_text(json.dumps(fields | changes))
        return path

    async def summaries(self, count):
        async with asyncio.timeout(60):
            while sum(isinstance(event, Summary) for event in self.events) < count:  # noqa: ASYNC110
                await asyncio.sleep(0.02)
        return [event for event in self.events if isinstance(event, Summary)]


@contextmanager
def served(folder, keys=(KEY,), trust=None, **settings):
    """A server with its own ledger, signing key and saved card in `folder`."""
    folder.mkdir(exist_ok=True)
    own = {"db": f"sqlite:///{folder}/ledger.sqlite", "signing_key": folder / "signing.json"}
    chosen = Settings(http=ANY_PORT, rtp=ANY_PORT, **own | settings)
    server, loop = Server(chosen, lambda: keys, carrier="ripple", trust=trust), asyncio.EventLoop()
    (thread := threading.Thread(target=loop.run_forever)).start()
    try:
        asyncio.run_coroutine_threadsafe(server.__aenter__(), loop).result()
        try:
            (running := Served(server, folder)).save_card()
            yield running
        finally:
            asyncio.run_coroutine_threadsafe(server.__aexit__(), loop).result()
    finally:
        loop.call_soon_threadsafe(loop.stop)
        thread.join()
        loop.close()
