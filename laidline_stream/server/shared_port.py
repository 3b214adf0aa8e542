"""The RTP port that needs no registration, where each stream is a call by itself."""

from collections.abc import Callable

from laidline_stream.base.errors import failure_cause
from laidline_stream.reading.inlet import Backlog, Inlet
from laidline_stream.server.hub import Hub
from laidline_stream.server.refusals import Refused, Seldom

_MOST_REMEMBERED = 4096


class SharedPort:
    def __init__(self, hub: Hub) -> None:
        self.room = hub.pipeline.room
        self._hub = hub
        self._seldom = Seldom()
        self._cause = ""
        self._refused: set[str] = set()  # each is offered again and again, and counted once

    def open(self, stream: str, call_id: str | None = None) -> Inlet:
        """RTP has no way to say no, so a refused stream gets an inlet that is closed."""
        if len(self._refused) > _MOST_REMEMBERED:
            self._refused.clear()
        if not (stream in self._refused and self._hub.full):
            try:
                inlet = self._hub.open_lone(stream)
            except Refused:
                self._refused.add(stream)
            else:
                self._refused.discard(stream)
                return inlet
        (unheard := Inlet(-1, stream, None, Backlog())).close()
        return unheard

    def on_tick(self, callback: Callable[[], object]) -> Callable[[], None]:
        def guarded() -> None:
            try:
                callback()
            except Exception as error:
                self.fail(error)

        return self._hub.pipeline.on_tick(guarded)

    def fail(self, error: Exception) -> None:
        """A fault that belongs to no one stream ends this port's streams, and no other call."""
        if self._seldom.is_due("fault"):
            self._cause = failure_cause(error, "the shared RTP port")
        for inlet in self._hub.lone_streams.values():
            inlet.fail(self._cause)
