"""A real server under calls, killed or cut off from its receiver. The benchmark runs them long."""

import asyncio
import json
import os
import random
import socket
import sys
import time
from asyncio.subprocess import PIPE
from contextlib import asynccontextmanager, suppress
from itertools import count

import aiohttp
from aiohttp import web

from gateways import script, send
from laidline_stream.ledger import Ledger, Search
from support import COMMAND, KEY, mark, speech

_TAKING = """
import sys
from laidline_stream.ledger import Ledger
ledger = Ledger(sys.argv[1])
while True:
    print(ledger.record("mark").issue(7), flush=True)
"""
TAKER = [sys.executable, "-c", _TAKING]  # prints fresh ids without pause


class Receiver:
    """Keeps its port while it is away, when it refuses connections."""

    def __init__(self):
        self.events = {}  # by delivery, in order of first arrival
        self._socket = socket.socket()
        self._socket.bind(("127.0.0.1", 0))
        self.url = f"http://127.0.0.1:{self._socket.getsockname()[1]}/"

    async def __aenter__(self):
        self._runner = web.ServerRunner(web.Server(self._receive))
        await self._runner.setup()
        await web.SockSite(self._runner, self._socket).start()
        return self

    async def __aexit__(self, *exception):
        await self._runner.cleanup()

    async def _receive(self, request):
        with suppress(ConnectionError):
            self.events.setdefault(request.headers["Laidline-Delivery"], await request.json())
        return web.Response()

    async def missing(self, reported, patience):
        """How many of them never came. Those that came must be in order for each stream."""
        with suppress(TimeoutError):
            async with asyncio.timeout(patience):
                while lacking(reported, self.events.values()):  # noqa: ASYNC110
                    await asyncio.sleep(0.2)
        last = {}
        for event in self.events.values():
            stream = event.get("call_id"), event["stream"]  # every call uses the same names
            assert last.get(stream, 0) <= event["t"], event
            last[stream] = event["t"] + 1e9 * (event["event"] == "summary")
        return lacking(reported, self.events.values())


def lacking(wanted, found):
    return len(set(map(json.dumps, wanted)) - set(map(json.dumps, found)))


@asynccontextmanager
async def serving(db, folder, reported, *receivers, command=COMMAND):
    """Yields the process and its URL. `reported` gains each event that it prints."""
    if not (key := folder / "trial.key").exists():
        KEY.save(key)
    options = ["--json", "--carrier=ripple", "--http=127.0.0.1:0", f"--key={key}", f"--db={db}"]
    options += [f"--webhook={receiver.url}" for receiver in receivers]
    environment = {**os.environ, "LAIDLINE_WEBHOOK_SECRET": "hush"}
    process = await asyncio.create_subprocess_exec(
        *command, "serve", *options, stdout=PIPE, stderr=PIPE, env=environment
    )

    async def read():
        async for line in process.stdout:
            if line.endswith(b"\n"):
                reported.append(json.loads(line))

    reading = asyncio.create_task(read())
    try:
        said = [(await process.stderr.readline()).decode()]
        while not (line := said[-1]).startswith("listening on"):  # a webhook may fail before that
            assert line, said
            said.append((await process.stderr.readline()).decode())
        yield process, line.split()[2]
    finally:
        with suppress(ProcessLookupError):
            process.terminate()
        await asyncio.gather(reading, process.wait())


async def call_forever(url, prefix, pause):
    audio = mark(speech(8000, 3), clock=time.time)
    with suppress(aiohttp.ClientError, ConnectionError):
        async with aiohttp.ClientSession(url) as http:
            for n in count():
                async with http.ws_connect("/streams/twilio") as ws:
                    await send(ws, script("twilio", audio, f"{prefix}-{n}"))
                    await asyncio.sleep(pause)


@asynccontextmanager
async def taking(db, ids, takers):
    """Processes that take ids, and are killed on leaving. `ids` gains each one that they print."""
    processes = [
        await asyncio.create_subprocess_exec(*TAKER, db, stdout=PIPE) for _ in range(takers)
    ]
    reading = []
    try:
        for process in processes:
            ids.append(int(await process.stdout.readline()))
            reading.append(asyncio.create_task(process.stdout.read()))
        yield
    finally:
        for process in processes:
            process.kill()
        for printed in await asyncio.gather(*reading):
            ids += map(int, printed.split(b"\n")[:-1])
        await asyncio.gather(*(process.wait() for process in processes))


async def kills(db, folder, times, takers=0, patience=60):
    """Returns how many events were reported and ids issued, and a count of each kind of fault."""
    reported, ids, chance = [], [], random.Random(0)
    async with Receiver() as receiver:
        for n in range(times):
            async with (
                serving(db, folder, reported, receiver) as (process, url),
                taking(db, ids, takers),
            ):
                calls = [call_forever(url, f"{n}-{line}", 0.15) for line in range(3)]
                calling = asyncio.gather(*calls)
                enough = len(reported) + chance.randint(10, 30)
                while len(reported) < enough:  # noqa: ASYNC110
                    await asyncio.sleep(0.001)
                await asyncio.sleep(chance.choice([0, chance.uniform(0, 0.1)]))
                process.kill()
            await calling
        async with serving(db, folder, [], receiver) as (_, url), aiohttp.ClientSession() as http:
            listed = await (await http.get(f"{url}/calls?limit=2000")).json()
            assert not any(s["live"] for call in listed["calls"] for s in [call, *call["streams"]])
            undelivered = await receiver.missing(reported, patience)
    with Ledger(db) as ledger:
        records = ledger.find(Search(), 10**6)
    kept = [event for r in records for stream in r["streams"] for event in stream["events"]]
    recorded = [id["id"] for r in records for id in r["ids"] if id["role"] == "issued"]
    faults = {
        "events not kept": lacking(reported, kept),
        "events not delivered": undelivered,
        "ids not recorded": lacking(ids, recorded),
        "ids issued twice": max(len(each) - len(set(each)) for each in (ids, recorded)),
    }
    return len(reported), len(ids), faults


async def outage(db, folder, seconds, pause):
    """One receiver of two is away, and the server restarts half way.

    Returns how many events were reported, and how many each receiver lacks: the well one's count
    is taken before the other returns.
    """
    reported, away = [], Receiver()
    async with Receiver() as well:
        for half in range(2):
            async with serving(db, folder, reported, away, well) as (_, url):
                with suppress(TimeoutError):
                    await asyncio.wait_for(call_forever(url, half, pause), seconds / 2)
                if half:
                    await asyncio.sleep(1)
                    behind = await well.missing(reported, 2)
                    async with away:
                        lost = await away.missing(reported, 120)
    return len(reported), lost, behind
