"""Picks an id that this ledger has never seen used."""

import json
import logging
import math
import time
from contextlib import nullcontext

from sqlalchemy import Connection, select

from laidline_stream.ledger.counter import ALL_IDS, LOW_SHARE, Count, IdCounter
from laidline_stream.ledger.database import put
from laidline_stream.ledger.id_set import IdSet
from laidline_stream.ledger.tables import ids, issuers

_WARNING_SECONDS = 3600

log = logging.getLogger(__name__)

_warned_at: dict[int, float] = {}


def take_id(connection: Connection, issuer: int, counter: IdCounter | None, any_range: bool) -> int:
    """Counts in `counter` if there is one, so that its other users skip our ids, and we theirs."""
    new = {"issuer": issuer, "offset": Count.new(ALL_IDS).offset, "used": 0, "taken": "[]"}
    put(connection, issuers, [new], replace=False)
    locked = select(issuers).where(issuers.c.issuer == issuer).with_for_update()
    row = connection.execute(locked).one()
    own, taken = Count(ALL_IDS, row.offset, row.used), IdSet(json.loads(row.taken))
    place = counter.path if counter else "the ledger"
    given = select(ids.c.id).where(ids.c.role == "given", ids.c.issuer == issuer).limit(1)
    with counter.counting(issuer, any_range) if counter else nullcontext(own) as count:
        id = count.take(taken, issuer, place)
        while connection.execute(given.where(ids.c.id == id)).first():
            id = count.take(taken, issuer, place)
    now = {"offset": own.offset, "used": own.used, "taken": json.dumps(taken.runs)}
    put(connection, issuers, [new | now])
    left = min(count.left, len(ALL_IDS) - len(taken))
    quiet_for = time.monotonic() - _warned_at.get(issuer, -math.inf)
    if left < LOW_SHARE * len(count.ids) and quiet_for > _WARNING_SECONDS:
        _warned_at[issuer] = time.monotonic()
        log.warning("issuer %d has only %d ids left; make a key of a new issuer", issuer, left)
    return id


def ids_left(connection: Connection) -> dict[int, int]:
    rows = connection.execute(select(issuers))
    return {row.issuer: len(ALL_IDS) - len(IdSet(json.loads(row.taken))) for row in rows}
