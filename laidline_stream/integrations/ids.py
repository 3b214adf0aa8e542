"""An id for each call, from a counter that all the workers on a machine share."""

import logging
import os
import secrets
import sqlite3
from collections.abc import Awaitable, Callable
from contextlib import closing
from pathlib import Path

from laidline_stream.base.errors import LaidlineError
from laidline_stream.payload import MAX_ID

ALL_IDS = range(MAX_ID + 1)
PATH_VARIABLE = "LAIDLINE_IDS"

IdSource = Callable[[int], int | Awaitable[int]]  # takes the issuer

_VERSION = 1
_WARNING_SHARE = 0.9
_LOCK_SECONDS = 10

log = logging.getLogger(__name__)


class IdsExhausted(LaidlineError):
    """Every id has been used once, and none is ever used again."""


def default_path() -> Path:
    if named := os.environ.get(PATH_VARIABLE):
        return Path(named)
    state = os.environ.get("XDG_STATE_HOME") or Path.home() / ".local" / "state"
    return Path(state, "laidline-stream", "ids.sqlite")


class IdCounter:
    """Hands out each id of `ids` once per issuer, across the processes that share `path`.

    It counts by issuer and not by key, because a payload does not say which key sealed it.
    """

    def __init__(self, path: str | os.PathLike[str] | None = None, ids: range = ALL_IDS) -> None:
        if not ids or ids.step != 1 or ids.start < 0 or ids[-1] > MAX_ID:
            raise LaidlineError(f"ids must be consecutive, within 0 to {MAX_ID}, got {ids}")
        self.path = default_path() if path is None else Path(path)
        self._ids = ids

    def __call__(self, issuer: int) -> int:
        """The next id. It is on disk as used before it is returned, so this blocks briefly."""
        offset, used = self._count(issuer, step=1)
        if used >= len(self._ids):
            raise IdsExhausted(
                f"issuer {issuer} has used all {len(self._ids)} ids of {self.path}; "
                "mark with a key of a new issuer, and keep the old key for reading"
            )
        if used >= _WARNING_SHARE * len(self._ids):
            log.warning("issuer %d has only %d ids left", issuer, len(self._ids) - used - 1)
        return self._ids[(offset + used) % len(self._ids)]

    def remaining(self, issuer: int) -> int:
        return len(self._ids) - self._count(issuer, step=0)[1]

    def _count(self, issuer: int, step: int) -> tuple[int, int]:
        """Where counting began, and how many ids were used before this step."""
        try:
            self.path.parent.mkdir(parents=True, exist_ok=True)
            with closing(
                sqlite3.connect(self.path, timeout=_LOCK_SECONDS, isolation_level=None)
            ) as db:
                db.execute("BEGIN IMMEDIATE")
                offset, used = self._row(db, issuer)
                now_used = min(used + step, len(self._ids))
                db.execute("UPDATE counters SET used = ? WHERE issuer = ?", (now_used, issuer))
                db.execute("COMMIT")
        except (OSError, sqlite3.Error) as error:
            raise LaidlineError(
                f"{self.path}: cannot count ids ({error}); "
                f"set {PATH_VARIABLE} to a writable file that outlives restarts"
            ) from error
        return offset, used

    def _row(self, db: sqlite3.Connection, issuer: int) -> tuple[int, int]:
        (version,) = db.execute("PRAGMA user_version").fetchone()
        if version == 0:
            db.execute("CREATE TABLE counters (issuer PRIMARY KEY, start, stop, offset, used)")
            db.execute(f"PRAGMA user_version = {_VERSION}")
        elif version != _VERSION:
            raise LaidlineError(f"{self.path}: not a version {_VERSION} id counter; upgrade")
        row = db.execute("SELECT * FROM counters WHERE issuer = ?", (issuer,)).fetchone()
        if row is None:
            # Starting at 0 would make a lost file, or a second machine, repeat ids at once.
            row = issuer, self._ids.start, self._ids.stop, secrets.randbelow(len(self._ids)), 0
            db.execute("INSERT INTO counters VALUES (?, ?, ?, ?, ?)", row)
            log.warning(
                "%s: new id counter for issuer %d; ids are unique only among workers that "
                "share this file, and only while it is kept",
                self.path,
                issuer,
            )
        _, start, stop, offset, used = row
        if range(start, stop) != self._ids:
            raise LaidlineError(
                f"{self.path}: counts issuer {issuer} over {range(start, stop)}, not {self._ids}; "
                "changing the range could repeat ids"
            )
        return offset, used
