"""The tables as they are today. Each change needs a file in `migrations/versions`."""

import secrets
from typing import Any

from sqlalchemy import BigInteger, Column, Double, Index, Integer, MetaData, Table, Text, text

REVISION = "1"
VERSION_TABLE = "laidline_version"
NO_STREAM = -1  # the stream number of events about our own speech

Row = dict[str, Any]

_SEARCHED_CHARS = 400  # escaped, they still fit an entry of a PostgreSQL index
_KEY = Text().with_variant(Text(collation="C"), "postgresql")

metadata = MetaData()

# `body` is JSON, in ASCII, and holds the facts. The other columns serve to find it.
calls = Table(
    "laidline_calls",
    metadata,
    Column("key", _KEY, primary_key=True),
    Column("kind", Text, nullable=False),
    Column("call_id", _KEY),
    Column("reference", _KEY),
    Column("name", _KEY),
    Column("verdict", _KEY),
    Column("ended", Double),
    Column("body", Text, nullable=False),
    *(
        Index(f"laidline_calls_{name}", name, "key")
        for name in ("call_id", "reference", "name", "verdict")
    ),
)
streams = Table(
    "laidline_streams",
    metadata,
    Column("call", _KEY, primary_key=True),
    Column("stream", Integer, primary_key=True),
    Column("body", Text, nullable=False),
)
events = Table(
    "laidline_events",
    metadata,
    Column("call", _KEY, primary_key=True),
    Column("stream", Integer, primary_key=True),
    Column("number", Integer, primary_key=True),
    Column("body", Text, nullable=False),
)
ids = Table(
    "laidline_ids",
    metadata,
    Column("call", _KEY, primary_key=True),
    Column("issuer", Integer, primary_key=True),
    Column("id", Integer, primary_key=True),
    Column("role", Text, primary_key=True),  # issued by us, given by the user, or heard
    Column("at", Double, nullable=False),
    Index("laidline_ids_id", "id", "role", "call"),
)
# Never deleted, so that an id stays used after its record has gone.
issuers = Table(
    "laidline_issuers",
    metadata,
    Column("issuer", Integer, primary_key=True, autoincrement=False),
    Column("offset", Integer, nullable=False),
    Column("used", Integer, nullable=False),
    Column("taken", Text, nullable=False),  # JSON: runs of ids, from every counter seen
)
deliveries = Table(
    "laidline_deliveries",
    metadata,
    Column("place", BigInteger().with_variant(Integer, "sqlite"), primary_key=True),
    Column("id", Text, nullable=False),
    Column("receiver", Text, nullable=False),  # a digest, since a URL may hold secrets
    Column("host", Text, nullable=False),
    Column("run", Text, nullable=False),  # of the server that is to send it
    Column("call", _KEY, nullable=False),
    Column("stream", Integer, nullable=False),
    Column("body", Text, nullable=False),
    Column("queued", Double, nullable=False),
    Column("due", Double),  # none once it is given up
    Column("attempts", Integer, nullable=False),
    Column("cause", Text),
    Index("laidline_deliveries_id", "id", unique=True),
    Index("laidline_deliveries_due", "receiver", "run", "due"),
    Index("laidline_deliveries_order", "call", "stream", "place"),
    Index(
        "laidline_deliveries_given_up",
        "place",
        sqlite_where=text("due IS NULL"),
        postgresql_where=text("due IS NULL"),
    ),
)
senders = Table(
    "laidline_senders",
    metadata,
    Column("receiver", Text, primary_key=True),
    Column("run", Text, primary_key=True),
    Column("seen", Double, nullable=False),
)


def identity(table: Table) -> list[str]:
    """The columns that tell a row from the others before it is written."""
    return ["id"] if table is deliveries else table.primary_key.columns.keys()


def key_floor(seconds: float) -> str:
    """Keys sort by time, so one index serves dates, order and pages."""
    return f"{min(max(round(seconds * 1e6), 0), 16**14 - 1):014x}"


def new_key(started: float) -> str:
    return key_floor(started) + secrets.token_hex(8)


def searchable(value: str | None) -> str | None:
    """A peer's text may hold a NUL or half a surrogate pair, which would fail a whole batch."""
    if value is None:
        return None
    clipped = str(value)[:_SEARCHED_CHARS]
    return clipped.encode(errors="backslashreplace").decode().replace("\0", r"\x00")
