"""One call: its streams, and the faults that end it and no other."""

import asyncio
import secrets
import time
from collections.abc import Callable, Container
from typing import Protocol

from laidline_stream.live.jobs import Site
from laidline_stream.live.pipeline import Pipeline
from laidline_stream.reading.inlet import Inlet
from laidline_stream.server.board import Board, CallRecord
from laidline_stream.server.metrics import Metrics
from laidline_stream.server.refusals import Refusals
from laidline_stream.server.settings import Settings

MAX_ID_CHARS = 256


def stream_name(route: str, id: str) -> str:
    return f"{route}/{id}"


class _Hub(Protocol):
    board: Board
    metrics: Metrics
    pipeline: Pipeline
    refusal: Refusals
    settings: Settings

    def open(self, route: str, stream: str, call: CallRecord, party: str | None) -> Inlet: ...


class Call(Site["Call"]):
    """One connection or registration, which holds one of the `max_calls` places."""

    def __init__(self, hub: _Hub, route: str, deadline: asyncio.Timeout) -> None:
        super().__init__(hub.pipeline, route)
        self.hub = hub
        self.route = route
        self.heard_at = time.monotonic()
        self.idle_seconds = hub.settings.idle_seconds
        self.accepted = False  # its peer was told so, and is owed a verdict
        self.ended_by: str | None = None  # set if we ended it
        self.released = asyncio.Event()
        self.spare_id = secrets.token_hex(4)  # names its streams if nothing else does
        self.opening: list[str] = []  # a gateway's messages before its audio
        self.on_answer: Callable[[str], None] | None = None
        self._call_id: str | None = None
        self._record: CallRecord | None = None
        self._carried: dict[str | None, CallRecord] = {}
        self._deadline = deadline
        self._inlets: list[Inlet] = []

    @property
    def call_id(self) -> str | None:
        return self._call_id

    @call_id.setter
    def call_id(self, call_id: str | None) -> None:
        if call_id != self._call_id:
            self.hub.board.release(self._record)
            self._call_id = call_id
            self._record = self.hub.board.hold(self.route, call_id) if call_id else None

    def stream_name(self, stream_id: str | None = None) -> str:
        return stream_name(self.route, stream_id or self.call_id or self.spare_id)

    def record_for(self, call_id: str | None = None) -> CallRecord:
        """Its own, or that of another call that it carries, as a capture does."""
        if call_id in (None, self._call_id):
            self._record = self._record or self.hub.board.hold(self.route, None)
            return self._record
        if call_id not in self._carried:
            self._carried[call_id] = self.hub.board.hold(self.route, call_id)
        return self._carried[call_id]

    def carry_only(self, call_ids: Container[str | None]) -> None:
        """Any other call that it has carried is over once its streams are."""
        for call_id in [call_id for call_id in self._carried if call_id not in call_ids]:
            self.hub.board.release(self._carried.pop(call_id))

    def open(self, stream: str, call_id: str | None = None, party: str | None = None) -> Inlet:
        inlet = self.hub.open(self.route, stream, self.record_for(call_id or None), party)
        self._inlets = [*(other for other in self._inlets if not other.closed), inlet]
        if self.failure:
            inlet.fail(self.failure)
        return inlet

    def fail_for(self, cause: str) -> None:
        self.failure = self.failure or cause
        for inlet in self._inlets:
            inlet.fail(self.failure)
        self.end(self.failure)

    def end_if_all_failed(self) -> None:
        causes = [inlet.findings.failure for inlet in self._inlets]
        if causes and all(causes):
            self.end(str(causes[0]))

    def end(self, why: str) -> None:
        """Interrupt the `async with hub.call()` block, which then ends without an error."""
        if not self.ended_by and not self.released.is_set():
            self.ended_by = why
            self._deadline.reschedule(0)

    def release(self) -> None:
        """However it ended, each stream gets its verdict, and so does a call without audio."""
        self.released.set()
        silent = self.accepted and self._record and not self._record.entries
        if silent or (self.failure and not self._inlets):
            self.open(self.stream_name())
        for inlet in self._inlets:
            inlet.close()
        for record in (self._record, *self._carried.values()):
            self.hub.board.release(record)
        self._record, self._carried = None, {}

    # What its job tells it.

    def rename(self, call_id: str | None) -> None:
        self.call_id = call_id

    def hear(self, at: float) -> None:
        self.heard_at = max(self.heard_at, at)

    def note_opening(self, text: str) -> None:
        self.opening.append(text)

    def answer(self, text: str) -> None:
        assert self.on_answer
        self.on_answer(text)

    def count_refusal(self, reason: str, message: str) -> None:
        self.hub.refusal(reason, message)

    def count_malformed(self, messages: int) -> None:
        self.hub.metrics.malformed.labels(self.route).inc(messages)

    def count_datagrams(self, more: dict[str, int]) -> None:
        self.hub.metrics.count_datagrams(more)
        if more.get("datagrams", 0) > more.get("refused", 0):
            self.heard_at = time.monotonic()
