"""A worker process. It scores the server's rounds, and runs jobs on sockets that it is handed."""

import asyncio
import os
import signal
import socket
import sys
import time
from collections.abc import Callable
from contextlib import suppress

from laidline_stream.live.hosting import Host
from laidline_stream.live.jobs import route_fault
from laidline_stream.live.link import Keys, Link, Reply, Round
from laidline_stream.live.pipeline import Pipeline
from laidline_stream.reading.scorer import Scorer
from laidline_stream.system.process import RELOAD_SIGNALS


def main() -> None:
    # A terminal or a service manager signals every process, and draining still needs us.
    for number in (signal.SIGINT, signal.SIGTERM, *RELOAD_SIGNALS):
        signal.signal(number, signal.SIG_IGN)
    with suppress(EOFError, ConnectionError):  # the server has gone
        asyncio.new_event_loop().run_until_complete(_serve())
    os._exit(0)  # with it, the jobs have no one to report to


async def _serve() -> None:
    asyncio.get_running_loop().set_exception_handler(route_fault)
    messages, carrier = socket.socket(fileno=0), socket.socket(fileno=int(sys.argv[1]))
    link = Link(*await asyncio.open_connection(sock=messages), carrier)
    options, prepare = await link.receive()
    prepare()

    def cpu_seconds() -> float:
        return time.process_time() - ready_at

    host = Host(link, cpu_seconds)
    host.pipeline = await Pipeline(scoring=host, **options).__aenter__()  # it ends with the process
    streams, ready_at = host.pipeline.streams, time.process_time()
    scorer = Scorer(streams.scorer.settings, streams.scorer.trace)
    link.send("ready")
    try:
        async with asyncio.TaskGroup() as tasks:
            tasks.create_task(host.pipeline.wait_closed())  # which it does only by failing
            while True:
                match message := await link.receive():
                    case Keys():
                        streams.keyring.replace(message.keys)
                    case Round():
                        tasks.create_task(_score(scorer, message, link, cpu_seconds))
                    case _:
                        host.take(message)
    except* EOFError, ConnectionError:
        pass


async def _score(
    scorer: Scorer, round: Round, link: Link, cpu_seconds: Callable[[], float]
) -> None:
    batches = scorer.score(round.portions)
    left = len(round.portions)
    while left:
        outcomes = await asyncio.to_thread(batches.__next__)
        left -= len(outcomes)
        link.send(Reply(outcomes, cpu_seconds()))
