"""Keeps the worker processes. A stream stays on one worker, and moves only if that one dies."""

import asyncio
import itertools
import logging
import math
import os
import socket
import sys
import time
from collections import defaultdict
from collections.abc import Callable
from contextlib import closing, suppress
from dataclasses import dataclass, field
from typing import Any

from laidline_stream.base.errors import LaidlineError
from laidline_stream.live import scoring
from laidline_stream.live.hosting import REPORT_SECONDS
from laidline_stream.live.link import Keys, Link, Reply, Report, Round, Start
from laidline_stream.live.postings import DIED, Posting
from laidline_stream.reading.inlet import Inlet
from laidline_stream.reading.scorer import Portion
from laidline_stream.reading.timeline import Audio
from laidline_stream.streams import StreamSet

HUNG_SECONDS = 20.0  # a round may take this long, plus the length of all its audio
START_SECONDS = 300.0  # the first start compiles kernels

_RESPAWN_SECONDS = 0.5
_FAILED_STARTS = 5  # in a row, with no worker left, before the server gives up
_COMMAND = (sys.executable, "-P", "-c", "from laidline_stream.live.worker import main; main()")

log = logging.getLogger(__name__)


@dataclass(slots=True, eq=False)
class Worker:
    slot: int
    process: asyncio.subprocess.Process
    link: Link
    inlets: set[Inlet] = field(default_factory=set)  # whose audio the server reads
    postings: dict[int, Posting[Any]] = field(default_factory=dict)
    keys_version: int | None = None
    unanswered: int = 0  # portions of its round
    reply_due: float = math.inf
    more: bool = False
    reports: int = 0  # whole ones
    reported_at: float = 0.0
    cpu_seconds: float = 0.0

    @property
    def load(self) -> int:
        return len(self.inlets) + sum([max(job.live_streams, 1) for job in self.postings.values()])

    def is_hung(self, now: float) -> bool:
        silent = bool(self.postings) and now > self.reported_at + HUNG_SECONDS
        return silent or now > self.reply_due


class ScoringProcesses:
    """Each worker has one round at a time, and none waits for another.

    Each runs `prepare` as it starts, to load what its jobs would otherwise wait for.
    """

    def __init__(self, count: int, prepare: Callable[[], None]) -> None:
        self.count = count
        self.ready: list[Worker] = []
        self.posted: dict[int, tuple[Posting[Any], int]] = {}  # by the inlet's number
        self.deaths = 0
        self.cpu_seconds = 0.0
        self._prepare = prepare
        self._seats: dict[int, Worker] = {}  # likewise, of the other inlets
        self._jobs = itertools.count()
        self._failed_starts = 0

    async def start(self, streams: StreamSet, report: scoring.Report) -> None:
        self._streams, self._report = streams, report
        self._keepers = [asyncio.create_task(self._keep_one(slot)) for slot in range(self.count)]
        try:
            while len(self.ready) < self.count:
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
        self._check(most_failures=math.inf if self.ready else _FAILED_STARTS * self.count)
        portions, more = self._streams.take(self._has_idle_worker, live=True)
        now = time.monotonic()
        rounds: defaultdict[Worker, list[Portion]] = defaultdict(list)
        for portion in portions:
            if portion.number in self.posted:
                posting, stream = self.posted[portion.number]
                posting.steer(stream, portion)
            else:
                rounds[self._seats[portion.number]].append(portion)
        for worker in self.ready:
            self._send_keys(worker)
            if worker in rounds:
                worker.more = more
                self._send(worker, rounds[worker], now)
            elif worker.is_hung(now):
                worker.link.abort()  # its keeper then kills it

    def start_job(self, posting: Posting[Any], start: Callable[[int], Start]) -> Link | None:
        """None if no worker can take it just now."""
        if not (fit := [worker for worker in self.ready if posting.slot in (None, worker.slot)]):
            return None
        worker, number = min(fit, key=lambda worker: worker.load), next(self._jobs)
        self._send_keys(worker)
        try:
            worker.link.send_with_sockets(start(number))
        except OSError:
            return None
        if not worker.postings:
            worker.reported_at = time.monotonic()
        worker.postings[number] = posting
        return worker.link

    async def catch_up(self) -> None:
        """Wait until all that the workers have read so far has been reported."""
        for worker, reports in [(worker, worker.reports) for worker in self.ready]:
            while worker.postings and worker.reports < reports + 2:  # noqa: ASYNC110
                await asyncio.sleep(REPORT_SECONDS)

    def _check(self, most_failures: float) -> None:
        for keeper in self._keepers:
            if keeper.done():
                keeper.result()
        if self._failed_starts > most_failures:
            raise LaidlineError("a worker process cannot be started")

    def _has_idle_worker(self, inlet: Inlet) -> bool:
        if posted := self.posted.get(inlet.number):
            return inlet.has_more and posted[0].is_running
        if not (worker := self._seats.get(inlet.number)):
            if not self.ready:
                return False
            worker = self._seats[inlet.number] = min(self.ready, key=lambda w: w.load)
            worker.inlets.add(inlet)
        return not worker.unanswered

    def _send_keys(self, worker: Worker) -> None:
        if worker.keys_version != (keyring := self._streams.keyring).version:
            worker.keys_version = keyring.version
            worker.link.send(Keys(list(keyring)))

    def _send(self, worker: Worker, portions: list[Portion], now: float) -> None:
        worker.link.send(Round(portions))
        items = (item for portion in portions for item in portion.items)
        seconds = sum([len(i.samples) / i.sample_rate for i in items if isinstance(i, Audio)])
        worker.unanswered = len(portions)
        worker.reply_due = now + HUNG_SECONDS + seconds

    async def _keep_one(self, slot: int) -> None:
        while True:
            try:
                await self._run_one(slot)
            except (OSError, EOFError) as error:
                self._failed_starts += 1
                log.warning("a worker did not start: %s", type(error).__name__)
            await asyncio.sleep(_RESPAWN_SECONDS)

    async def _run_one(self, slot: int) -> None:
        """Returns when a worker that was ready has died."""
        ours, theirs = socket.socketpair()
        our_carrier, their_carrier = socket.socketpair(type=socket.SOCK_DGRAM)
        with theirs, their_carrier:
            link = Link(*await asyncio.open_connection(sock=ours), our_carrier)
            try:
                process = await asyncio.create_subprocess_exec(
                    *_COMMAND,
                    str(their_carrier.fileno()),
                    stdin=theirs.fileno(),
                    stdout=asyncio.subprocess.DEVNULL,
                    pass_fds=[their_carrier.fileno()],
                    env={**os.environ, "PYTHONPATH": os.pathsep.join(sys.path)},
                    start_new_session=True,
                )
            except BaseException:
                link.close()
                raise
        worker = Worker(slot, process, link)
        try:
            with closing(link):
                link.send((self._streams.options, self._prepare))
                await asyncio.wait_for(link.receive(), START_SECONDS)
                await self._serve(worker)
        finally:
            with suppress(ProcessLookupError):
                process.kill()
            while worker.postings:  # only now, or two workers might read one socket
                worker.postings.popitem()[1].died()
            await process.wait()
        log.warning("worker %d died or hung (status %s)", process.pid, process.returncode)

    async def _serve(self, worker: Worker) -> None:
        self._failed_starts = 0
        self.ready.append(worker)
        try:
            with suppress(OSError, EOFError):
                while True:
                    message: Reply | Report = await worker.link.receive()
                    self.cpu_seconds += message.cpu_seconds - worker.cpu_seconds
                    worker.cpu_seconds = message.cpu_seconds
                    if isinstance(message, Reply):
                        self._on_reply(worker, message)
                    else:
                        self._on_report(worker, message)
        finally:
            self.ready.remove(worker)
        self.deaths += 1
        for inlet in worker.inlets:  # the round in flight is not sent again: it may be the cause
            del self._seats[inlet.number]
            inlet.restart(DIED)

    def _on_reply(self, worker: Worker, reply: Reply) -> None:
        worker.unanswered -= len(reply.outcomes)
        if not worker.unanswered:
            worker.reply_due = math.inf
        for outcome in reply.outcomes:
            if outcome.ended:
                worker.inlets.remove(self._streams.inlets[outcome.number])
                del self._seats[outcome.number]
        self._report(reply.outcomes, worker.more)

    def _on_report(self, worker: Worker, report: Report) -> None:
        worker.reports += report.is_whole
        worker.reported_at, outcomes = time.monotonic(), []
        for job, method, args in report.notes:
            posting = (worker.postings.pop if method == "ended" else worker.postings.__getitem__)(
                job
            )
            if outcome := getattr(posting, method)(*args):
                outcomes.append(outcome)
        self._report(outcomes, False)
