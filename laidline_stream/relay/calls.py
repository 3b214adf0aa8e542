"""Each sender's id, and its record in the ledger."""

import asyncio
import logging
from collections.abc import Callable
from contextlib import suppress

from laidline_stream.base.events import Event
from laidline_stream.ledger import Ledger, LedgerError, Record
from laidline_stream.ledger.failure import marking_cause
from laidline_stream.ledger.threads import off_loop
from laidline_stream.ledger.unmarked import Unmarked
from laidline_stream.payload.keys import Key

RETRY_SECONDS = 2.0

log = logging.getLogger(__name__)


class Call:
    """One sender's audio, as its marker tells of it. This kind keeps no record."""

    why_no_id = "the ledger gave no id in time, so marking waits for one"

    def __init__(self, id: int | None) -> None:
        self._id = id

    def id(self) -> int | None:
        """Asked once there is audio to mark, and again until there is an answer."""
        return self._id

    def marked(self, seconds: float) -> None: ...

    def passed(self, seconds: float) -> None: ...

    def failed(self, error: Exception) -> None: ...

    def end(self) -> None: ...


class _RecordedCall(Call):
    def __init__(self, id: int | None, issuer: int, record: Record, unmarked: Unmarked) -> None:
        super().__init__(id)
        self._issuer, self._record, self._unmarked = issuer, record, unmarked
        self._taking: asyncio.Task[None] | None = None

    def id(self) -> int | None:
        if self._taking:
            return self._id
        if self._id is None:
            self._taking = asyncio.create_task(self._take_id())
        else:
            self._record.note_id(self._issuer, self._id, "given")
        return self._id

    async def _take_id(self) -> None:
        while self._id is None:
            try:
                self._id = await self._record.issue_async(self._issuer)
            except Exception as error:
                self.why_no_id = marking_cause(error)
                await asyncio.sleep(RETRY_SECONDS)

    def marked(self, seconds: float) -> None:
        self._unmarked.marked(seconds)

    def passed(self, seconds: float) -> None:
        self._unmarked.passed(seconds)

    def failed(self, error: Exception) -> None:
        self._unmarked.failed(error)

    def end(self) -> None:
        if self._taking:
            self._taking.cancel()
        self._unmarked.end()
        self._record.end(**self._unmarked.totals())


class Calls:
    def __init__(
        self,
        key: Key,
        id: int | None,
        db: str | None,
        reference: str | None,
        on_event: Callable[[Event], object] | None,
    ) -> None:
        key.seal(id or 0)  # a bad id fails here, not at the first packet
        self._issuer, self._id, self._reference = key.issuer, id, reference
        self._ledger = Ledger.shared(db)
        self._on_event = on_event

    async def start(self) -> None:
        """Raises if the ledger cannot be used."""
        await off_loop(self._ledger.check_for_marking, self._id is None)
        if self._id is not None:  # on disk now, so that no sender need wait for it
            record = self._ledger.record("relay", reference=self._reference)
            with suppress(LedgerError):  # the check has said so
                await record.issue_async(self._issuer, self._id)
            record.end()

    async def kept(self) -> None:
        await self._ledger.kept()

    def open(self, sender: str, ssrc: int) -> Call:
        record = self._ledger.record("relay", reference=self._reference)
        record.name = f"{sender}/{ssrc:08x}"

        def report(event: Event) -> None:
            record.add(event)
            try:
                if self._on_event:
                    self._on_event(event)
            except Exception:
                log.exception("on_event failed, and the call goes on")

        return _RecordedCall(self._id, self._issuer, record, Unmarked(record, report, record.name))
