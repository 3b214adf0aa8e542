"""Keeps each id that we issue, and each call's events and verdicts. No audio, and no keys."""

from laidline_stream.ledger.counter import IdCounter, IdsExhausted
from laidline_stream.ledger.database import LedgerError
from laidline_stream.ledger.failure import MarkingFailed
from laidline_stream.ledger.ledger import Ledger
from laidline_stream.ledger.record import Record
from laidline_stream.ledger.search import Search

__all__ = [
    "IdCounter",
    "IdsExhausted",
    "Ledger",
    "LedgerError",
    "MarkingFailed",
    "Record",
    "Search",
]
