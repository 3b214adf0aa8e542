"""What the dialects share. Only the fields that we use are looked at, and none is trusted."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from typing import Any, ClassVar

import orjson

from laidline_stream.base.errors import LaidlineError
from laidline_stream.server.calls import MAX_ID_CHARS
from laidline_stream.server.line import Line

Fields = Mapping[str, Any]

_LARGEST_NUMBER = 10**18
_MOST_CHANNELS = 2  # each is a stream to score, and all share one place under the limit on calls


def parse_object(text: str) -> Fields | None:
    try:
        value = orjson.loads(text)
    except ValueError:
        return None
    return value if isinstance(value, dict) else None


def object_in(fields: Fields, *names: str) -> Fields:
    return next((fields[n] for n in names if isinstance(fields.get(n), dict)), {})


def text_in(fields: Fields, *names: str) -> str | None:
    for name in names:
        if isinstance(value := fields.get(name), str | int) and value != "":
            return str(value)[:MAX_ID_CHARS]
    return None


def number_in(fields: Fields, *names: str) -> int | None:
    """Counters come as JSON numbers from some gateways and as strings from others."""
    for name in names:
        try:
            if abs(number := int(fields[name])) < _LARGEST_NUMBER:
                return number
        except KeyError, TypeError, ValueError, OverflowError:
            continue
    return None


def checked_channels(channels: int) -> int:
    if not 1 <= channels <= _MOST_CHANNELS:
        raise LaidlineError(f"a call has 1 or {_MOST_CHANNELS} channels, not {channels}")
    return channels


class Dialect(ABC):
    """Reads one connection's messages. A bad message is counted, and the call goes on."""

    subprotocols: ClassVar[tuple[str, ...]] = ()

    def __init__(self, line: Line, query: Fields) -> None:
        self.line = line
        self.query = query
        self.stopped = False
        self.strays = 0  # unreadable messages that belong to no track
        line.call_id = line.call_id or text_in(query, "call_id")

    @abstractmethod
    def on_text(self, text: str) -> None: ...

    @abstractmethod
    def on_binary(self, data: bytes) -> None: ...

    @abstractmethod
    def flush(self) -> None:
        """Hand over the audio read so far. Runs before each round of scoring."""

    @abstractmethod
    def close(self, fault: str | None) -> None:
        """End the streams. `fault` says why the rest of the call could not be read."""
