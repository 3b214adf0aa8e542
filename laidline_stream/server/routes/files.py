"""Takes a file from a request, and works on it off the event loop. It is never kept."""

import asyncio
import os
import threading
from collections.abc import AsyncIterator, Awaitable, Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import asynccontextmanager
from typing import IO

from aiohttp import BodyPartReader, web
from aiohttp.http_exceptions import HttpProcessingError

from laidline_stream.base.errors import LaidlineError
from laidline_stream.server.calls import MAX_ID_CHARS, Call
from laidline_stream.server.hub import Hub
from laidline_stream.server.refusals import Refused
from laidline_stream.system.files import scratch_file

MAX_UPLOADS = 4  # held at once, on each route
MAX_HOURS = 12  # of one stream; a small file can hold weeks of silence

_CHUNK_BYTES = 1 << 18
_SLOWEST_BYTES_PER_SECOND = 16_000


class _Stop(Exception):
    pass


class Files:
    def __init__(self, hub: Hub, route: str) -> None:
        self._hub, self._route = hub, route
        self._held = 0
        # One at a time, so that files take at most a thread's worth from live calls.
        self._thread = ThreadPoolExecutor(1, f"laidline-{route}")

    @asynccontextmanager
    async def place(self, request: web.Request) -> AsyncIterator[Call]:
        """Raises `Refused` if there is none, or if the block is interrupted."""
        hub = self._hub
        self.check_size(request.content_length or 0)
        if self._held == MAX_UPLOADS:
            raise hub.refusal("uploads", f"the limit of {MAX_UPLOADS} uploads at once is reached")
        self._held += 1
        try:
            async with hub.call(self._route) as call:
                call.idle_seconds = float("inf")  # receiving has its own clock
                yield call
                return
            # A proxy takes a 503 to another server, which would undo a DELETE.
            raise Refused(f"the upload was stopped: {call.ended_by}", 503 if hub.draining else 409)
        finally:
            self._held -= 1

    def check_size(self, size: int, of: str = "upload") -> None:
        if size > (most := self._hub.settings.max_upload_bytes):
            message = f"the {of} is over the limit of {most / (1 << 20):g} MB"
            raise self._hub.refusal("upload_size", message, 413)

    async def work_on[T](
        self,
        request: web.Request,
        call: Call,
        job: Callable[[str, str, Callable[[float], None]], T],
    ) -> T:
        """`job` takes the file's path and name, and a function to tell the seconds done so far."""
        stopped = threading.Event()

        def watch(t: float) -> None:
            if stopped.is_set() or t > MAX_HOURS * 3600:
                raise _Stop

        def notice_leaving() -> None:
            if request.transport is None:
                call.end("the client left")

        with scratch_file(in_memory=True) as (file, path):
            name = await self._receive(request, file)
            file.flush()
            work = self._thread.submit(job, path, name, watch)
            stop_ticks = call.on_tick(notice_leaving)
            try:
                return await asyncio.wrap_future(work)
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
                    self.check_size(size := size + len(chunk))
                    file.write(chunk)
                    earned = started + size / _SLOWEST_BYTES_PER_SECOND
                    deadline.reschedule(min(loop.time(), earned) + idle)
        except (ValueError, HttpProcessingError, web.RequestPayloadError) as error:
            raise LaidlineError(f"the upload cannot be read: {error}") from None
        stem, suffix = os.path.splitext(name or "upload")  # noqa: PTH122 (a name, and no path)
        return (stem[: max(1, MAX_ID_CHARS - len(suffix))] + suffix)[:MAX_ID_CHARS]


async def _first_file(request: web.Request) -> BodyPartReader:
    form = await request.multipart()
    while part := await form.next():
        if isinstance(part, BodyPartReader) and part.filename is not None:
            return part
    raise LaidlineError("the form holds no file")
