"""The marking side of one call: its id, its model and its record."""

import asyncio
import inspect
import logging
import threading
from collections.abc import Awaitable, Callable
from contextlib import suppress
from dataclasses import asdict, dataclass
from datetime import UTC, datetime
from typing import Any

from laidline_stream.base.errors import LaidlineError
from laidline_stream.carriers import Models
from laidline_stream.carriers.base import Carrier
from laidline_stream.integrations.failures import Failures
from laidline_stream.ledger import IdCounter, Ledger, Record
from laidline_stream.ledger.threads import off_loop
from laidline_stream.ledger.unmarked import Unmarked
from laidline_stream.marking.marker import Marker
from laidline_stream.marking.warmup import warm_marking
from laidline_stream.payload.keys import Key

IdSource = Callable[[int], int | Awaitable[int]]  # takes the issuer

LEDGER_SECONDS = 2.0  # that a call's start waits for its id to be recorded

log = logging.getLogger(__name__)

_loading = threading.Lock()  # calls that start together load the model once


@dataclass(frozen=True, slots=True, kw_only=True)
class MarkedCall:
    """What leads from an id, read later, back to its call."""

    issuer: int
    id: int
    start: datetime  # in UTC
    reference: str | None
    carrier: str
    marked_seconds: float  # handed to the output, which may have dropped some at a barge-in
    unmarked_seconds: float  # passed through because marking had failed

    def to_dict(self) -> dict[str, Any]:
        return {**asdict(self), "start": self.start.isoformat()}


def warm_carrier(models: Models) -> Carrier[Any]:
    with _loading:
        warm_marking(loaded := models.for_marking())
    return loaded


class Voice:
    _key: Key
    _id: int
    _carrier: Carrier[Any]
    _strength: float

    def __init__(
        self,
        ledger: Ledger,
        record: Record,
        unmarked: Unmarked,
        failures: Failures,
        on_ready: Callable[[], object],
    ) -> None:
        self.ready = False
        self.threaded = False
        self.unmarked = unmarked
        self._ledger, self._record = ledger, record
        self._failures = failures
        self._on_ready = on_ready
        self._start = datetime.now(UTC)
        self._taking: asyncio.Task[None] | None = None

    async def load(
        self, key: Key, ids: int | IdSource | None, models: Models, strength: float
    ) -> None:
        """If the ledger is slow to give an id, this returns, and marking begins once it has."""
        self._start, self._strength = datetime.now(UTC), strength
        self._key, self._carrier = key, await asyncio.to_thread(warm_carrier, models)
        self.unmarked.carrier = self._carrier.name
        # A ripple frame costs less than the trip to a thread; an AudioSeal step would stall calls.
        self.threaded = self._carrier.name != "ripple"
        well = not self._ledger.writer.trouble
        if well and not self._ledger.database.is_open:
            with suppress(LaidlineError):  # it is met again below
                await off_loop(self._ledger.check)
        patience = LEDGER_SECONDS if well else 0
        if ids is None or isinstance(ids, IdCounter):
            self._taking = asyncio.create_task(self._take_id(ids))
            await asyncio.wait([self._taking], timeout=patience)
            if not self._taking.done():
                late = "the ledger gave no id in time, so marking waits for one"
                self.failed(TimeoutError(self._ledger.writer.trouble or late))
            return
        if callable(ids):
            taken = await asyncio.to_thread(ids, key.issuer)
            ids = await taken if inspect.isawaitable(taken) else taken
        key.seal(ids)  # refuses an id out of range
        self._record.note_id(key.issuer, ids, "given")
        if not await self._ledger.kept():  # the id is the user's own, so it can go ahead
            log.info("id %d is in use before its record is written", ids)
        self._begin(ids)

    async def _take_id(self, counter: IdCounter | None) -> None:
        with self._failures.caught("marking"):
            self._begin(await off_loop(self._record.take_id, self._key.issuer, counter))

    def _begin(self, id: int) -> None:
        self._id, self.ready = id, True
        self._on_ready()

    def stop(self) -> None:
        if self._taking:
            self._taking.cancel()
        self.unmarked.end()

    def new_marker(self, sample_rate: int, clock: Callable[[], float]) -> Marker:
        return Marker(
            self._key,
            self._id,
            sample_rate,
            carrier=self._carrier,
            strength=self._strength,
            clock=clock,
        )

    def failed(self, error: Exception) -> None:
        self._failures.report("marking", error)

    def payload(self) -> tuple[int, int] | None:
        """Issuer and id, once there is one."""
        return (self._key.issuer, self._id) if self.ready else None

    @property
    def record(self) -> MarkedCall | None:
        if not self.ready:
            return None
        return MarkedCall(
            issuer=self._key.issuer,
            id=self._id,
            start=self._start,
            reference=self._record.reference,
            carrier=self._carrier.name,
            **self.unmarked.totals(),
        )
