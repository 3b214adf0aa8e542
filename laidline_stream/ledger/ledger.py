"""The ledger as its users hold it."""

import asyncio
import atexit
import logging
import os
import secrets
import time
from collections.abc import Collection, Sequence
from contextlib import suppress
from typing import ClassVar, Self

from sqlalchemy import false, update

from laidline_stream.ledger import issuing, search, tables
from laidline_stream.ledger.counter import IdCounter
from laidline_stream.ledger.database import Database, LedgerError
from laidline_stream.ledger.outbox import Outbox
from laidline_stream.ledger.places import IDS_VARIABLE, counter_path, default_url, ledger_url
from laidline_stream.ledger.record import Kind, Record
from laidline_stream.ledger.search import Search
from laidline_stream.ledger.tables import Row
from laidline_stream.ledger.writer import SLOW_SECONDS, Writer

CLOSING_SECONDS = 3.0

log = logging.getLogger(__name__)


class Ledger:
    """`db` is `sqlite:///PATH` or `postgresql://...`; by default `$LAIDLINE_DB`, or a file.

    It opens on first use. `record` and `kept` suit an event loop; the other methods block.
    """

    _shared: ClassVar[dict[tuple[int, str], Ledger]] = {}

    def __init__(self, db: str | None = None) -> None:
        url = ledger_url(db)
        self.run = secrets.token_hex(8)  # tells this process's records from all others
        self.database = Database(url)
        self.writer = Writer(self.database)
        self.outboxes: list[Outbox] = []
        self._is_default = url == default_url()

    @classmethod
    def shared(cls, db: str | None = None) -> Ledger:
        """One for each database in this process, closed at exit."""
        key = (os.getpid(), ledger_url(db))  # connections and threads do not survive a fork
        if key not in cls._shared and cls._shared.setdefault(key, new := cls(db)) is new:
            atexit.register(lambda: new.close() if os.getpid() == key[0] else None)
        return cls._shared[key]

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def close(self) -> None:
        if written := self.writer.flush():
            try:
                written.result(CLOSING_SECONDS)
            except TimeoutError:
                log.warning("%d rows never reached %s", self.writer.waiting, self.database.name)
        self.writer.stop()
        self.database.close()

    def check(self) -> None:
        """Raises unless records can be written."""
        with self.database.writing() as connection:
            connection.execute(update(tables.issuers).where(false()).values(used=0))

    def check_for_marking(self, fresh_ids: bool) -> None:
        """Raises unless ids can be recorded. An id of one's own needs no state folder, though."""
        try:
            self.check()
        except LedgerError as error:
            if fresh_ids or not self._is_default:
                raise
            log.warning("the id will not be recorded: %s", error)
        if fresh_ids and (counter := self.counter()):
            counter.check()

    def counter(self) -> IdCounter | None:
        """The file that ids are counted in as well, if programs without a ledger may use it."""
        wanted = self._is_default or os.environ.get(IDS_VARIABLE)
        return IdCounter() if wanted or os.path.exists(counter_path()) else None  # noqa: PTH110

    def record(
        self,
        route: str,
        *,
        kind: Kind = "marking",
        call_id: str | None = None,
        reference: str | None = None,
    ) -> Record:
        return Record(self, kind, route, call_id, reference)

    def outbox(self, url: str, host: str) -> Outbox:
        """From now on, each event is also queued for `url`."""
        self.outboxes.append(outbox := Outbox(self.database, self.writer, self.run, url, host))
        return outbox

    async def kept(self) -> bool:
        """Wait until all that was recorded is on disk. False, and soon, if that is in doubt."""
        if (written := self.writer.flush()) is None:
            return True
        if not self.writer.trouble:
            with suppress(TimeoutError):
                await asyncio.wait_for(asyncio.wrap_future(written), SLOW_SECONDS)
        return written.done()

    def ids_left(self) -> dict[int, int]:
        """By issuer."""
        with self.database.reading() as connection:
            return issuing.ids_left(connection)

    def find(
        self,
        wanted: Search,
        most: int = 100,
        last_events: int | None = None,
        without: Collection[str] = (),
    ) -> list[Row]:
        """Records, newest first, but for the keys in `without`."""
        with self.database.reading() as connection:
            keys = search.find(connection, wanted, most + len(without))
            keys = [key for key in keys if key not in without][:most]
            return search.load(connection, keys, last_events)

    def get(self, key: str) -> Row | None:
        with self.database.reading() as connection:
            return next(iter(search.load(connection, [key])), None)

    def latest(self, call_id: str, kinds: Sequence[Kind] = ("call",)) -> Row | None:
        with self.database.reading() as connection:
            key = search.latest(connection, call_id, kinds)
        return self.get(key) if key else None

    def trace(self, issuer: int, id: int, most: int = 20) -> tuple[list[Row], list[Row]]:
        """The records that were marked with this id, and those in which it was heard."""
        with self.database.reading() as connection:
            issued, given, heard = (
                search.load(connection, search.with_id(connection, issuer, id, role, most))
                for role in search.ROLES
            )
        return issued + given, heard

    def delete(self, key: str) -> bool:
        """With its undelivered webhooks. Its ids stay used."""
        with self.database.writing() as connection:
            return search.erase(connection, [key]) > 0

    def expire(self, moment: float, spared: Collection[str] = ()) -> int:
        """Delete the records that ended before `moment`."""
        count = 0
        while True:
            with self.database.writing() as connection:
                if not (keys := search.older_than(connection, moment, spared)):
                    return count
                count += search.erase(connection, keys)
            time.sleep(0.1)  # SQLite has one writer, and calls need their turn
