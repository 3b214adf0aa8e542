"""/mark: a bot's speech in and marked speech out, over a WebSocket or as a file."""

import asyncio
import os
import tempfile
import time
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from itertools import count
from pathlib import Path, PurePath

from aiohttp import WSMsgType, web

from laidline_stream.audio.headerless import UNTOLD, Headerless
from laidline_stream.base.errors import LaidlineError
from laidline_stream.captures.marking import mark_file
from laidline_stream.ledger import LedgerError, Record
from laidline_stream.marking import LEAST_STRENGTH, checked_strength
from laidline_stream.marking.marker import Marker
from laidline_stream.server.calls import MAX_ID_CHARS, Call
from laidline_stream.server.gateways.base import parse_object
from laidline_stream.server.hub import Hub
from laidline_stream.server.marking import ROUTE, Order, Speech
from laidline_stream.server.refusals import Refused
from laidline_stream.server.routes import sockets
from laidline_stream.server.routes.files import Files
from laidline_stream.server.routes.requests import headerless_in, whole_number, wire_in

MEDIA_TYPES = {
    "wav": "audio/wav",
    "flac": "audio/flac",
    "mp3": "audio/mpeg",
    "ogg": "audio/ogg",
    "opus": "audio/ogg",
    "m4a": "audio/mp4",
}
BARE = "application/octet-stream"

_MESSAGES_A_TURN = 16
_LAST_SENDS_SECONDS = 1.0
_NO_SUCH_EVENT = 'a text message is {"event": "flush"} or {"event": "clear"}; audio is binary'


def _strength_in(request: web.Request, usual: float) -> float:
    with suppress(ValueError):
        return checked_strength(float(request.query.get("strength") or usual))
    raise LaidlineError(f"strength is a number from {LEAST_STRENGTH} to 1")


def _is_written(suffix: str) -> bool:
    bare = suffix.isalnum() and UNTOLD.for_writing(f"marked.{suffix}", 8000)
    return suffix in MEDIA_TYPES or bool(bare)


def _format_in(request: web.Request) -> str | None:
    if (suffix := request.query.get("format", "").lower().lstrip(".")) and not _is_written(suffix):
        raise LaidlineError(f"format is one of {', '.join(MEDIA_TYPES)}, or an encoding, as ulaw")
    return suffix or None


def _format_like(name: str, told: Headerless) -> str:
    if _is_written(suffix := PurePath(name).suffix.lower()[1:]):
        return suffix
    return "wav" if told == UNTOLD else "raw"


class Marking:
    def __init__(self, hub: Hub) -> None:
        self._hub = hub
        self._files = Files(hub, ROUTE)

    def routes(self) -> list[web.RouteDef]:
        return [web.get("/mark", self._stream, allow_head=False), web.post("/mark", self._file)]

    def _order(self, request: web.Request) -> Order:
        hub, keys = self._hub, self._hub.mark_keys
        if not keys:
            raise Refused("this server does not mark: start it with --mark-key", 404)
        named = request.query.get("issuer") or len(keys) == 1
        if not named or not (key := keys.get(whole_number(request, "issuer", min(keys)))):
            raise LaidlineError(f"issuer must be one of {', '.join(map(str, sorted(keys)))}")
        if len(reference := request.query.get("reference", "")) > MAX_ID_CHARS:
            raise LaidlineError(f"reference may have {MAX_ID_CHARS} characters at most")
        strength = _strength_in(request, hub.settings.strength)
        return Order(key, reference or None, strength, hub.mark_models)

    async def _stream(self, request: web.Request) -> web.StreamResponse:
        order, wire = self._order(request), wire_in(request)
        socket = sockets.new_socket(request, autoping=False)
        speech = Speech(self._hub, order, wire, socket.send_bytes, socket.send_str)
        pinging = asyncio.create_task(self._ping(socket))
        try:
            async with self._hub.call(ROUTE) as call:
                await socket.prepare(request)
                with suppress(ConnectionError):
                    await speech.start()
                    await self._read(socket, speech, call)
            if call.ended_by and socket.prepared:  # the sender did not choose to lose its tail
                with suppress(ConnectionError, TimeoutError):
                    await asyncio.wait_for(speech.flush(), _LAST_SENDS_SECONDS)
        finally:
            pinging.cancel()
            speech.end()
        return await sockets.close(socket, call)

    async def _ping(self, socket: web.WebSocketResponse) -> None:
        """A bot may be silent through a long hold. Its pongs keep the call from ending as idle."""
        with suppress(ConnectionError):
            while True:
                await asyncio.sleep(self._hub.settings.idle_seconds / 3)
                if socket.prepared:
                    await socket.ping()

    async def _read(self, socket: web.WebSocketResponse, speech: Speech, call: Call) -> None:
        for turn in count(1):
            if not turn % _MESSAGES_A_TURN:
                await asyncio.sleep(0)  # `receive` never waits while a burst lasts
            message = await socket.receive()
            call.heard_at = time.monotonic()
            if message.type is WSMsgType.BINARY:
                await speech.feed(message.data)
            elif message.type is WSMsgType.TEXT:
                await self._obey(speech, message.data)
            elif message.type is WSMsgType.PING:
                await socket.pong(message.data)
            elif message.type is not WSMsgType.PONG:
                sockets.fault_in(message, call)
                return

    async def _obey(self, speech: Speech, text: str) -> None:
        match parse_object(text):
            case {"event": "flush"}:
                await speech.flush()
                await speech.tell({"event": "flushed"})
            case {"event": "clear"}:
                await speech.clear()
                await speech.tell({"event": "cleared"})
            case _:
                self._hub.metrics.malformed.labels(ROUTE).inc()
                await speech.tell({"event": "error", "error": _NO_SUCH_EVENT})

    async def _file(self, request: web.Request) -> web.Response:
        order, told, suffix = self._order(request), headerless_in(request), _format_in(request)
        if trouble := self._hub.ledger.writer.trouble:
            raise LedgerError(trouble)
        record = self._hub.ledger.record(ROUTE, reference=order.reference)
        try:
            async with self._files.place(request) as call:
                work = partial(self._mark_file, order, record, told, suffix)
                return await self._files.work_on(request, call, work)
        finally:
            record.end()

    def _mark_file(
        self,
        order: Order,
        record: Record,
        told: Headerless,
        suffix: str | None,
        path: str,
        name: str,
        watch: Callable[[float], None],
    ) -> web.Response:
        record.name, suffix = name, suffix or _format_like(name, told)
        markers: list[Marker] = []
        clock, carrier = self._hub.streams.scorer.settings.clock, order.models.for_marking()

        def new_marker(rate: int) -> Marker:
            id = record.take_id(order.key.issuer)
            new = Marker(order.key, id, rate, carrier=carrier, strength=order.strength, clock=clock)
            markers.append(new)
            return new

        def progress(_: float) -> None:
            watch(markers[0].marked_seconds)
            written = sum(entry.stat().st_size for entry in os.scandir(folder))
            self._files.check_size(written, "marked file")

        with tempfile.TemporaryDirectory(prefix="laidline-") as folder:
            target = Path(folder, f"marked.{suffix}")
            try:
                done = mark_file(
                    path,
                    target,
                    order.key,
                    new_marker,
                    name=name,
                    headerless=told,
                    progress=progress,
                )
            except LedgerError:
                raise
            except LaidlineError as error:
                raise LaidlineError(str(error).replace(f"{folder}/", "")) from None
            body = target.read_bytes()
        record.end(marked_seconds=round(done.seconds, 3))
        headers = {
            "Laidline-Issuer": str(order.key.issuer),
            "Laidline-Id": ", ".join(str(issued["id"]) for issued in record.ids),
        }
        return web.Response(body=body, content_type=MEDIA_TYPES.get(suffix, BARE), headers=headers)
