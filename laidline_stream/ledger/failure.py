"""The event for speech that went out with no mark."""

from dataclasses import dataclass

from laidline_stream.base.errors import LaidlineError
from laidline_stream.base.events import Event


@dataclass(frozen=True, slots=True, kw_only=True)
class MarkingFailed(Event):
    """Marking failed `t` seconds into our own speech, which went on unmarked."""

    event = "marking_failed"

    cause: str
    seconds: float  # of audio that went out unmarked
    ongoing: bool = False  # if so, an event with the same `t` will give the total


def marking_cause(error: Exception) -> str:
    """Other errors' text may quote anything, audio included."""
    told = isinstance(error, LaidlineError | TimeoutError) and str(error)
    return told or f"marking failed ({type(error).__name__})"
