"""Records as CSV, one line for each span."""

import csv
import io
import re
from collections.abc import Iterable, Iterator
from datetime import UTC, datetime

from laidline_stream.ledger.tables import Row

_OF_CALL = ("key", "kind", "route", "call_id", "reference", "name", "verdict", "unmarked_seconds")
_OF_STREAM = ("stream", "party", "state", "cause", "speech_seconds")
_OF_SPAN = ("start", "end", "verdict", "issuer", "id", "spoken_at")
_COLUMNS = (
    *("started", "ended", *_OF_CALL, "ids", *_OF_STREAM),
    *(f"span_{name}" for name in _OF_SPAN),
)
# The mark tells Excel that it is UTF-8.
CSV_HEAD = f"\ufeff{','.join(_COLUMNS)}\r\n".encode()

# What a spreadsheet would run as a formula, or turn into a number, date or time.
_NOT_TEXT = re.compile(r"[\t\r\n']|\s*[-=+@\uff1d\uff0b\uff0d\uff20]|[-+\d\s.,:/%$()eE]+$")


def _cell(value: object) -> object:
    return f"'{value}" if isinstance(value, str) and _NOT_TEXT.match(value) else value


def _moment(seconds: float | None) -> str | None:
    return datetime.fromtimestamp(seconds, UTC).isoformat("T", "milliseconds") if seconds else None


def _lines(record: Row) -> Iterator[list[object]]:
    ids = " ".join(dict.fromkeys(f"{id['issuer']}:{id['id']}" for id in record["ids"]))
    call = [_moment(record["started"]), _moment(record["ended"]), *map(record.get, _OF_CALL), ids]
    for stream in record["streams"] or [{}]:
        for span in stream.get("spans") or [{}]:
            yield [*call, *map(stream.get, _OF_STREAM), *map(span.get, _OF_SPAN)]


def csv_lines(records: Iterable[Row]) -> bytes:
    writer = csv.writer(text := io.StringIO(), quoting=csv.QUOTE_STRINGS)
    writer.writerows(map(_cell, line) for record in records for line in _lines(record))
    return text.getvalue().encode(errors="backslashreplace")
