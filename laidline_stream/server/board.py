"""The state of every live call, and of those that ended lately. It holds no audio."""

import asyncio
import time
from collections import deque
from collections.abc import Callable, Iterable
from dataclasses import asdict, dataclass, field
from itertools import count
from typing import Final

from laidline_stream.base.events import Event, Lost, Payload, Presence, Summary
from laidline_stream.ledger import Ledger, Record
from laidline_stream.ledger.record import Kind, first_verdict
from laidline_stream.ledger.search import stream_view
from laidline_stream.ledger.tables import Row
from laidline_stream.reading.inlet import Inlet
from laidline_stream.reading.verdict import is_decided, judge, spans_of

ENDED_STREAMS = 2000  # kept for when the ledger cannot answer
LATEST_EVENTS = 32  # of each stream, wherever a whole record was not asked for
UPLOAD: Final = "upload"

_NO_MARK_YET = ("unmarked", "insufficient")
_ALARMS = ("copied", "replayed")


@dataclass(eq=False)
class CallRecord:
    """One use of a call id. Connections and registrations that overlap in time share it."""

    record: Record
    holders: int = 0
    entries: list[Entry] = field(default_factory=list)
    names: set[str] = field(default_factory=set)  # that it answers to

    @property
    def live(self) -> bool:
        return self.record.ended is None

    def to_dict(self, last_events: int | None = LATEST_EVENTS) -> Row:
        """In the form that the ledger gives."""
        streams = [entry.to_dict(last_events) for entry in self.entries]
        return {
            **self.record.to_dict(),
            "verdict": first_verdict(stream["verdict"] for stream in streams),
            "live": self.live,
            "ids": self.record.ids,
            "failures": self.record.failures,
            "streams": streams,
        }


@dataclass(slots=True, eq=False)
class Entry:
    name: str
    route: str
    call: CallRecord
    inlet: Inlet | None = None  # let go at the end, with the scoring state behind it
    party: str | None = None
    started: float = field(default_factory=time.time)
    events: list[Row] = field(default_factory=list)
    mark_lost: bool = False
    decided: bool = False  # as of its end
    ended: asyncio.Event = field(default_factory=asyncio.Event)

    @property
    def is_decided(self) -> bool:
        return is_decided(self.inlet.findings) if self.inlet else self.decided

    def to_dict(self, last_events: int | None = LATEST_EVENTS) -> Row:
        about = {"stream": self.name, "route": self.route, "party": self.party}
        events = self.events[-last_events:] if last_events else list(self.events)
        view = stream_view({**about, "started": round(self.started, 3)}, events)
        if not self.inlet:
            return view
        found = self.inlet.findings._replace(unread_seconds=self.inlet.pending_seconds)
        verdict, cause = judge(found)
        state = "listening" if verdict in _NO_MARK_YET else verdict
        progress = {"t": found.t, "speech_seconds": found.speech_seconds, "score": found.score}
        return {
            **view,
            **{name: round(float(value), 3) for name, value in progress.items()},
            "live": True,
            "state": "lost" if self.mark_lost and verdict not in _ALARMS else state,
            "verdict": verdict,
            "cause": cause,
            "issuer": found.payload.issuer if found.payload else None,
            "id": found.payload.id if found.payload else None,
            "spans": [asdict(span) for span in spans_of(found)],
        }


class Board:
    """An upload has names apart from live calls', so it can neither join one nor stand for one."""

    def __init__(self, ledger: Ledger) -> None:
        self.live_calls: dict[str, CallRecord] = {}  # by key
        self.changed = asyncio.Event()  # replaced at each event, and at each call's end
        self._ledger = ledger
        self._live: dict[str, Entry] = {}
        self._ended: deque[CallRecord] = deque()
        self._ended_streams = 0
        self._latest: dict[tuple[bool, str], CallRecord] = {}  # by whether an upload, and name
        self._serial = count(2)

    def hold(self, route: str, call_id: str | None) -> CallRecord:
        """Join the call that has this id now, or else start a new one, as an upload always does."""
        call = self.latest(call_id) if call_id and route != UPLOAD else None
        if not (call and call.holders and call.record.call_id == call_id):
            kind: Kind = UPLOAD if route == UPLOAD else "call"
            call = CallRecord(self._ledger.record(route, kind=kind, call_id=call_id))
            self.live_calls[call.record.key] = call
            if call_id:
                self._name(call, call_id)
        call.holders += 1
        return call

    def release(self, call: CallRecord | None) -> None:
        if call:
            call.holders -= 1
            self._end_if_over(call)

    def latest(self, call_id: str, upload: bool = False) -> CallRecord | None:
        return self._latest.get((upload, call_id))

    def unused_name(self, name: str) -> str:
        """Gateways choose their own ids, and two live streams must not share a name."""
        while name in self._live:
            name = f"{name}~{next(self._serial)}"
        return name

    def add(
        self,
        name: str,
        route: str,
        call: CallRecord,
        inlet: Inlet | None = None,
        party: str | None = None,
    ) -> None:
        """A call with no id goes by its streams' names."""
        known = self.latest(name, route == UPLOAD)
        if not call.record.call_id and not (known and known.holders):
            self._name(call, name)
        self._live[name] = entry = Entry(name, route, call, inlet, party)
        call.entries.append(entry)
        call.record.add_stream(name, route, party)

    def record(self, event: Event) -> None:
        entry = self._live[event.stream]
        entry.call.record.add(event)
        entry.events.append(fields := event.to_dict())
        entry.party = fields.get("party") or entry.party
        if isinstance(event, Presence | Payload | Lost):
            entry.mark_lost = isinstance(event, Lost)
        elif isinstance(event, Summary):
            entry.decided, entry.inlet = entry.is_decided, None
            del self._live[event.stream]
            entry.ended.set()
            self._end_if_over(entry.call)
        self._notify()

    def newest_first(self) -> Iterable[Entry]:
        """Live streams."""
        return reversed(self._live.values())

    def ended_calls(self) -> Iterable[CallRecord]:
        return reversed(self._ended)

    def forget(self, gone: Callable[[Record], bool]) -> None:
        """Of the calls that have ended."""
        for call in [call for call in self._ended if gone(call.record)]:
            self._drop(call)

    def _name(self, call: CallRecord, name: str) -> None:
        self._latest[call.record.kind == UPLOAD, name] = call
        call.names.add(name)

    def _end_if_over(self, call: CallRecord) -> None:
        if call.holders or not all(entry.ended.is_set() for entry in reversed(call.entries)):
            return
        call.record.end()
        del self.live_calls[call.record.key]
        self._ended.append(call)
        self._ended_streams += len(call.entries)
        if not call.entries:
            self._drop(call)
        while self._ended_streams > ENDED_STREAMS:
            self._drop(self._ended[0])
        self._notify()

    def _drop(self, call: CallRecord) -> None:
        self._ended.remove(call)
        self._ended_streams -= len(call.entries)
        for name in call.names:
            if self._latest.get(key := (call.record.kind == UPLOAD, name)) is call:
                del self._latest[key]

    def _notify(self) -> None:
        self.changed.set()
        self.changed = asyncio.Event()
