"""Writes rows in batches, on a thread. While the database is away, they wait."""

import logging
import threading
import time
from concurrent.futures import Future
from dataclasses import dataclass, field

from sqlalchemy import Table

from laidline_stream.base.errors import LaidlineError
from laidline_stream.ledger.database import Database, put
from laidline_stream.ledger.tables import Row, identity

MOST_ROWS = 200_000  # that wait: about 25,000 calls
GATHER_SECONDS = 1.0  # that rows wait for more, unless someone waits for them
RETRY_SECONDS = 1.0
SLOW_SECONDS = 2.0

log = logging.getLogger(__name__)


@dataclass(slots=True)
class _Batch:
    rows: dict[Table, dict[tuple[object, ...], Row]] = field(default_factory=dict)
    size: int = 0
    written: Future[None] = field(default_factory=Future)

    def __post_init__(self) -> None:
        self.written.set_running_or_notify_cancel()  # so that no one who waits can cancel it


class Writer:
    """Any thread may call it, and it never blocks."""

    def __init__(self, database: Database) -> None:
        self.dropped = 0
        self._database = database
        self._lock = threading.Lock()
        self._hurry = threading.Event()
        self._next = _Batch()
        self._current: _Batch | None = None
        self._running = self._stopped = False
        self._failure: str | None = None
        self._busy_since: float | None = None

    @property
    def waiting(self) -> int:
        current = self._current
        return self._next.size + (current.size if current else 0)

    @property
    def trouble(self) -> str | None:
        since = self._busy_since
        slow = since is not None and time.monotonic() - since > SLOW_SECONDS
        return self._failure or (f"{self._database.name} is slow to answer" if slow else None)

    def put(self, table: Table, row: Row) -> bool:
        """Replaces any row of the same identity. False if there was no room for it."""
        key = tuple(row[name] for name in identity(table))
        with self._lock:
            if key not in self._next.rows.get(table, ()):
                if self.waiting >= MOST_ROWS:
                    self.dropped += 1
                    return False
                self._next.size += 1
            self._next.rows.setdefault(table, {})[key] = row
            if not self._running:
                threading.Thread(target=self._run, name="laidline-ledger", daemon=True).start()
                self._running = True
        return True

    def flush(self) -> Future[None] | None:
        """Write now. The future is done once every row so far is on disk; None if they are."""
        with self._lock:
            if self._next.size:
                self._hurry.set()
                return self._next.written
            return self._current.written if self._current else None

    def stop(self) -> None:
        """Try no more after a failure."""
        self._stopped = True

    def _run(self) -> None:
        while True:
            self._hurry.wait(GATHER_SECONDS)
            with self._lock:
                self._hurry.clear()
                if not self._next.size:
                    self._running = False
                    return
                batch = self._current = self._next
                self._next = _Batch()
            self._busy_since = time.monotonic()
            while not self._write(batch):
                if self._stopped:
                    return
                time.sleep(RETRY_SECONDS)
            self._current = self._busy_since = None
            batch.written.set_result(None)

    def _write(self, batch: _Batch) -> bool:
        try:
            with self._database.writing() as connection:
                # In one order everywhere, so that two transactions cannot wait for each other.
                for table in sorted(batch.rows, key=lambda table: table.name):
                    put(connection, table, list(batch.rows[table].values()))
        except Exception as error:
            cause = str(error) if isinstance(error, LaidlineError) else type(error).__name__
            if not self._failure:
                log.warning("records are waiting: %s", cause)
            self._failure = cause
            return False
        if self._failure:
            log.warning("%s is back; %d rows were lost so far", self._database.name, self.dropped)
        self._failure = None
        return True
