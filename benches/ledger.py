"""The ledger on SQLite and on a PostgreSQL server of its own.

python benches/ledger.py outage   # a webhook receiver is away for 10 minutes
python benches/ledger.py kills    # 20 times `kill -9`, under calls and while ids are taken
python benches/ledger.py search   # searches, traces and the page, among a million calls
python benches/ledger.py cpu      # the ledger's share of the server's CPU time
"""

import argparse
import asyncio
import json
import os
import random
import shutil
import signal
import statistics
import sys
import tempfile
import time
from contextlib import AsyncExitStack
from itertools import count
from pathlib import Path

import aiohttp
import numpy as np
from playwright.async_api import async_playwright

sys.path.pop(0)  # or this file would hide tests/ledger
sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))

from gateways import script, send
from laidline_stream.ledger import Ledger, Search, tables
from ledger import trials
from ledger.records import heard
from postgres import running_postgres
from support import mark, speech

# Runs `serve`, adding up the CPU time of the ledger's threads and of its work on the event loop.
METERED = """
import signal, sys, threading, time
from laidline_stream.cli.main import main
from laidline_stream.ledger import Record, writer
spent, inside = [], threading.local()
def meter(owner, name, wanted=lambda self: True):
    plain = getattr(owner, name)
    def metered(self, *args, **options):
        if getattr(inside, "so", False) or not wanted(self):
            return plain(self, *args, **options)
        inside.so, began = True, time.thread_time()
        try:
            return plain(self, *args, **options)
        finally:
            inside.so = False
            spent.append(time.thread_time() - began)
    setattr(owner, name, metered)
meter(writer.Writer, "_write")
meter(threading.Thread, "run", lambda thread: "off_loop" in repr(thread._target))
for name in ("__init__", "add_stream", "add", "end"):
    meter(Record, name)
signal.signal(signal.SIGUSR1, lambda *_: print(sum(spent), time.process_time(), file=sys.stderr))
sys.exit(main())
"""

# When the page has drawn its list of calls, in ms since the navigation began.
DRAWN = """window.drawn = new Promise((resolve) => new MutationObserver(() => {
    if (document.querySelector(".call, .empty")) resolve(performance.now());
}).observe(document, { childList: true, subtree: true }))"""


async def outage(new_db, folder, args):
    reported, lost, behind = await trials.outage(new_db(), folder, args.seconds, pause=6)
    return f"{reported} events, {lost} lost in {args.seconds} s; the other receiver lacked {behind}"


async def kills(new_db, folder, args):
    events, ids, faults = await trials.kills(new_db(), folder, args.kills, takers=2)
    counts = ", ".join(f"{n} {fault}" for fault, n in faults.items())
    return f"{args.kills} kills, {events} events reported, {ids} ids issued: {counts}"


async def cpu(new_db, folder, args):
    """Calls of 30 s in real time, which start one after another. One in ten is marked."""
    plain = speech(8000, 30)
    audio = [mark(plain), plain]
    scripts = [script("twilio", samples) for samples in audio]
    scripts = [[json.dumps(message) for message in messages] for messages in scripts]

    async def call(http, n):
        await asyncio.sleep(15 * n / args.calls)
        messages, began = scripts[n % 10 > 0], time.monotonic()
        async with http.ws_connect(f"/streams/twilio?call_id={n}") as ws:
            for first in range(0, len(messages), 5):
                await send(ws, messages[first : first + 5])
                await asyncio.sleep(began + first / 50 - time.monotonic())

    async def reading(process):
        process.send_signal(signal.SIGUSR1)
        return np.array((await process.stderr.readline()).split(), float)

    command = [sys.executable, "-c", METERED]
    async with (
        trials.Receiver() as receiver,
        trials.serving(new_db(), folder, [], *args.webhook * [receiver], command=command) as served,
        aiohttp.ClientSession(served[1], connector=aiohttp.TCPConnector(limit=0)) as http,
    ):
        before = await reading(served[0])
        await asyncio.gather(*(call(http, n) for n in range(args.calls)))
        await asyncio.sleep(1.5)
        ours, whole = await reading(served[0]) - before
    return f"{ours:.2f} s of {whole:.1f} s: adds {100 * ours / (whole - ours):.1f} %"


def fill(ledger, calls, began):
    """A call a second, each a copy of a real record. Every other one issued the id it holds."""
    key = heard(ledger, "CALL", 123456789, "verified").key
    ledger.writer.flush().result()
    with ledger.database.reading() as connection:
        bodies = {
            table: [row.body for row in connection.execute(table.select())]
            for table in (tables.calls, tables.streams, tables.events)
        }
    keys = [tables.key_floor(began + n) + f"{n:016x}" for n in range(calls)]

    def rows(table):
        for n, k in enumerate(keys):
            if table is tables.calls:
                body = bodies[table][0].replace(key, k).replace("CALL", f"call-{n}")
                verdict = "verified" if n % 1000 else "undecodable"
                yield k, "call", f"call-{n}", f"ref-{n}", f"rtp/{n}", verdict, began + n, body
            elif table is tables.streams:
                yield k, 0, bodies[table][0]
            elif table is tables.events:
                yield from ((k, 0, number, body) for number, body in enumerate(bodies[table]))
            else:
                yield k, 7, n // 2, "heard" if n % 2 else "issued", began + n

    for table in (*bodies, tables.ids):
        with ledger.database.writing() as connection:
            cursor = connection.connection.cursor()
            if ledger.database.path:
                places = ",".join("?" * len(table.columns))
                cursor.executemany(f"INSERT INTO {table.name} VALUES ({places})", rows(table))
            else:
                with cursor.copy(f"COPY {table.name} FROM STDIN") as copy:
                    for row in rows(table):
                        copy.write_row(row)
                cursor.execute(f"ANALYZE {table.name}")  # as autovacuum would have
            connection.connection.commit()  # SQLAlchemy has seen none of it


async def openings(ledgers, folder):
    """Opens the page on a server for each ledger in turn, so that all meet the same load."""
    async with AsyncExitStack() as stack:
        playwright = await stack.enter_async_context(async_playwright())
        flags = ["--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"]
        path = shutil.which("chromium")
        page = await (await playwright.chromium.launch(executable_path=path, args=flags)).new_page()
        await page.add_init_script(DRAWN)
        urls, took = {}, {name: [] for name in ledgers}
        for name, db in ledgers.items():
            _, urls[name] = await stack.enter_async_context(trials.serving(db, folder, []))
        for _ in range(20):
            for name, url in urls.items():
                await page.goto(url)
                took[name].append(await page.evaluate("drawn"))
                assert await page.locator(".call").count() == (0 if name == "empty" else 50)
    return took


async def search(new_db, folder, args):
    began, chance, took = time.time() - args.stored - 60, random.Random(0), {}
    with Ledger(db := new_db()) as ledger:

        def find(most=100, **search):
            return ledger.find(Search(**search), most, 32)

        def timed(name, question):
            took[name] = []
            for _ in range(20):
                n, start = chance.randrange(args.stored), time.perf_counter()
                assert question(n), name
                took[name].append(1000 * (time.perf_counter() - start))

        fill(ledger, args.stored, began)
        timed("first page", lambda n: find())
        timed("a deep page", lambda n: find(before=tables.key_floor(began + n + 1)))
        timed("call id", lambda n: find(q=f"call-{n}"))
        timed("reference", lambda n: find(q=f"ref-{n}"))
        timed("payload id", lambda n: find(q=str(n // 2)))
        timed("id and verdict", lambda n: find(q=str(n // 2), verdict="verified"))
        timed("rare verdict", lambda n: find(verdict="undecodable"))
        timed("verdict and day", lambda n: find(verdict="verified", since=began + n - 86400))
        timed("latest by call id", lambda n: ledger.latest(f"call-{n}"))
        timed("trace", lambda n: ledger.trace(7, n // 2)[0])
    with Ledger(few := new_db()) as ledger:
        fill(ledger, 100, began)
        timed("first page of 100 calls", lambda n: find())
    opened = await openings({"empty": new_db(), "100 calls": few, "full": db}, folder)
    took |= {f"browser, {name}": times for name, times in opened.items()}
    lines = [
        f"\n  {name:24} {statistics.median(times):6.1f} ms, worst {max(times):.1f}"
        for name, times in took.items()
    ]
    return f"{args.stored} calls" + "".join(lines)


async def main(args, folder):
    async def run(name):
        (own := folder / name).mkdir()
        print(f"{name}: {await globals()[args.what](makers[name], own, args)}", flush=True)

    with running_postgres() as postgres:
        files = (f"sqlite:///{folder}/{n}.sqlite" for n in count())
        makers = {"sqlite": files.__next__, "postgresql": postgres.new_url}
        if args.what == "outage":
            await asyncio.gather(*map(run, args.db or makers))
        else:
            for name in args.db or makers:
                await run(name)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("what", choices=["outage", "kills", "search", "cpu"])
    parser.add_argument("--db", action="append", choices=["sqlite", "postgresql"])
    parser.add_argument("--seconds", type=int, default=600)
    parser.add_argument("--kills", type=int, default=20)
    parser.add_argument("--stored", type=int, default=1_000_000)
    parser.add_argument("--calls", type=int, default=100)
    parser.add_argument("--webhook", action="store_true", help="with `cpu`: send each event too")
    with tempfile.TemporaryDirectory() as folder:
        os.environ["XDG_STATE_HOME"] = folder
        asyncio.run(main(parser.parse_args(), Path(folder)))
