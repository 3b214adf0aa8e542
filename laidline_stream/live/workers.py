"""Scoring in worker processes. A stream stays on one worker, and moves only if that one dies."""

import asyncio
import logging
import math
import os
import pickle
import socket
import sys
import time
from collections import defaultdict
from contextlib import closing, suppress
from dataclasses import dataclass, field
from typing import Any

from laidline_stream.base.errors import LaidlineError
from laidline_stream.live.scoring import Report
from laidline_stream.live.worker import LENGTH, Reply, Request, framed
from laidline_stream.payload.keys import Key
from laidline_stream.reading.inlet import Inlet
from laidline_stream.reading.scorer import Portion
from laidline_stream.reading.timeline import Audio
from laidline_stream.streams import StreamSet

HUNG_SECONDS = 20.0  # a round may take this long, plus the length of all its audio
START_SECONDS = 300.0  # the first start compiles kernels
DIED = "a worker died, and the evidence that it held was lost"

_RESPAWN_SECONDS = 0.5
_FAILED_STARTS = 5  # in a row, with no worker left, before the server gives up
_COMMAND = (sys.executable, "-P", "-c", "from laidline_stream.live.worker import main; main()")

log = logging.getLogger(__name__)


@dataclass(slots=True, eq=False)
class Worker:
    process: asyncio.subprocess.Process
    link: asyncio.StreamWriter
    inlets: set[Inlet] = field(default_factory=set)
    keys: list[Key] = field(default_factory=list)
    unanswered: int = 0  # portions of its round
    reply_due: float = math.inf
    more: bool = False


async def _receive(reader: asyncio.StreamReader) -> Any:
    (size,) = LENGTH.unpack(await reader.readexactly(LENGTH.size))
    return pickle.loads(await reader.readexactly(size))


class ScoringProcesses:
    """Each worker has one round at a time, and none waits for another."""

    def __init__(self, count: int) -> None:
        self.ready: list[Worker] = []
        self.deaths = 0
        self.cpu_seconds = 0.0
        self._count = count
        self._seats: dict[int, Worker] = {}  # by the inlet's number
        self._failed_starts = 0

    async def start(self, streams: StreamSet, report: Report) -> None:
        self._streams, self._report = streams, report
        self._keepers = [asyncio.create_task(self._keep_one()) for _ in range(self._count)]
        try:
            while len(self.ready) < self._count:
                await asyncio.sleep(0.02)
                self._check(most_failures=0)
        except BaseException:
            await self.stop()
            raise

    async def stop(self) -> None:
        for keeper in self._keepers:
            keeper.cancel()
        await asyncio.wait(self._keepers)

    async def score(self) -> None:
        self._check(most_failures=math.inf if self.ready else _FAILED_STARTS * self._count)
        portions, more = self._streams.take(self._has_idle_worker, live=True)
        now = time.monotonic()
        rounds: defaultdict[Worker, list[Portion]] = defaultdict(list)
        for portion in portions:
            rounds[self._seats[portion.number]].append(portion)
        for worker in self.ready:
            if worker in rounds:
                worker.more = more
                self._send(worker, rounds[worker], now)
            elif now > worker.reply_due:
                worker.link.transport.abort()  # its keeper then kills it

    def _check(self, most_failures: float) -> None:
        for keeper in self._keepers:
            if keeper.done():
                keeper.result()
        if self._failed_starts > most_failures:
            raise LaidlineError("a worker process cannot be started")

    def _has_idle_worker(self, inlet: Inlet) -> bool:
        if not (worker := self._seats.get(inlet.number)):
            if not self.ready:
                return False
            worker = self._seats[inlet.number] = min(self.ready, key=lambda w: len(w.inlets))
            worker.inlets.add(inlet)
        return not worker.unanswered

    def _send(self, worker: Worker, portions: list[Portion], now: float) -> None:
        keys = list(self._streams.keyring)
        worker.link.write(framed(Request(keys if keys != worker.keys else None, portions)))
        items = (item for portion in portions for item in portion.items)
        seconds = sum([len(i.samples) / i.sample_rate for i in items if isinstance(i, Audio)])
        worker.keys, worker.unanswered = keys, len(portions)
        worker.reply_due = now + HUNG_SECONDS + seconds

    async def _keep_one(self) -> None:
        while True:
            try:
                await self._run_one()
            except (OSError, EOFError) as error:
                self._failed_starts += 1
                log.warning("a worker did not start: %s", type(error).__name__)
            await asyncio.sleep(_RESPAWN_SECONDS)

    async def _run_one(self) -> None:
        """Returns when a worker that was ready has died."""
        ours, theirs = socket.socketpair()
        with theirs:
            reader, link = await asyncio.open_connection(sock=ours)
            try:
                process = await asyncio.create_subprocess_exec(
                    *_COMMAND,
                    stdin=theirs.fileno(),
                    stdout=asyncio.subprocess.DEVNULL,
                    env={**os.environ, "PYTHONPATH": os.pathsep.join(sys.path)},
                    start_new_session=True,
                )
            except BaseException:
                link.close()
                raise
        try:
            with closing(link):
                link.write(framed(self._streams.options))
                await asyncio.wait_for(_receive(reader), START_SECONDS)
                await self._serve(Worker(process, link), reader)
        finally:
            with suppress(ProcessLookupError):
                process.kill()
            await process.wait()
        log.warning("worker %d died or hung (status %s)", process.pid, process.returncode)

    async def _serve(self, worker: Worker, reader: asyncio.StreamReader) -> None:
        self._failed_starts = 0
        self.ready.append(worker)
        try:
            with suppress(OSError, EOFError):
                while True:
                    self._on_reply(worker, await _receive(reader))
        finally:
            self.ready.remove(worker)
        self.deaths += 1
        for inlet in worker.inlets:  # the round in flight is not sent again: it may be the cause
            del self._seats[inlet.number]
            inlet.restart(DIED)

    def _on_reply(self, worker: Worker, reply: Reply) -> None:
        self.cpu_seconds += reply.cpu_seconds
        worker.unanswered -= len(reply.outcomes)
        if not worker.unanswered:
            worker.reply_due = math.inf
        for outcome in reply.outcomes:
            if outcome.ended:
                worker.inlets.remove(self._streams.inlets[outcome.number])
                del self._seats[outcome.number]
        self._report(reply.outcomes, worker.more)
