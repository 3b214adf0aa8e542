"""A call as the code that reads its connection sees it. That code may run in a worker."""

import asyncio
import socket
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from laidline_stream.live.jobs import Site
from laidline_stream.reading.inlet import Inlet
from laidline_stream.server.calls import Call, stream_name
from laidline_stream.sources.rtp import READS_AN_IDLE


class Line:
    site: Site[Call]

    def __init__(self, call: Call) -> None:
        self.route = call.route
        self.heard_at = self._told_at = call.heard_at
        self.inlets: list[Inlet] = []
        self._call_id, self._spare_id = call.call_id, call.spare_id
        self._longest_nap = call.idle_seconds / READS_AN_IDLE

    @contextmanager
    def at(self, site: Site[Call]) -> Iterator[None]:
        self.site = site
        stop_reports = site.on_report(self._report)
        try:
            yield
        finally:
            stop_reports()

    @contextmanager
    def reading(self, flush: Callable[[], object], close: Callable[[], object]) -> Iterator[None]:
        """`flush` runs before each round. A fault in any part ends this call alone."""
        stop_ticks = self.site.on_tick(flush)
        try:
            with self.site.guard():
                yield
        finally:
            stop_ticks()
            with self.site.guard():
                if not self.site.failure:
                    close()

    @property
    def call_id(self) -> str | None:
        return self._call_id

    @call_id.setter
    def call_id(self, call_id: str | None) -> None:
        if call_id != self._call_id:
            self._call_id = call_id
            self.site.tell(Call.rename, call_id)

    def stream_name(self, stream_id: str | None = None) -> str:
        return stream_name(self.route, stream_id or self._call_id or self._spare_id)

    def open(self, stream: str, call_id: str | None = None) -> Inlet:
        self.inlets.append(inlet := self.site.open(stream, call_id))
        return inlet

    def hear(self, transport: asyncio.Transport | None) -> None:
        """Something has just been read, so the socket can be left alone for a while."""
        self.heard_at = time.monotonic()
        self.site.pipeline.naps.nap(transport, self._can_wait)

    def _can_wait(self, now: float) -> bool:
        if not (self.inlets and (unread := now - self.heard_at) < self._longest_nap):
            return False
        return all(inlet.can_do_without(unread) for inlet in self.inlets)

    def _report(self) -> None:
        if self.heard_at > self._told_at:
            self._told_at = self.heard_at
            self.site.tell(Call.hear, self.heard_at)


@contextmanager
def lent(transport: asyncio.Transport) -> Iterator[socket.socket]:
    """Its socket, for a worker to read. Meanwhile the transport does not."""
    transport.pause_reading()
    try:
        with transport.get_extra_info("socket").dup() as sock:
            yield sock
    finally:
        if not transport.is_closing():
            transport.resume_reading()
