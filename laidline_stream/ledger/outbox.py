"""Events that wait for one webhook's receiver. Each server sends its own, and those of the dead."""

import hashlib
import time
import uuid
from collections.abc import Collection, Sequence
from dataclasses import dataclass

from sqlalchemy import Connection, bindparam, delete, exists, func, select, update

from laidline_stream.ledger.database import Database, put
from laidline_stream.ledger.tables import Row, deliveries, senders
from laidline_stream.ledger.writer import Writer

RETRY_SECONDS = (0.5, 2.0, 8.0, 30.0, 60.0)  # the last one repeats
GIVE_UP_SECONDS = 24 * 3600.0
BEAT_SECONDS = 3.0
DEAD_SECONDS = 10.0  # with no beat, after which another server takes over

_c, _earlier = deliveries.c, deliveries.alias().c
_OURS = (_c.receiver == bindparam("receiver"), _c.run == bindparam("run"))
_DUE = (
    select(_c.id, _c.call, _c.stream, _c.body, _c.attempts)
    .where(*_OURS, _c.due <= bindparam("now"))
    .where(
        ~exists().where(
            _earlier.call == _c.call,
            _earlier.stream == _c.stream,
            _earlier.place < _c.place,
            # As an expression, so that SQLite searches by stream and not by receiver.
            _earlier.receiver.concat("") == _c.receiver,
            _earlier.due.is_not(None),
        )
    )
    .order_by(_c.due)
    .limit(bindparam("most"))
)
_NEXT = select(func.min(_c.due)).where(*_OURS, _c.due > bindparam("now"))
_DELIVERED = delete(deliveries).where(_c.id == bindparam("delivered"))


@dataclass(frozen=True, slots=True)
class Delivery:
    id: str
    call: str
    stream: int
    body: str
    attempts: int


@dataclass(frozen=True, slots=True)
class Attempt:
    delivery: Delivery
    cause: str | None = None  # why it failed
    final: bool = False  # the receiver will never take it


@dataclass(frozen=True, slots=True)
class Turn:
    due: list[Delivery]
    next_due: float | None
    given_up: int


class Outbox:
    def __init__(self, database: Database, writer: Writer, run: str, url: str, host: str) -> None:
        self.receiver = hashlib.sha256(url.encode(errors="replace")).hexdigest()[:32]
        self.dropped = 0
        self._database, self._writer, self._host = database, writer, host
        self._sender = {"receiver": self.receiver, "run": run}
        self._beat_at = 0.0
        self._next_due: float | None = None

    def queue(self, call: str, stream: int, body: str) -> None:
        now = time.time()
        if now - self._beat_at > DEAD_SECONDS / 2:
            # We may have been struck off, and then no one would find this after a crash.
            self._writer.put(senders, {**self._sender, "seen": now})
        row = {"id": str(uuid.uuid4()), "host": self._host, "call": call, "stream": stream}
        row |= {"body": body, "queued": now, "due": now, "attempts": 0, **self._sender}
        self.dropped += not self._writer.put(deliveries, row)

    def turn(self, attempts: Sequence[Attempt], in_flight: Collection[str], most: int) -> Turn:
        """Settle `attempts`, and give the first event of up to `most` more streams."""
        now, given_up = time.time(), 0
        beat = abs(now - self._beat_at) >= BEAT_SECONDS
        database = self._database
        with database.writing() if attempts or beat else database.reading() as connection:
            if delivered := [{"delivered": a.delivery.id} for a in attempts if not a.cause]:
                connection.execute(_DELIVERED, delivered)
            for attempt in attempts:
                if attempt.cause:
                    given_up += self._failed(connection, attempt, now)
            if beat:
                self._beat(connection, now)
            values = {**self._sender, "now": now, "most": most + len(in_flight)}
            due = [Delivery(*row) for row in connection.execute(_DUE, values)]
            if beat or self._next_due or len(delivered) < len(attempts):  # else none was put off
                self._next_due = connection.execute(_NEXT, values).scalar()
        if beat:
            self._beat_at = now
        return Turn([d for d in due if d.id not in in_flight][:most], self._next_due, given_up)

    def leave(self) -> None:
        """Let the next server take over at once."""
        with self._database.writing() as connection:
            put(connection, senders, [{**self._sender, "seen": time.time() - DEAD_SECONDS}])

    def resend(self, id: str | None = None) -> int:
        """Queue again what was given up: one delivery, or all."""
        now = time.time()
        again = update(deliveries).where(_c.due.is_(None), _c.receiver == self.receiver)
        again = again.values(run=self._sender["run"], queued=now, due=now, attempts=0)
        with self._database.writing() as connection:
            count = connection.execute(again.where(_c.id == id) if id else again).rowcount
            put(connection, senders, [{**self._sender, "seen": now}])
        return count

    def _failed(self, connection: Connection, attempt: Attempt, now: float) -> int:
        """Puts off its whole stream. Returns how many events were given up."""
        delivery = attempt.delivery
        change = update(deliveries).values(cause=attempt.cause)
        this = change.where(_c.id == delivery.id).values(attempts=delivery.attempts + 1)
        if attempt.final:
            return connection.execute(this.values(due=None)).rowcount
        connection.execute(this)
        stream = change.where(_c.call == delivery.call, _c.stream == delivery.stream)
        stream = stream.where(_c.receiver.concat("") == self.receiver, _c.due.is_not(None))
        pause = RETRY_SECONDS[min(delivery.attempts, len(RETRY_SECONDS) - 1)]
        connection.execute(stream.values(due=now + pause))
        old = stream.where(_c.queued <= now - GIVE_UP_SECONDS)
        return connection.execute(old.values(due=None)).rowcount

    def _beat(self, connection: Connection, now: float) -> None:
        put(connection, senders, [{**self._sender, "seen": now}])
        ours = (senders.c.receiver == self.receiver) & (senders.c.seen <= now - DEAD_SECONDS)
        dead = delete(senders).where(ours).returning(senders.c.run)
        for run in connection.execute(dead).scalars().all():
            left = update(deliveries).where(_c.receiver == self.receiver, _c.run == run)
            connection.execute(left.values(run=self._sender["run"]))


def give_up_forsaken(connection: Connection, kept: Collection[str]) -> None:
    """For receivers outside `kept` that no server has had for a day, so that they are listed."""
    gone = (senders.c.seen < time.time() - GIVE_UP_SECONDS) & senders.c.receiver.not_in(kept)
    forsaken = delete(senders).where(gone).returning(senders.c.receiver, senders.c.run)
    for receiver, run in connection.execute(forsaken).all():
        left = update(deliveries).where(_c.receiver == receiver, _c.run == run, _c.due.is_not(None))
        connection.execute(left.values(due=None, cause="no server has this webhook"))


def given_up(connection: Connection, after: int, most: int) -> list[Row]:
    columns = _c.place, _c.id, _c.host, _c.call, _c.queued, _c.attempts, _c.cause, _c.body
    query = select(*columns).where(_c.due.is_(None), _c.place > after).order_by(_c.place)
    return [dict(row) for row in connection.execute(query.limit(most)).mappings()]
