"""Marking and reading inside a voice bot. Only `.pipecat` and `.livekit` import a framework."""

from laidline_stream.integrations.call import BotCall, read_verdict, warm_up
from laidline_stream.integrations.failures import failure_counts
from laidline_stream.integrations.listener import CallerVerdict
from laidline_stream.integrations.voice import MarkedCall
from laidline_stream.ledger import IdCounter, IdsExhausted, MarkingFailed

__all__ = [
    "BotCall",
    "CallerVerdict",
    "IdCounter",
    "IdsExhausted",
    "MarkedCall",
    "MarkingFailed",
    "failure_counts",
    "read_verdict",
    "warm_up",
]
