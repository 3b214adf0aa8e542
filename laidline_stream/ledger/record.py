"""One call's record, while this process writes it."""

import json
import re
import time
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any, Literal, Protocol

from sqlalchemy import Table

from laidline_stream.base.events import Event, Payload, Summary, Verdict
from laidline_stream.ledger import issuing, tables
from laidline_stream.ledger.counter import IdCounter
from laidline_stream.ledger.database import Database, put
from laidline_stream.ledger.failure import MarkingFailed
from laidline_stream.ledger.outbox import Outbox
from laidline_stream.ledger.tables import NO_STREAM, Row, searchable
from laidline_stream.ledger.threads import off_loop
from laidline_stream.ledger.writer import Writer
from laidline_stream.reading.verdict import PRECEDENCE

# A server heard it live; it was sent as a file; a bot took part; or we only marked it.
Kind = Literal["call", "upload", "bot", "marking"]

_CHANNEL = re.compile(r"(#track\d+)?(#\d+)?$")


class _Ledger(Protocol):
    run: str
    database: Database
    writer: Writer
    outboxes: list[Outbox]

    def counter(self) -> IdCounter | None: ...


@dataclass(slots=True)
class _Stream:
    number: int
    about: Row
    events: int = 0


def first_verdict(verdicts: Iterable[Verdict]) -> Verdict | None:
    return min(verdicts, key=PRECEDENCE.index, default=None)


class Record:
    """Get one from `Ledger.record`. Nothing is written until it has an id, a stream or a failure.

    Only the methods that take or give an id wait for the database, or raise.
    """

    def __init__(
        self, ledger: _Ledger, kind: Kind, route: str, call_id: str | None, reference: str | None
    ) -> None:
        self.started = time.time()
        self.key = tables.new_key(self.started)
        self.kind, self.route, self.call_id, self.reference = kind, route, call_id, reference
        self.name: str | None = None  # of its file, or else of its first stream
        self.ended: float | None = None
        self.ids: list[Row] = []
        self.failures: list[Row] = []
        self._ledger = ledger
        self._facts: Row = {}
        self._verdicts: set[Verdict] = set()
        self._streams: dict[str, _Stream] = {}  # those that have not ended
        self._stream_count = 0
        self._failure_numbers: dict[tuple[str, float], int] = {}
        self._begun = False

    def take_id(self, issuer: int, counter: IdCounter | None = None) -> int:
        """A fresh id, which is on disk with this record before it is returned."""
        chosen = counter or self._ledger.counter()
        with self._ledger.database.writing() as connection:
            id = issuing.take_id(connection, issuer, chosen, any_range=counter is None)
            issued = _id(issuer, id, "issued")
            put(connection, tables.calls, [self._row()], replace=False)
            put(connection, tables.ids, [{"call": self.key, **issued}])
        self.ids.append(issued)
        self._save()  # it may have ended meanwhile
        return id

    def give_id(self, issuer: int, id: int) -> int:
        """Record an id that the user chose. If this raises, the record waits like any other."""
        given = self.note_id(issuer, id, "given")
        with self._ledger.database.writing() as connection:
            put(connection, tables.calls, [self._row()], replace=False)
            put(connection, tables.ids, [{"call": self.key, **given}])
        return id

    def issue(self, issuer: int, id: int | None = None) -> int:
        """`id` if there is one, or else a fresh one. Call it before the first sample leaves."""
        return self.take_id(issuer) if id is None else self.give_id(issuer, id)

    async def issue_async(self, issuer: int, id: int | None = None) -> int:
        return await off_loop(self.issue, issuer, id)

    def note_id(self, issuer: int, id: int, role: Literal["given", "heard"]) -> Row:
        for known in self.ids:
            if (known["issuer"], known["id"], known["role"]) == (issuer, id, role):
                return known
        self.ids.append(new := _id(issuer, id, role))
        self._put(tables.ids, new)
        return new

    def add_stream(self, name: str, route: str, party: str | None = None) -> None:
        self.name = self.name or (_CHANNEL.sub("", name) if self.kind == "upload" else name)
        about = {"stream": name, "route": route, "party": party, "started": round(time.time(), 3)}
        self._streams[name] = stream = _Stream(self._stream_count, about)
        self._stream_count += 1
        self._put(tables.streams, {"stream": stream.number, "body": json.dumps(about)})

    def add(self, event: Event) -> None:
        """Keep an event, and queue it for each webhook."""
        body = json.dumps(event.to_dict(), default=str)
        if isinstance(event, MarkingFailed):
            self.note_failure(event)
            number = NO_STREAM
        else:
            if event.stream not in self._streams:
                self.add_stream(event.stream, self.route)
            stream = self._streams[event.stream]
            number = stream.number
            self._put(tables.events, {"stream": number, "number": stream.events, "body": body})
            stream.events += 1
        if isinstance(event, Payload):
            self.note_id(event.issuer, event.id, "heard")
        elif isinstance(event, Summary):
            self._verdicts.add(event.verdict)
            del self._streams[event.stream]
        for outbox in self._ledger.outboxes:
            outbox.queue(self.key, number, body)

    def note_failure(self, failure: MarkingFailed) -> None:
        """Write its line, over any that has the same stream and `t`."""
        number = self._failure_numbers.setdefault((failure.stream, failure.t), len(self.failures))
        self.failures[number : number + 1] = [line := failure.to_dict()]
        body = json.dumps(line, default=str)
        self._put(tables.events, {"stream": NO_STREAM, "number": number, "body": body})

    def end(self, **facts: Any) -> None:
        """`facts`, such as `marked_seconds`, become fields of the record."""
        self._facts |= facts
        self.ended = self.ended or round(time.time(), 3)
        if self._begun:
            self._save()

    def to_dict(self) -> Row:
        """Without its ids, streams and failures."""
        return {
            "key": self.key,
            "kind": self.kind,
            "route": self.route,
            "call_id": self.call_id,
            "reference": self.reference,
            "name": self.name,
            "run": self._ledger.run,
            "started": round(self.started, 3),
            "ended": self.ended,
            "verdict": first_verdict(self._verdicts) if self.ended and not self._streams else None,
            **self._facts,
        }

    def _row(self) -> Row:
        about = self.to_dict()
        row = {name: searchable(about[name]) for name in ("call_id", "reference", "name")}
        row |= {name: about[name] for name in ("key", "kind", "verdict", "ended")}
        return {**row, "body": json.dumps(about, default=str)}

    def _save(self) -> None:
        self._begun = True
        self._ledger.writer.put(tables.calls, self._row())

    def _put(self, table: Table, row: Row) -> None:
        if not self._begun:
            self._save()
        if not self._ledger.writer.put(table, {"call": self.key, **row}):
            self._facts["incomplete"] = True
            self._save()


def _id(issuer: int, id: int, role: str) -> Row:
    return {"issuer": int(issuer), "id": int(id), "role": role, "at": round(time.time(), 3)}
