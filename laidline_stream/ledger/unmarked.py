"""Keeps track of a call's speech that goes out unmarked."""

from collections.abc import Callable
from dataclasses import replace

from laidline_stream.base.events import Event
from laidline_stream.ledger.failure import MarkingFailed, marking_cause
from laidline_stream.ledger.record import Record

OUR_STREAM = "bot"

_RECOVERED_SECONDS = 2.0  # of marking in a row; failures closer together count as one stretch


class Unmarked:
    """Each stretch gives an event as it begins and one as it ends, and a line in the record."""

    def __init__(
        self, record: Record, report: Callable[[Event], object], stream: str = OUR_STREAM
    ) -> None:
        self.carrier: str | None = None
        self.marked_seconds = self.unmarked_seconds = 0.0
        self._record, self._report, self._stream = record, report, stream
        self._cause = "marking had not started"
        self._stretch: MarkingFailed | None = None
        self._before = 0.0  # unmarked seconds, as the stretch began
        self._marked_since = 0.0

    def failed(self, error: Exception) -> None:
        self._cause = marking_cause(error)
        self._begin()

    def passed(self, seconds: float) -> None:
        if seconds:
            self._begin()
            whole, self.unmarked_seconds = self.unmarked_seconds, self.unmarked_seconds + seconds
            if int(self.unmarked_seconds) > int(whole):  # so that a crash leaves a true line
                self._record.note_failure(self._so_far())

    def marked(self, seconds: float) -> None:
        self.marked_seconds += seconds
        self._marked_since += seconds
        if self._marked_since >= _RECOVERED_SECONDS:
            self.end()

    def end(self) -> None:
        if self._stretch:
            self._report(replace(self._so_far(), ongoing=False))
            self._stretch = None

    def totals(self) -> dict[str, float]:
        """As a record's fields."""
        return {
            "marked_seconds": round(self.marked_seconds, 3),
            "unmarked_seconds": round(self.unmarked_seconds, 3),
        }

    def _begin(self) -> None:
        self._marked_since = 0.0
        if not self._stretch:
            self._before = self.unmarked_seconds
            self._stretch = MarkingFailed(
                stream=self._stream,
                t=round(self.marked_seconds + self.unmarked_seconds, 3),
                carrier=self.carrier,
                call_id=self._record.reference,
                cause=self._cause,
                seconds=0.0,
                ongoing=True,
            )
            self._report(self._stretch)

    def _so_far(self) -> MarkingFailed:
        assert self._stretch
        seconds = round(self.unmarked_seconds - self._before, 3)
        return replace(self._stretch, seconds=seconds, cause=self._cause)
