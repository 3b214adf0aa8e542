"""Finds records, reads them and deletes them. Each query follows one index."""

import json
import re
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import Any

from sqlalchemy import ColumnElement, Connection, delete, func, or_, select

from laidline_stream.ledger.tables import (
    NO_STREAM,
    Row,
    calls,
    deliveries,
    events,
    ids,
    key_floor,
    searchable,
    streams,
)

ROLES = ("issued", "given", "heard")
UNFINISHED = "unfinished"  # the state of a stream with no summary, unless it is ours and live

_NAMES = ("key", "call_id", "reference", "name")
_PAYLOAD = re.compile(r"(?:([0-9]{1,9})[:/])?([0-9]{1,9})")


@dataclass(frozen=True, slots=True, kw_only=True)
class Search:
    q: str | None = None  # a whole key, call id, reference, name, `ID` or `ISSUER:ID`
    verdict: str | None = None
    since: float | None = None  # Unix time, of a call's start
    until: float | None = None
    before: str | None = None  # the last key of the page before

    @property
    def payload(self) -> tuple[int | None, int] | None:
        match = _PAYLOAD.fullmatch(self.q or "")
        return match and (int(match[1]) if match[1] else None, int(match[2]))

    @property
    def key_range(self) -> tuple[str, str]:
        end = "g" if self.until is None else key_floor(self.until)
        return key_floor(self.since or 0), min(end, self.before or end)

    def matches(self, record: Row) -> bool:
        """For a record that is still in memory."""
        low, high = self.key_range
        if not low <= record["key"] < high or self.verdict not in (None, record["verdict"]):
            return False
        if not self.q or any(record[name] == self.q for name in _NAMES):
            return True
        return any(self.payload in ((None, i["id"]), (i["issuer"], i["id"])) for i in record["ids"])


def find(connection: Connection, search: Search, most: int) -> list[str]:
    """Keys, newest first."""
    low, high = search.key_range
    wanted = []
    if search.verdict:
        # As an expression where `q` narrows it more, or SQLite may take the verdict's index.
        wanted = [(calls.c.verdict.concat("") if search.q else calls.c.verdict) == search.verdict]

    def newest(key: ColumnElement[Any], *where: ColumnElement[bool]) -> set[str]:
        query = select(key).where(key >= low, key < high, *wanted, *where)
        return set(connection.scalars(query.order_by(key.desc()).limit(most)))

    if not search.q:
        return sorted(newest(calls.c.key), reverse=True)
    keys: set[str] = set()
    for name in _NAMES:
        keys |= newest(calls.c.key, calls.c[name] == searchable(search.q))
    if search.payload:
        issuer, id = search.payload
        same = [ids.c.id == id, ids.c.call == calls.c.key]
        same += [] if issuer is None else [ids.c.issuer == issuer]
        for role in ROLES:
            keys |= newest(ids.c.call, ids.c.role == role, *same)
    return sorted(keys, reverse=True)[:most]


def with_id(connection: Connection, issuer: int, id: int, role: str, most: int) -> list[str]:
    query = select(ids.c.call).where(ids.c.id == id, ids.c.role == role, ids.c.issuer == issuer)
    return list(connection.scalars(query.order_by(ids.c.call.desc()).limit(most)))


def latest(connection: Connection, call_id: str, kinds: Sequence[str]) -> str | None:
    """The last record with this call id, or this name and no id, of the first kind that has one."""
    text, no_id = searchable(call_id), func.coalesce(calls.c.call_id, "") == ""
    for kind in kinds:
        for named in (calls.c.call_id == text, (calls.c.name == text) & no_id):
            query = select(calls.c.key).where(named, calls.c.kind == kind)
            if key := connection.scalar(query.order_by(calls.c.key.desc()).limit(1)):
                return str(key)
    return None


def load(connection: Connection, keys: Sequence[str], last_events: int | None = None) -> list[Row]:
    """Whole records, in the order of `keys`. Those that do not exist are left out."""
    if not keys:
        return []
    records = {
        key: {**json.loads(body), "live": False, "ids": [], "failures": [], "streams": []}
        for key, body in connection.execute(
            select(calls.c.key, calls.c.body).where(calls.c.key.in_(keys))
        )
    }
    found = list(records)
    query = select(ids).where(ids.c.call.in_(found)).order_by(ids.c.at)
    for row in map(dict, connection.execute(query).mappings()):
        records[row.pop("call")]["ids"].append(row)

    query = select(events).where(events.c.call.in_(found))
    if last_events:
        same = events.alias().c
        last = select(func.max(same.number))
        last = last.where(same.call == events.c.call, same.stream == events.c.stream)
        query = query.where(events.c.number > last.scalar_subquery() - last_events)
    events_of: dict[tuple[str, int], list[Row]] = {}
    for key, stream, _, body in connection.execute(query.order_by(*events.primary_key)):
        events_of.setdefault((key, stream), []).append(json.loads(body))
    for key, record in records.items():
        record["failures"] = events_of.get((key, NO_STREAM), [])

    query = select(streams).where(streams.c.call.in_(found)).order_by(*streams.primary_key)
    for key, stream, body in connection.execute(query):
        view = stream_view(json.loads(body), events_of.get((key, stream), []))
        records[key]["streams"].append(view)
    return [records[key] for key in keys if key in records]


def stream_view(about: Row, its_events: list[Row]) -> Row:
    """A stream as its events tell it. Only a summary gives it a verdict."""
    last = its_events[-1] if its_events else {}
    summary = last if last.get("event") == "summary" else {}
    return {
        **about,
        "party": last.get("party") or about["party"],
        "live": False,
        "state": summary.get("verdict", UNFINISHED),
        **{name: summary.get(name) for name in ("verdict", "cause", "issuer", "id")},
        "t": last.get("t", 0.0),
        "speech_seconds": summary.get("speech_seconds", 0.0),
        "spans": summary.get("spans", []),
        "events": its_events,
    }


def older_than(connection: Connection, moment: float, spared: Collection[str]) -> list[str]:
    """Some of the records that ended before `moment`, or began before it and never ended."""
    over = or_(calls.c.ended.is_(None), calls.c.ended < moment)
    query = select(calls.c.key).where(calls.c.key < key_floor(moment), over)
    keys = connection.scalars(query.order_by(calls.c.key).limit(500 + len(spared)))
    return [key for key in keys if key not in spared]


def erase(connection: Connection, keys: Sequence[str]) -> int:
    count = connection.execute(delete(calls).where(calls.c.key.in_(keys))).rowcount
    for table in (deliveries, events, ids, streams):
        connection.execute(delete(table).where(table.c.call.in_(keys)))
    return count
