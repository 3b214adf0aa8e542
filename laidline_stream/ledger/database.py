"""Connections, transactions and migrations: all that differs between SQLite and PostgreSQL."""

import sqlite3
import threading
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import cache, partial
from importlib import import_module
from pathlib import Path
from typing import Any

from sqlalchemy import Connection, Engine, Executable, QueuePool, Table, create_engine, inspect
from sqlalchemy.exc import DBAPIError, SQLAlchemyError

from laidline_stream.base.errors import LaidlineError
from laidline_stream.ledger.places import DB_VARIABLE
from laidline_stream.ledger.tables import REVISION, VERSION_TABLE, Row, deliveries, identity
from laidline_stream.system.files import create_private

WAIT_SECONDS = 10  # for a lock or a connection

_SQLITE = "sqlite:///"
_POSTGRESQL = ("postgresql://", "postgres://")
_MIGRATION_LOCK = 0x4C41_4944

_migrating = threading.Lock()  # Alembic keeps its context in globals


class LedgerError(LaidlineError):
    """The database cannot be used now. It may come back."""


class Database:
    """Nothing is opened or checked before the first use. All its methods block."""

    def __init__(self, url: str) -> None:
        self._url = url
        self.path = Path(url.removeprefix(_SQLITE)) if url.startswith(_SQLITE) else None
        if self.path:
            with suppress(RuntimeError):  # there is no such home
                self.path = self.path.expanduser().absolute()
        self.name = str(self.path or "the PostgreSQL ledger")  # a URL may hold a password
        self._engine: Engine | None = None
        self._opening = threading.Lock()

    @property
    def is_open(self) -> bool:
        return self._engine is not None

    def close(self) -> None:
        if self._engine:
            self._engine.dispose()

    @contextmanager
    def reading(self) -> Iterator[Connection]:
        with self._explained(), self._opened().connect() as connection:
            yield connection

    @contextmanager
    def writing(self) -> Iterator[Connection]:
        """One transaction, which is on disk when the block ends."""
        with self.reading() as connection:
            if self.path:  # a lock taken later could fail without waiting
                connection.exec_driver_sql("BEGIN IMMEDIATE")
            yield connection
            connection.commit()

    @contextmanager
    def _explained(self) -> Iterator[None]:
        try:
            yield
        except (SQLAlchemyError, OSError) as error:
            # Later lines, and SQLAlchemy's own text, quote the rows.
            cause = str(error.orig if isinstance(error, DBAPIError) else error).partition("\n")[0]
            raise LedgerError(f"{self.name} cannot be used: {cause}") from None

    def _opened(self) -> Engine:
        if self._engine:
            return self._engine
        if not self._opening.acquire(timeout=WAIT_SECONDS):
            raise LedgerError(f"{self.name} is slow to open")
        try:
            if not self._engine:
                engine = self._new_engine()
                try:
                    self._migrate(engine)
                except BaseException:
                    engine.dispose()
                    raise
                self._engine = engine
            return self._engine
        finally:
            self._opening.release()

    def _new_engine(self) -> Engine:
        new = partial(create_engine, poolclass=QueuePool, pool_timeout=WAIT_SECONDS)
        if self.path:
            self.path.parent.mkdir(0o700, parents=True, exist_ok=True)
            with suppress(FileExistsError):  # SQLite gives its other files the same mode
                create_private(self.path).close()
            return new("sqlite://", creator=partial(_connect_sqlite, self.path))
        if not self._url.startswith(_POSTGRESQL):
            raise LaidlineError(f"--db and {DB_VARIABLE} take sqlite:///PATH or postgresql://...")
        options = _postgresql_options(self._url)
        return new("postgresql+psycopg://", connect_args=options, pool_pre_ping=True)

    def _migrate(self, engine: Engine) -> None:
        with engine.connect() as connection:
            if _revision(connection) == REVISION:
                return
            from alembic import command, config, util  # slow to import, and seldom needed

            settings = config.Config(
                attributes={"connection": connection, "version_table": VERSION_TABLE}
            )
            settings.set_main_option("script_location", f"{__package__}:migrations")
            lock = f"SELECT pg_advisory_xact_lock({_MIGRATION_LOCK})"
            connection.exec_driver_sql("BEGIN IMMEDIATE" if self.path else lock)
            try:
                with _migrating:
                    command.upgrade(settings, REVISION)
            except util.CommandError:
                raise LaidlineError(f"{self.name} was made by a later release; upgrade") from None
            connection.commit()


def _revision(connection: Connection) -> str | None:
    if not inspect(connection).has_table(VERSION_TABLE):
        return None
    return connection.exec_driver_sql(f"SELECT version_num FROM {VERSION_TABLE}").scalar()


def _connect_sqlite(path: Path) -> sqlite3.Connection:
    db = sqlite3.connect(path, timeout=WAIT_SECONDS, isolation_level=None, check_same_thread=False)
    deadline = time.monotonic() + WAIT_SECONDS
    while True:
        try:
            db.executescript(
                "PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL; PRAGMA secure_delete = ON"
            )
        except sqlite3.Error as error:
            # The change to WAL does not wait for others who are making it too.
            if error.sqlite_errorcode != sqlite3.SQLITE_BUSY or time.monotonic() > deadline:
                db.close()
                raise
            time.sleep(0.01)
        else:
            return db


def _postgresql_options(url: str) -> dict[str, Any]:
    try:
        from psycopg import ProgrammingError, conninfo
    except ImportError:
        raise LaidlineError("PostgreSQL needs psycopg: install laidline-stream[postgres]") from None
    try:
        given = conninfo.conninfo_to_dict(url)
    except ProgrammingError:  # its text quotes the URL
        raise LaidlineError("the PostgreSQL URL is not valid; percent-encode its parts") from None
    # Without these, a host that vanishes holds a connection for many minutes.
    waits = {"connect_timeout": 5, "keepalives_idle": 5, "tcp_user_timeout": 1000 * WAIT_SECONDS}
    return {**waits, "client_encoding": "utf8", **given}


def put(connection: Connection, table: Table, rows: Sequence[Row], replace: bool = True) -> None:
    """Insert rows. Doing so twice is harmless, so a commit of unknown fate can be made again."""
    replace = replace and table is not deliveries  # those change as they are sent
    connection.execute(_insert(connection.dialect.name, table, replace), rows)


@cache
def _insert(dialect: str, table: Table, replace: bool) -> Executable:
    insert = import_module(f"sqlalchemy.dialects.{dialect}").insert(table)
    names = identity(table)
    others = {column.name: column for column in insert.excluded if column.name not in names}
    statement: Executable = (
        insert.on_conflict_do_update(index_elements=names, set_=others)
        if replace
        else insert.on_conflict_do_nothing(index_elements=names)
    )
    return statement
