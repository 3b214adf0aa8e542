"""A worker's side of its jobs. It reports their streams' events at once, and progress seldom."""

import asyncio
import math
import time
from collections.abc import Callable
from contextlib import suppress
from itertools import count
from typing import Any, Concatenate

from laidline_stream.base.errors import LaidlineError, failure_cause
from laidline_stream.live import scoring
from laidline_stream.live.jobs import Site, on_fault
from laidline_stream.live.link import Cancel, Link, Order, Report, Start, Steer
from laidline_stream.live.pipeline import Pipeline
from laidline_stream.reading.inlet import Inlet
from laidline_stream.reading.scorer import MANY_STREAMS, Outcome
from laidline_stream.streams import StreamSet

REPORT_SECONDS, BUSY_REPORT_SECONDS = 0.04, 0.5
UNCLAIMED_SECONDS = 60.0  # that a dead worker's stream waits for its sender


class Host(scoring.ScoringThread):
    """It is its pipeline's `Scoring`, which is how it sees each outcome."""

    pipeline: Pipeline

    def __init__(self, link: Link, cpu_seconds: Callable[[], float]) -> None:
        self.seats: dict[int, tuple[WorkerSite, int]] = {}  # by the inlet's number
        self.reporters: dict[object, Callable[[], object]] = {}
        self.sites: dict[int, WorkerSite] = {}
        self._link, self._cpu_seconds = link, cpu_seconds
        self._notes: list[tuple[int, str, tuple[Any, ...]]] = []
        self._unsent: dict[int, Outcome] = {}
        self._reported_at = -math.inf

    async def start(self, streams: StreamSet, report: scoring.Report) -> None:
        def note_too(outcomes: list[Outcome], more: bool) -> None:
            report(outcomes, more)
            self._note_outcomes(outcomes)

        await super().start(streams, note_too)

    async def score(self) -> None:
        await super().score()
        self._report_if_due()

    def take(self, message: Start | Order | Steer | Cancel) -> None:
        if isinstance(message, Start):
            self.sites[message.job] = WorkerSite(self, message)
        elif site := self.sites.get(message.job):
            site.take(message)

    def note(self, job: int, method: str, *args: object) -> None:
        if not self._notes:
            asyncio.get_running_loop().call_soon(self._send, False)
        self._notes.append((job, method, args))

    def _note_outcomes(self, outcomes: list[Outcome]) -> None:
        for outcome in outcomes:
            if outcome.events or outcome.ended:
                self._unsent.pop(outcome.number, None)
                self._note_outcome(outcome)
            else:
                self._unsent[outcome.number] = outcome
        self._report_if_due()

    def _note_outcome(self, outcome: Outcome) -> None:
        site, stream = self.seats[outcome.number]
        pending = site.inlets[stream].pending_seconds
        self.note(
            site.job, "scored", stream, outcome.events, outcome.findings, outcome.ended, pending
        )
        if outcome.ended:
            del self.seats[outcome.number], site.inlets[stream]
            site.finish_if_over()

    def _report_if_due(self) -> None:
        now = time.monotonic()
        interval = BUSY_REPORT_SECONDS if len(self.seats) > MANY_STREAMS else REPORT_SECONDS
        if self.sites and now - self._reported_at >= interval:
            self._reported_at = now
            for report in list(self.reporters.values()):
                report()
            while self._unsent:
                self._note_outcome(self._unsent.popitem()[1])
            self._send(True)

    def _send(self, is_whole: bool) -> None:
        if self._notes or is_whole:
            self._link.send(Report(self._notes, is_whole, self._cpu_seconds()))
            self._notes = []


class WorkerSite(Site[Any]):
    def __init__(self, host: Host, start: Start) -> None:
        super().__init__(host.pipeline, start.name)
        self.job = start.job
        self.inlets: dict[int, Inlet] = {}
        self._host, self._work = host, start.work
        self._numbers = count(start.first_stream)
        self._unclaimed: dict[str, Inlet] = {}
        for stream, portion in start.resumed.items():
            inlet = self._unclaimed[portion.stream] = self._seat(stream, portion.stream)
            inlet.obey(portion)
        self._expiry = asyncio.get_running_loop().call_later(UNCLAIMED_SECONDS, self._expire)
        # Begun at once, so that a cancellation finds it able to close its sockets.
        self._task = asyncio.create_task(self._run(), eager_start=True)
        self._task.add_done_callback(lambda _: self._end())
        self._is_over = False

    def open(self, stream: str, call_id: str | None = None, party: str | None = None) -> Inlet:
        inlet = self._unclaimed.pop(stream, None)
        if not inlet or inlet.closed:
            inlet = self._seat(number := next(self._numbers), stream)
            self._host.note(self.job, "opened", number, stream, call_id, party)
        return inlet

    def fail_for(self, cause: str) -> None:
        self.failure = cause
        for inlet in self.inlets.values():
            inlet.fail(cause)
        self.tell(_fail, cause)

    def on_report(self, callback: Callable[[], object]) -> Callable[[], None]:
        self._host.reporters[key := object()] = callback
        return lambda: self._host.reporters.__delitem__(key)

    def tell[**P](
        self, method: Callable[Concatenate[Any, P], object], *args: P.args, **named: P.kwargs
    ) -> None:
        self._host.note(self.job, "told", method, args, named)

    def take(self, message: Order | Steer | Cancel) -> None:
        with self.guard():
            match message:
                case Order():
                    self._host.note(self.job, "obeyed")  # which is sent after this turn
                    message.method(self._work, *message.args, **message.named)
                case Steer() if inlet := self.inlets.get(message.stream):
                    inlet.obey(message.portion)
                case Cancel():
                    self._task.cancel()

    def finish_if_over(self) -> None:
        if self._is_over and not self.inlets:
            del self._host.sites[self.job]
            self._host.note(self.job, "ended", self._task.result())

    async def _run(self) -> LaidlineError | None:
        on_fault.set(self.fail)
        try:
            with suppress(asyncio.CancelledError):
                await self._work.run(self)
        except Exception as error:
            cause = failure_cause(error, self.name)
            for inlet in self.inlets.values():
                inlet.fail(cause)
            return error if isinstance(error, LaidlineError) else LaidlineError(cause)
        return None

    def _seat(self, number: int, stream: str) -> Inlet:
        inlet = self.inlets[number] = self.pipeline.open(stream)
        inlet.on_event = lambda _: None  # the server gets it with its outcome
        self._host.seats[inlet.number] = self, number
        return inlet

    def _expire(self) -> None:
        while self._unclaimed:
            self._unclaimed.popitem()[1].close()

    def _end(self) -> None:
        self._expiry.cancel()
        self._is_over = True
        for inlet in self.inlets.values():
            inlet.close()
        self.finish_if_over()


def _fail(owner: Site[Any], cause: str) -> None:
    owner.fail_for(cause)
