"""Ids from a small file that all the workers on a machine share."""

import logging
import os
import secrets
import sqlite3
from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass
from pathlib import Path

from laidline_stream.base.errors import LaidlineError
from laidline_stream.ledger.id_set import IdSet
from laidline_stream.ledger.places import IDS_VARIABLE, counter_path
from laidline_stream.payload import MAX_ID

ALL_IDS = range(MAX_ID + 1)
LOW_SHARE = 0.25  # of the ids left, from which we warn

_VERSION = 1
_LOCK_SECONDS = 10

log = logging.getLogger(__name__)


class IdsExhausted(LaidlineError):
    """Every id has been used once, and none is ever used again."""


@dataclass(slots=True)
class Count:
    """Goes once round `ids`, from `offset`."""

    ids: range
    offset: int
    used: int = 0

    @classmethod
    def new(cls, ids: range) -> Count:
        # Starting at 0 would make a lost file, or a second machine, repeat ids at once.
        return cls(ids, secrets.randbelow(len(ids)))

    @property
    def left(self) -> int:
        return len(self.ids) - self.used

    def take(self, taken: IdSet, issuer: int, place: object) -> int:
        """The next id outside `taken`, which gains it and all that were counted before."""
        for run in self._runs(0, self.used):
            taken.add(run)
        if (id := taken.first_free(*self._runs(self.used, len(self.ids)))) is None:
            raise IdsExhausted(
                f"issuer {issuer} has used all {len(self.ids)} ids of {place}; "
                "mark with a key of a new issuer, and keep the old key for reading"
            )
        self.used = (id - self.ids.start - self.offset) % len(self.ids) + 1
        taken.add(range(id, id + 1))
        return id

    def _runs(self, first: int, stop: int) -> tuple[range, range]:
        """The ids at these places in the count: before it wraps round, and after."""
        low, high, size = self.offset + first, self.offset + stop, len(self.ids)
        return self.ids[low:high], self.ids[max(low - size, 0) : max(high - size, 0)]


class IdCounter:
    """Hands out each id of `ids` once per issuer, across the processes that share `path`.

    It counts by issuer and not by key, because a payload does not say which key sealed it.
    """

    def __init__(self, path: str | os.PathLike[str] | None = None, ids: range = ALL_IDS) -> None:
        if not ids or ids.step != 1 or ids.start < 0 or ids[-1] > MAX_ID:
            raise LaidlineError(f"ids must be consecutive, within 0 to {MAX_ID}, got {ids}")
        self.path = counter_path() if path is None else Path(path)
        self._ids = ids

    def __call__(self, issuer: int) -> int:
        """The next id. It is on disk as used before it is returned, so this blocks briefly."""
        with self.counting(issuer) as count:
            if not count.used:
                log.warning(
                    "%s: new id counter for issuer %d; ids are unique only among workers that "
                    "share this file, and only while it is kept",
                    self.path,
                    issuer,
                )
            id = count.take(IdSet(), issuer, self.path)
        if count.left < LOW_SHARE * len(count.ids):
            log.warning("issuer %d has only %d ids left", issuer, count.left)
        return id

    def remaining(self, issuer: int) -> int:
        with self.counting(issuer) as count:
            return count.left

    def check(self) -> None:
        """Raises unless the file can be written."""
        with self._locked() as db:
            db.execute(f"PRAGMA user_version = {_VERSION}")

    @contextmanager
    def counting(self, issuer: int, any_range: bool = False) -> Iterator[Count]:
        """The issuer's count, which is saved after the block."""
        with self._locked() as db:
            row = db.execute("SELECT * FROM counters WHERE issuer = ?", (issuer,)).fetchone()
            count = Count(range(*row[1:3]), *row[3:]) if row else Count.new(self._ids)
            if count.ids != self._ids and not any_range:
                raise LaidlineError(
                    f"{self.path}: counts issuer {issuer} over {count.ids}, not {self._ids}; "
                    "changing the range could repeat ids"
                )
            yield count
            row = issuer, count.ids.start, count.ids.stop, count.offset, count.used
            db.execute("REPLACE INTO counters VALUES (?, ?, ?, ?, ?)", row)

    @contextmanager
    def _locked(self) -> Iterator[sqlite3.Connection]:
        try:
            self.path.parent.mkdir(parents=True, exist_ok=True)
            with closing(
                sqlite3.connect(self.path, timeout=_LOCK_SECONDS, isolation_level=None)
            ) as db:
                db.execute("BEGIN IMMEDIATE")
                (version,) = db.execute("PRAGMA user_version").fetchone()
                if version == 0:
                    db.execute(
                        "CREATE TABLE counters (issuer PRIMARY KEY, start, stop, offset, used)"
                    )
                    db.execute(f"PRAGMA user_version = {_VERSION}")
                elif version != _VERSION:
                    raise LaidlineError(
                        f"{self.path}: not a version {_VERSION} id counter; upgrade"
                    )
                yield db
                db.execute("COMMIT")
        except (OSError, sqlite3.Error) as error:
            raise LaidlineError(
                f"{self.path}: cannot count ids ({error}); "
                f"set {IDS_VARIABLE} to a writable file that outlives restarts"
            ) from error
