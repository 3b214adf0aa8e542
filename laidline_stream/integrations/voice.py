"""The marking side of one call: its id, its model and its record."""

import asyncio
import inspect
import threading
from dataclasses import asdict, dataclass
from datetime import UTC, datetime
from typing import Any

from laidline_stream.carriers import Models
from laidline_stream.carriers.base import Carrier
from laidline_stream.integrations.failures import Failures
from laidline_stream.integrations.ids import IdCounter, IdSource
from laidline_stream.marking.marker import Marker
from laidline_stream.marking.warmup import warm_marking
from laidline_stream.payload.keys import Key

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

    def __init__(self, reference: str | None, failures: Failures) -> None:
        self.ready = False
        self.threaded = False
        self.marked_seconds = 0.0
        self.unmarked_seconds = 0.0
        self._reference = reference
        self._failures = failures
        self._start = datetime.now(UTC)

    async def load(self, key: Key, ids: int | IdSource | None, models: Models) -> None:
        self._start = datetime.now(UTC)
        self._carrier = await asyncio.to_thread(warm_carrier, models)
        # A ripple frame costs less than the trip to a thread; an AudioSeal step would stall calls.
        self.threaded = self._carrier.name != "ripple"
        if ids is None or callable(ids):
            taken = await asyncio.to_thread(ids or IdCounter(), key.issuer)
            ids = await taken if inspect.isawaitable(taken) else taken
        key.seal(ids)  # refuses an id out of range
        self._key, self._id, self.ready = key, ids, True

    def new_marker(self, sample_rate: int) -> Marker:
        return Marker(self._key, self._id, sample_rate, carrier=self._carrier)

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
            reference=self._reference,
            carrier=self._carrier.name,
            marked_seconds=round(self.marked_seconds, 3),
            unmarked_seconds=round(self.unmarked_seconds, 3),
        )
