"""Scoring in worker processes. A stream stays on one worker, and moves only if that one dies."""

import asyncio
import logging
import math
import os
import pickle
import socket
import sys
import time
from contextlib import closing, suppress
from dataclasses import dataclass, field, replace
from typing import Any

from laidline_stream.base.errors import LaidlineError
from laidline_stream.base.events import Event, Payload, Presence, Summary
from laidline_stream.live.pipeline import Pipeline, ReadingOptions
from laidline_stream.live.worker import LENGTH, Item, Reply, Request, framed
from laidline_stream.payload.keys import Key
from laidline_stream.reading.stream import Audio, Gap
from laidline_stream.server.metrics import Metrics
from laidline_stream.streams import Inlet, Progress

HUNG_SECONDS = 20.0  # a round may take this long, plus the length of all its audio
START_SECONDS = 300.0  # the first start compiles kernels
DIED = "a worker died, and the evidence that it held was lost"

_RESPAWN_SECONDS = 0.5
_FAILED_STARTS = 5  # in a row, with no worker left, before the server gives up
_COMMAND = (sys.executable, "-P", "-c", "from laidline_stream.live.worker import main; main()")

log = logging.getLogger(__name__)


@dataclass(slots=True, eq=False)
class _Seat:
    """What the server remembers of a stream, so that it outlives its worker."""

    inlet: Inlet
    worker: Worker | None = None
    seconds: float = 0.0  # sent so far
    forgotten: float = 0.0  # of those, to tell the next worker of
    moved: bool = False
    ending: bool = False
    found: Presence | Payload | None = None

    def packed(self, items: list[Audio | Gap]) -> list[Item]:
        packed: list[Item] = [Gap(self.forgotten, "dropped")] if self.forgotten else []
        self.forgotten = 0.0
        for item in items:
            if isinstance(item, Gap):
                self.seconds += item.seconds
                packed.append(item)
            else:
                self.seconds += len(item.samples) / item.sample_rate
                packed.append((item.samples.tobytes(), item.sample_rate))
        return packed

    def whole(self, summary: Summary) -> Summary:
        """The verdict, with what earlier workers had found."""
        found = self.found
        if not self.moved or summary.verdict == "verified":
            return summary
        if found:
            summary = replace(summary, verdict="present", carrier=found.carrier, cause=None)
        if isinstance(found, Payload):
            return replace(summary, verdict="verified", issuer=found.issuer, id=found.id)
        return replace(summary, cause=DIED) if summary.verdict == "insufficient" else summary


@dataclass(slots=True, eq=False)
class Worker:
    process: asyncio.subprocess.Process
    link: asyncio.StreamWriter
    seats: set[_Seat] = field(default_factory=set)
    keys: list[Key] = field(default_factory=list)
    reply_due: float = math.inf
    more: bool = False

    @property
    def idle(self) -> bool:
        return self.reply_due == math.inf


async def _receive(reader: asyncio.StreamReader) -> Any:
    (size,) = LENGTH.unpack(await reader.readexactly(LENGTH.size))
    return pickle.loads(await reader.readexactly(size))


class Workers:
    """A pipeline's `Scorer`. Each worker has one round at a time, and none waits for another."""

    def __init__(
        self, pipeline: Pipeline, count: int, options: ReadingOptions, metrics: Metrics
    ) -> None:
        self.ready: list[Worker] = []
        self._pipeline = pipeline
        self._count = count
        self._options = options
        self._metrics = metrics
        self._seats: dict[str, _Seat] = {}  # the board keeps live streams' names unique
        self._stranded: list[_Seat] = []  # their worker died during their last round
        self._keepers: list[asyncio.Task[None]] = []
        self._failed_starts = 0
        metrics.workers.set_function(lambda: len(self.ready))

    @property
    def busy(self) -> bool:
        return bool(self._seats)

    async def start(self) -> None:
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
        taken, now = self._pipeline.streams.take(self._has_idle_worker), time.monotonic()
        for inlet in taken.ending:
            self._seats[inlet.stream].ending = True
        due = [seat for seat in self._stranded if self._has_idle_worker(seat.inlet)]
        self._stranded = [seat for seat in self._stranded if seat not in due]
        rounds: dict[Worker | None, list[tuple[_Seat, list[Audio | Gap]]]] = {}
        for inlet, items in [*taken.work, *((seat.inlet, []) for seat in due)]:
            seat = self._seats[inlet.stream]
            rounds.setdefault(seat.worker, []).append((seat, items))
        for worker in self.ready:
            if worker in rounds:
                worker.more = taken.more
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
        seat = self._seats.get(inlet.stream) or self._seats.setdefault(inlet.stream, _Seat(inlet))
        if not seat.worker and self.ready:
            seat.worker = min(self.ready, key=lambda worker: len(worker.seats))
            seat.worker.seats.add(seat)
        return seat.worker is not None and seat.worker.idle

    def _send(
        self, worker: Worker, work: list[tuple[_Seat, list[Audio | Gap]]], now: float
    ) -> None:
        keys = list(self._pipeline.streams.keyring)
        request = Request(keys if keys != worker.keys else None, [], {})
        worker.keys, worker.reply_due = keys, now + HUNG_SECONDS
        for seat, items in work:
            inlet = seat.inlet
            request.parts.append((inlet.stream, inlet.call_id, seat.packed(items)))
            if seat.ending:
                request.ending[inlet.stream] = inlet.undecodable_cause
            for item in items:
                if isinstance(item, Audio):
                    worker.reply_due += len(item.samples) / item.sample_rate
        worker.link.write(framed(request))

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
                link.write(framed(self._options))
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
        self._metrics.worker_deaths.inc()
        # The round in flight is not sent again: it may be what killed the worker.
        for seat in worker.seats:
            seat.worker, seat.forgotten = None, seat.seconds
            seat.moved = seat.seconds > 0
            if seat.ending and seat not in self._stranded:
                self._stranded.append(seat)

    def _on_reply(self, worker: Worker, reply: Reply) -> None:
        worker.reply_due = math.inf
        self._metrics.worker_cpu.inc(reply.cpu_seconds)
        for name, progress in reply.progress.items():
            self._seats[name].inlet.reported = Progress(*progress)
        self._pipeline.report([self._noted(worker, event) for event in reply.events], worker.more)

    def _noted(self, worker: Worker, event: Event) -> Event:
        seat = self._seats[event.stream]
        if isinstance(event, Summary):
            worker.seats.remove(self._seats.pop(event.stream))
            return seat.whole(event)
        if isinstance(event, Payload) or (isinstance(event, Presence) and not seat.found):
            seat.found = event
        return event
