"""The server's side of a job. Each stream that it opens in a worker has an inlet here too."""

import asyncio
from collections.abc import Callable
from dataclasses import replace
from typing import Any, Concatenate, Protocol

from laidline_stream.base.errors import LaidlineError
from laidline_stream.base.events import Event
from laidline_stream.live.jobs import Job, Site
from laidline_stream.live.link import Cancel, Link, Order, Start, Steer
from laidline_stream.reading.inlet import Inlet
from laidline_stream.reading.scorer import Outcome, Portion
from laidline_stream.reading.verdict import Findings

DIED = "a worker died, and the evidence that it held was lost"

_MOST_DEATHS = 3  # under one call, which may be what kills them
_RETRY_SECONDS = 0.02
_LEAST_MISSED_SECONDS = 0.02


class Workers(Protocol):
    posted: dict[int, tuple[Posting[Any], int]]  # by the inlet's number

    @property
    def count(self) -> int: ...

    def start_job(self, posting: Posting[Any], start: Callable[[int], Start]) -> Link | None: ...


class Posting[J: Job[Any]]:
    """With no workers, the job simply runs here. `slot` ties it to one worker and its heirs."""

    def __init__(self, job: J, owner: Site[Any], workers: Workers, slot: int | None = None) -> None:
        self.job, self.slot = job, slot
        self._owner, self._workers = owner, workers
        self._link: Link | None = None
        self._number = self._streams = self._unobeyed = 0
        self._settled = asyncio.Event()
        self._inlets: dict[int, tuple[str, Inlet]] = {}  # with the name that the job asked for
        self._resumed: dict[int, Portion] = {}
        self._is_left = False  # by its owner
        self._ended: asyncio.Future[Any]

    def order[**P](
        self, method: Callable[Concatenate[J, P], object], *args: P.args, **named: P.kwargs
    ) -> None:
        """Call one of the job's methods, both on the copy kept here and on the one that runs."""
        method(self.job, *args, **named)
        if self._link:
            self._link.send(Order(self._number, method, args, named))
            self._unobeyed += 1
            self._settled.clear()

    async def settled(self) -> None:
        """Wait until its orders so far have taken effect."""
        if self._unobeyed:
            await self._settled.wait()

    async def run(self) -> None:
        """Returns once the job has ended, also when cancelled."""
        if not self._workers.count:
            await self.job.run(self._owner)
            return
        deaths = 0
        try:
            while True:
                self._ended = asyncio.get_running_loop().create_future()
                while not (link := self._workers.start_job(self, self._start)):  # noqa: ASYNC110
                    await asyncio.sleep(_RETRY_SECONDS)
                self._link = link
                if (error := await asyncio.shield(self._ended)) is None:
                    return
                if error is not DIED:
                    raise error
                deaths += self.slot is None
                if deaths == _MOST_DEATHS or not self.job.resume(self._owner):
                    return
        finally:
            try:
                if self._link:
                    self._link.send(Cancel(self._number))
                    await asyncio.shield(self._ended)
            finally:
                self._is_left = True
                if not self._link:
                    self._give_up_streams()

    def steer(self, stream: int, portion: Portion) -> None:
        if self._link:
            self._link.send(Steer(self._number, stream, portion))

    @property
    def is_running(self) -> bool:
        return self._link is not None

    @property
    def live_streams(self) -> int:
        return len(self._inlets)

    def died(self) -> None:
        for stream, (name, inlet) in self._inlets.items():
            # It may have read some audio that it had yet to report.
            inlet.follow(max(inlet.findings.t + inlet.pending_seconds, _LEAST_MISSED_SECONDS), 0)
            inlet.restart(DIED)
            self._resumed[stream] = inlet.take()._replace(stream=name)
        self.ended(DIED)
        if self._is_left:
            self._give_up_streams()

    # What its worker reports.

    def opened(self, stream: int, name: str, call_id: str | None, party: str | None) -> None:
        self._streams = stream + 1
        inlet = Inlet.refused(name)
        if not self._is_left:
            with self._owner.guard():
                inlet = self._owner.open(name, call_id, party)
        if inlet.is_refused:
            self.steer(stream, inlet.take())
        else:
            self._inlets[stream] = name, inlet
            self._workers.posted[inlet.number] = self, stream

    def scored(
        self, stream: int, events: list[Event], findings: Findings, ended: bool, pending: float
    ) -> Outcome | None:
        if stream not in self._inlets:
            return None
        _, inlet = self._inlets[stream]
        inlet.follow(findings.t, pending)
        if ended:
            del self._inlets[stream], self._workers.posted[inlet.number]
        events = events and [replace(e, stream=inlet.stream, call_id=inlet.call_id) for e in events]
        return Outcome(inlet.number, events, findings, ended)

    def told(self, method: Callable[..., object], args: Any, named: Any) -> None:
        if not self._is_left:
            with self._owner.guard():
                method(self._owner, *args, **named)

    def obeyed(self) -> None:
        self._unobeyed -= 1
        if not self._unobeyed:
            self._settled.set()

    def ended(self, error: LaidlineError | str | None) -> None:
        self._link, self._unobeyed = None, 0
        self._settled.set()
        self._ended.set_result(error)

    def _start(self, number: int) -> Start:
        self._number = number
        resumed = {stream: self._resumed[stream] for stream in self._inlets}
        return Start(number, self.job, self._owner.name, resumed, self._streams)

    def _give_up_streams(self) -> None:
        """Any worker can write their summaries."""
        while self._inlets:
            _, inlet = self._inlets.popitem()[1]
            del self._workers.posted[inlet.number]
            inlet.restart(DIED)
            inlet.close()
