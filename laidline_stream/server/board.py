"""The state of every live stream, and of those that ended lately. It holds no audio."""

import asyncio
import time
from collections import deque
from collections.abc import Iterable
from dataclasses import dataclass, field
from itertools import chain, count
from typing import Any
from weakref import WeakValueDictionary

from laidline_stream.base.events import Event, Lost, Payload, Presence, Summary
from laidline_stream.reading.inlet import Inlet

ENDED_STREAMS = 2000

_EVENTS_KEPT = 32


@dataclass(eq=False)
class CallRecord:
    """One use of a call id. Connections and registrations that overlap in time share it."""

    call_id: str | None
    holders: int = 0
    heard: bool = False  # it has had a stream


@dataclass(slots=True, eq=False)
class Entry:
    name: str
    route: str
    call: CallRecord
    inlet: Inlet | None = None  # let go at the end, with the scoring state behind it
    started: float = field(default_factory=time.time)
    events: deque[Event] = field(default_factory=lambda: deque(maxlen=_EVENTS_KEPT))
    state: str = "listening"
    summary: Summary | None = None
    ended: asyncio.Event = field(default_factory=asyncio.Event)

    def to_dict(self) -> dict[str, Any]:
        status = {
            "stream": self.name,
            "route": self.route,
            "started": round(self.started, 3),
            "live": not self.summary,
            "state": self.state,
            "events": [event.to_dict() for event in self.events],
        }
        if self.summary:
            return {**status, "t": self.summary.t, "speech_seconds": self.summary.speech_seconds}
        if not self.inlet:
            return {**status, "t": self.events[-1].t}
        found = self.inlet.findings
        progress = {"t": found.t, "speech_seconds": found.speech_seconds, "score": found.score}
        return status | {name: round(float(value), 3) for name, value in progress.items()}


class Board:
    def __init__(self) -> None:
        self._live: dict[str, Entry] = {}
        self._ended: deque[Entry] = deque(maxlen=ENDED_STREAMS)
        self._latest: WeakValueDictionary[str, CallRecord] = WeakValueDictionary()
        self._serial = count(2)

    def hold(self, call_id: str) -> CallRecord:
        """Join the call that has this id now, or else start a new one."""
        call = self.latest(call_id)
        if not (call and call.holders):
            call = self._latest[call_id] = CallRecord(call_id)
        call.holders += 1
        return call

    @staticmethod
    def release(call: CallRecord | None) -> None:
        if call:
            call.holders -= 1

    def latest(self, call_id: str) -> CallRecord | None:
        return self._latest.get(call_id)

    def unused_name(self, name: str) -> str:
        """Gateways choose their own ids, and two live streams must not share a name."""
        while name in self._live:
            name = f"{name}~{next(self._serial)}"
        return name

    def add(self, name: str, route: str, call_id: str | None, inlet: Inlet | None = None) -> None:
        """A stream that belongs to no known call is one by itself, and goes by its own name."""
        known = self.latest(call_id or name)
        call = known if call_id and known else CallRecord(call_id)
        if not (known and known.holders):
            self._latest[call_id or name] = call
        call.heard = True
        self._live[name] = Entry(name, route, call, inlet)

    def record(self, event: Event) -> None:
        entry = self._live[event.stream]
        entry.events.append(event)
        match event:
            case Presence() if entry.state != "verified":
                entry.state = "present"
            case Payload():
                entry.state = "verified"
            case Lost():
                entry.state = "lost"
            case Summary():
                entry.state, entry.summary, entry.inlet = event.verdict, event, None
                self._ended.append(self._live.pop(event.stream))
                entry.ended.set()

    def newest_first(self) -> Iterable[Entry]:
        """Live streams, then ended ones."""
        return chain(reversed(self._live.values()), reversed(self._ended))

    def streams_of(self, call: CallRecord | None) -> list[Entry]:
        entries = [entry for entry in self.newest_first() if entry.call is call]
        return sorted(entries, key=lambda entry: entry.started)

    def calls(self) -> dict[CallRecord, list[Entry]]:
        """Those that wait for audio, then as `newest_first`."""
        calls: dict[CallRecord, list[Entry]] = {
            call: [] for call in self._latest.values() if call.holders and not call.heard
        }
        for entry in self.newest_first():
            calls.setdefault(entry.call, []).append(entry)
        return calls
