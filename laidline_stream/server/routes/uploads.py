"""Files sent to /detect. They are read as `detect` reads them, and never kept."""

import asyncio
import ctypes
import os
import sys
import tempfile
import threading
from collections.abc import Awaitable, Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import replace
from typing import IO

from aiohttp import BodyPartReader, web
from aiohttp.http_exceptions import HttpProcessingError

from laidline_stream.audio.headerless import Headerless
from laidline_stream.base.errors import LaidlineError
from laidline_stream.base.events import Event, Summary
from laidline_stream.captures.files import read_file
from laidline_stream.server.calls import MAX_ID_CHARS, Call
from laidline_stream.server.hub import Hub
from laidline_stream.server.refusals import Refused
from laidline_stream.server.routes.requests import checked_call_id
from laidline_stream.streams import StreamSet

MAX_UPLOADS = 4  # held at once
MAX_HOURS = 12  # of one stream; a small file can hold weeks of silence

_CLOSE_ON_EXEC = 1  # MFD_CLOEXEC
_CHUNK_BYTES = 1 << 18
_SLOWEST_BYTES_PER_SECOND = 16_000


class _Stop(Exception):
    pass


@contextmanager
def _scratch() -> Iterator[tuple[IO[bytes], str]]:
    """A file and its path. On Linux it is anonymous memory, and reaches no disk."""
    if sys.platform == "linux":
        # Through libc, as conda's builds of Python lack os.memfd_create.
        libc = ctypes.CDLL(None, use_errno=True)
        if (descriptor := libc.memfd_create(b"upload", _CLOSE_ON_EXEC)) < 0:
            raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
        with os.fdopen(descriptor, "wb") as file:
            yield file, f"/proc/self/fd/{descriptor}"
    else:
        with tempfile.NamedTemporaryFile() as named:
            yield named, named.name


class Uploads:
    def __init__(self, hub: Hub) -> None:
        self._hub = hub
        self._held = 0
        # One at a time, so that files take at most a thread's worth from live calls.
        self._thread = ThreadPoolExecutor(1, "laidline-uploads")

    def routes(self) -> list[web.RouteDef]:
        return [web.post("/detect", self._detect)]

    async def _detect(self, request: web.Request) -> web.Response:
        hub = self._hub
        self._check_size(request.content_length or 0)
        if self._held == MAX_UPLOADS:
            raise hub.refusal("uploads", f"the limit of {MAX_UPLOADS} uploads at once is reached")
        self._held += 1
        try:
            async with hub.call("upload") as call:
                if "call_id" in request.query:
                    call.call_id = checked_call_id(request.query["call_id"])
                call.idle_seconds = float("inf")  # receiving has its own clock
                events, error = await self._read(request, call)
                reply = {"events": [event.to_dict() for event in events]}
                if error:
                    return web.json_response({**reply, "error": error}, status=400)
                return web.json_response(reply)
            # A proxy takes a 503 to another server, which would undo a DELETE.
            raise Refused(f"the upload was stopped: {call.ended_by}", 503 if hub.draining else 409)
        finally:
            self._held -= 1

    def _check_size(self, size: int) -> None:
        if size > (most := self._hub.settings.max_upload_bytes):
            message = f"the upload is over the limit of {most / (1 << 20):g} MB"
            raise self._hub.refusal("upload_size", message, 413)

    async def _read(self, request: web.Request, call: Call) -> tuple[list[Event], str | None]:
        stopped, told = threading.Event(), headerless_in(request)

        def watch(t: float) -> None:
            if stopped.is_set() or t > MAX_HOURS * 3600:
                raise _Stop

        def notice_leaving() -> None:
            if request.transport is None:
                call.end("the client left")

        with _scratch() as (file, path):
            name = await self._receive(request, file)
            file.flush()
            work = self._thread.submit(self._score, path, name, told, watch)
            stop_ticks = call.on_tick(notice_leaving)
            try:
                events, error = await asyncio.wrap_future(work)
            except _Stop:
                message = f"the audio is over the limit of {MAX_HOURS} hours"
                raise self._hub.refusal("upload_size", message, 413) from None
            finally:
                stop_ticks()
                stopped.set()
                if not (work.cancel() or work.done()):
                    file.truncate(0)  # for a reader that is not reporting progress
                    # Its path must not come to mean another upload.
                    await asyncio.gather(asyncio.wrap_future(work), return_exceptions=True)
        return self._publish(events, call), error

    async def _receive(self, request: web.Request, file: IO[bytes]) -> str:
        """Takes a form's first file, or else the whole body. Returns its name."""
        name, size = request.query.get("name"), 0
        read: Callable[[int], Awaitable[bytes]] = request.content.read
        idle, loop = self._hub.settings.idle_seconds, asyncio.get_running_loop()
        started = loop.time()
        try:
            async with asyncio.timeout(idle) as deadline:
                if request.content_type == "multipart/form-data":
                    part = await _first_file(request)
                    name, read = name or part.filename, part.read_chunk
                while chunk := await read(_CHUNK_BYTES):
                    self._check_size(size := size + len(chunk))
                    file.write(chunk)
                    earned = started + size / _SLOWEST_BYTES_PER_SECOND
                    deadline.reschedule(min(loop.time(), earned) + idle)
        except (ValueError, HttpProcessingError, web.RequestPayloadError) as error:
            raise LaidlineError(f"the upload cannot be read: {error}") from None
        stem, suffix = os.path.splitext(name or "upload")  # noqa: PTH122 (a name, and no path)
        return (stem[: max(1, MAX_ID_CHARS - len(suffix))] + suffix)[:MAX_ID_CHARS]

    def _score(
        self, path: str, name: str, told: Headerless, watch: Callable[[float], None]
    ) -> tuple[list[Event], str | None]:
        """The events, and the error that came after them if the file is damaged."""
        live = self._hub.streams
        age, clock = self._hub.upload_max_age, live.scorer.settings.clock
        streams = StreamSet(live.keyring, carrier=live.carriers, max_age=age, clock=clock)

        def progress(_: float) -> None:
            watch(max((inlet.findings.t for inlet in streams.inlets.values()), default=0))

        rtp = self._hub.settings.rtp_options
        events: list[Event] = []
        try:
            for event in read_file(
                path, streams, name=name, rtp=rtp, headerless=told, progress=progress
            ):
                events.append(event)
        except LaidlineError as error:
            ended = {event.stream for event in events if isinstance(event, Summary)}
            if not ended:
                raise
            return [event for event in events if event.stream in ended], str(error)
        return events, None

    def _publish(self, events: list[Event], call: Call) -> list[Event]:
        board, names, published = self._hub.board, dict[str, str](), []
        for event in events:
            call_id = event.call_id or call.call_id
            if event.stream not in names:
                names[event.stream] = board.unused_name(event.stream)
                board.add(names[event.stream], "upload", call.record_for(call_id))
            published.append(replace(event, stream=names[event.stream], call_id=call_id))
            self._hub.publish(published[-1])
            if isinstance(event, Summary):  # a capture may use the name again
                del names[event.stream]
        return published


def headerless_in(request: web.Request) -> Headerless:
    """What `?encoding=` and `?rate=` say of a file that has no header."""
    try:
        rate = int(request.query["rate"]) if "rate" in request.query else None
    except ValueError:
        raise LaidlineError("`rate` is a whole number of hertz, as in 8000") from None
    return Headerless.given(request.query.get("encoding"), rate)


async def _first_file(request: web.Request) -> BodyPartReader:
    form = await request.multipart()
    while part := await form.next():
        if isinstance(part, BodyPartReader) and part.filename is not None:
            return part
    raise LaidlineError("the form holds no file")
