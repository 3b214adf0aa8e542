"""The first tables."""

from alembic import op
from sqlalchemy import BigInteger, Column, Double, Integer, Text, text

revision = "1"
down_revision = None

_KEY = Text().with_variant(Text(collation="C"), "postgresql")


def upgrade() -> None:
    op.create_table(
        "laidline_calls",
        Column("key", _KEY, primary_key=True),
        Column("kind", Text, nullable=False),
        Column("call_id", _KEY),
        Column("reference", _KEY),
        Column("name", _KEY),
        Column("verdict", _KEY),
        Column("ended", Double),
        Column("body", Text, nullable=False),
    )
    for name in ("call_id", "reference", "name", "verdict"):
        op.create_index(f"laidline_calls_{name}", "laidline_calls", [name, "key"])
    op.create_table(
        "laidline_streams",
        Column("call", _KEY, primary_key=True),
        Column("stream", Integer, primary_key=True),
        Column("body", Text, nullable=False),
    )
    op.create_table(
        "laidline_events",
        Column("call", _KEY, primary_key=True),
        Column("stream", Integer, primary_key=True),
        Column("number", Integer, primary_key=True),
        Column("body", Text, nullable=False),
    )
    op.create_table(
        "laidline_ids",
        Column("call", _KEY, primary_key=True),
        Column("issuer", Integer, primary_key=True),
        Column("id", Integer, primary_key=True),
        Column("role", Text, primary_key=True),
        Column("at", Double, nullable=False),
    )
    op.create_index("laidline_ids_id", "laidline_ids", ["id", "role", "call"])
    op.create_table(
        "laidline_issuers",
        Column("issuer", Integer, primary_key=True, autoincrement=False),
        Column("offset", Integer, nullable=False),
        Column("used", Integer, nullable=False),
        Column("taken", Text, nullable=False),
    )
    op.create_table(
        table := "laidline_deliveries",
        Column("place", BigInteger().with_variant(Integer, "sqlite"), primary_key=True),
        Column("id", Text, nullable=False),
        Column("receiver", Text, nullable=False),
        Column("host", Text, nullable=False),
        Column("run", Text, nullable=False),
        Column("call", _KEY, nullable=False),
        Column("stream", Integer, nullable=False),
        Column("body", Text, nullable=False),
        Column("queued", Double, nullable=False),
        Column("due", Double),
        Column("attempts", Integer, nullable=False),
        Column("cause", Text),
    )
    op.create_index(f"{table}_id", table, ["id"], unique=True)
    op.create_index(f"{table}_due", table, ["receiver", "run", "due"])
    op.create_index(f"{table}_order", table, ["call", "stream", "place"])
    given_up = text("due IS NULL")
    op.create_index(
        f"{table}_given_up", table, ["place"], sqlite_where=given_up, postgresql_where=given_up
    )
    op.create_table(
        "laidline_senders",
        Column("receiver", Text, primary_key=True),
        Column("run", Text, primary_key=True),
        Column("seen", Double, nullable=False),
    )
