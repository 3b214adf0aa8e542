"""Small readings of a request that several routes need."""

import asyncio
import re
from contextlib import suppress
from datetime import UTC, date, datetime

from aiohttp import web

from laidline_stream.audio.headerless import Headerless
from laidline_stream.base.errors import LaidlineError
from laidline_stream.ledger import Search
from laidline_stream.reading.verdict import PRECEDENCE
from laidline_stream.server.calls import MAX_ID_CHARS
from laidline_stream.sources.wire import WireFormat

MAX_BODY_BYTES = 256 << 10  # of everything but an upload
ENCODINGS = {"s16le": "S16LE", "ulaw": "PCMU", "alaw": "PCMA"}  # on /mark and /streams/pcm

_BODY_SECONDS = 10


async def body_text(request: web.Request) -> str:
    async with asyncio.timeout(_BODY_SECONDS):
        return (await request.read()).decode("utf-8-sig", errors="replace")


def checked_call_id(value: object) -> str:
    if not isinstance(value, str) or not 0 < len(value) <= MAX_ID_CHARS:
        raise LaidlineError(f"call_id must be a string of 1 to {MAX_ID_CHARS} characters")
    return value


def whole_number(request: web.Request, name: str, usual: int) -> int:
    text = request.query.get(name) or str(usual)
    if not (text.isdecimal() and len(text) < 19):
        raise LaidlineError(f"{name} must be a whole number")
    return int(text)


def _moment(request: web.Request, name: str, day_seconds: int) -> float | None:
    """A date alone stands for `day_seconds` into that day."""
    if not (text := request.query.get(name, "").strip()):
        return None
    text = re.sub(r"(T\S+) ", r"\1+", text)  # a `+` that was not escaped
    with suppress(ValueError, OverflowError):
        with suppress(ValueError):
            day = date.fromisoformat(text if not text.isdecimal() or len(text) == 8 else "")
            return datetime(day.year, day.month, day.day, tzinfo=UTC).timestamp() + day_seconds
        with suppress(ValueError):
            return datetime.fromtimestamp(float(text), UTC).timestamp()
        moment = datetime.fromisoformat(text)
        return moment.replace(tzinfo=moment.tzinfo or UTC).timestamp()
    raise LaidlineError(f"{name} takes an ISO 8601 date or time, or Unix time in seconds")


def search_in(request: web.Request) -> Search:
    verdict = request.query.get("verdict") or None
    if verdict and verdict not in PRECEDENCE:
        raise LaidlineError(f"verdict must be one of {', '.join(PRECEDENCE)}")
    since, until = _moment(request, "since", 0), _moment(request, "until", 86400)
    q = request.query.get("q", "").strip() or None
    return Search(q=q, verdict=verdict, since=since, until=until)


def cursor_in(request: web.Request) -> str | None:
    if not re.fullmatch(r"[-0-9a-z]{0,64}", cursor := request.query.get("cursor", "")):
        raise LaidlineError("cursor must be the `next` of an earlier page")
    return cursor or None


def headerless_in(request: web.Request) -> Headerless:
    """What `?encoding=` and `?rate=` say of a file that has no header."""
    try:
        rate = int(request.query["rate"]) if "rate" in request.query else None
    except ValueError:
        raise LaidlineError("`rate` is a whole number of hertz, as in 8000") from None
    return Headerless.given(request.query.get("encoding"), rate)


def wire_in(request: web.Request) -> WireFormat:
    """What they say of a WebSocket's audio. A wrong rate would spoil it, so none is guessed."""
    encoding = request.query.get("encoding", "").lower() or "s16le"
    if encoding not in ENCODINGS:
        raise LaidlineError(f"encoding must be one of {', '.join(ENCODINGS)}")
    if encoding == "s16le" and not request.query.get("rate"):
        raise LaidlineError("s16le audio needs its sample rate: add ?rate=, as in 16000")
    return WireFormat(ENCODINGS[encoding], whole_number(request, "rate", 8000))


def local_host(request: web.Request) -> str:
    """Our address, as this client reached it."""
    return str(request.get_extra_info("sockname", ("127.0.0.1",))[0])
