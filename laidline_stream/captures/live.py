"""Mirrors read as the calls happen: a capture on a pipe, and HEP from the network."""

import asyncio
import contextlib
import io
import logging
import math
import socket
import threading
import time
from collections.abc import Callable, Iterable
from typing import TYPE_CHECKING, Any

from laidline_stream.base.addresses import address
from laidline_stream.base.errors import LaidlineError
from laidline_stream.captures.framings import hep_framer
from laidline_stream.captures.mirror import Mirror
from laidline_stream.captures.records import Record, read_records
from laidline_stream.net import udp
from laidline_stream.net.allow import AllowList
from laidline_stream.reading.inlet import Inlet
from laidline_stream.rtp import RtpOptions
from laidline_stream.rtp.demux import IDLE_SECONDS, MAX_STREAMS
from laidline_stream.rtp.stream import PENDING_SECONDS
from laidline_stream.system import datagrams
from laidline_stream.system.sockets import kernel_drops
from laidline_stream.system.waiting import Pipe

if TYPE_CHECKING:
    from laidline_stream.live.pipeline import Intake

_READ_BYTES = 1 << 16
_BATCH_RECORDS = 1024
_STOP_CHECK_SECONDS = 0.1
_MOST_PENDING_SECONDS = 600  # of all streams' audio, before a fast writer is made to wait
_MOST_READS = 4096
_MOST_CONNECTIONS = 256

log = logging.getLogger(__name__)


class _LiveMirror:
    def __init__(self, options: RtpOptions | None, max_streams: int, idle_seconds: float) -> None:
        if max_streams < 1 or not idle_seconds > 0:
            raise LaidlineError(
                f"the stream and idle limits must be over 0, got {max_streams} and {idle_seconds}"
            )
        self._options = options or RtpOptions()
        self._max_streams = max_streams
        self._idle_seconds = idle_seconds
        self._inlets: list[Inlet] = []  # open, or with audio still to score

    def _start(self, name: str, pipeline: Intake) -> None:
        def open_stream(stream: str, call_id: str | None = None) -> Inlet:
            self._inlets.append(inlet := pipeline.open(stream, call_id))
            return inlet

        self._pipeline = pipeline
        self._mirror = Mirror(
            name,
            open_stream,
            self._options,
            max_streams=self._max_streams,
            idle_seconds=self._idle_seconds,
        )

    def _deliver(self, now: float) -> bool:
        self._inlets = [
            inlet for inlet in self._inlets if inlet.pending_seconds or not inlet.closed
        ]
        self._mirror.start_round(now)
        self._mirror.warn()
        return self._mirror.demux.deliver(now)

    async def _catch_up(self) -> None:
        """For writers that are able to wait."""
        while self._deliver(self._mirror.now) or self._pending() > _MOST_PENDING_SECONDS:
            if not await self._wait_for_scoring():
                break

    def _pending(self) -> float:
        return sum(inlet.pending_seconds for inlet in self._inlets)

    async def _wait_for_scoring(self) -> bool:
        """False if scoring has failed; it will say why."""
        fullest = max(self._inlets, key=lambda inlet: inlet.pending_seconds, default=None)
        if fullest and fullest.pending_seconds >= PENDING_SECONDS:
            await self._pipeline.room(fullest)
            return fullest.pending_seconds < PENDING_SECONDS
        await asyncio.sleep(_STOP_CHECK_SECONDS / 10)
        return True

    async def _finish(self) -> None:
        self._mirror.expire(math.inf)
        while self._mirror.demux.close() and await self._wait_for_scoring():
            pass


class _CaptureInput(io.RawIOBase):
    """Calls `before_wait` whenever its reader has used up all that has come."""

    def __init__(self, fd: int, head: bytes, before_wait: Callable[[], None]) -> None:
        self.stopped = threading.Event()
        self._pipe = Pipe(fd)
        self._head = head
        self._before_wait = before_wait

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        data, self._head = self._head[: len(buffer)], self._head[len(buffer) :]
        if not data:
            self._before_wait()
        while not (data or self.stopped.is_set()):
            if (read := self._pipe.read_within(_STOP_CHECK_SECONDS, len(buffer))) is not None:
                data = read
                break
        if self.stopped.is_set():
            raise InterruptedReading
        buffer[: len(data)] = data
        return len(data)


class InterruptedReading(Exception):
    """Ends the thread that reads the pipe."""


class CaptureSource(_LiveMirror):
    """A pcap or pcapng stream, as from `tcpdump -U -w -`. `head` was already read from `fd`."""

    def __init__(
        self,
        fd: int = 0,
        head: bytes = b"",
        *,
        options: RtpOptions | None = None,
        max_streams: int = MAX_STREAMS,
        idle_seconds: float = IDLE_SECONDS,
    ) -> None:
        super().__init__(options, max_streams, idle_seconds)
        self._pipe = _CaptureInput(fd, head, self._hand_over)
        self._batch: list[Record] = []
        self._batches: asyncio.Queue[list[Record] | Exception | None] = asyncio.Queue()
        self._room = threading.Semaphore(2)
        self._waiting_since: float | None = None

    async def run(self, pipeline: Intake) -> None:
        self._start("stdin", pipeline)
        self._loop = asyncio.get_running_loop()
        thread = threading.Thread(target=self._read, name="laidline-capture", daemon=True)
        thread.start()
        stop_ticks = pipeline.on_tick(self._tick)
        try:
            await self._take_batches()
        except LaidlineError:
            self._mirror.cut_off()
            raise
        finally:
            stop_ticks()
            self._pipe.stopped.set()
            self._room.release()
            await self._finish()
            if self._mirror.unread:
                self._mirror.explain()
        if not self._mirror.unread:
            self._mirror.explain()

    async def _take_batches(self) -> None:
        while (batch := await self._batches.get()) is not None:
            if isinstance(batch, Exception):
                raise batch
            self._waiting_since = None
            for record in batch:
                if self._mirror.feed_record(record):
                    await self._catch_up()
            self._waiting_since = time.monotonic()
            self._room.release()

    def _tick(self) -> None:
        """The capture's clock runs on while no packet comes, so that quiet streams end."""
        since = self._waiting_since
        waited = time.monotonic() - since if since and self._batches.empty() else 0
        self._deliver(self._mirror.now + waited)

    # On the reading thread.

    def _read(self) -> None:
        outcome: Exception | None = None
        try:
            for record in read_records(io.BufferedReader(self._pipe, _READ_BYTES), "stdin"):
                if record:
                    self._batch.append(record)
                if len(self._batch) >= _BATCH_RECORDS:
                    self._hand_over()
        except Exception as error:
            outcome = error
        self._hand_over()
        self._post(outcome)

    def _hand_over(self) -> None:
        batch, self._batch = self._batch, []
        if batch and not self._pipe.stopped.is_set():
            self._room.acquire()
            self._post(batch)

    def _post(self, item: list[Record] | Exception | None) -> None:
        with contextlib.suppress(RuntimeError):  # the loop has closed
            self._loop.call_soon_threadsafe(self._batches.put_nowait, item)


class HepSource(_LiveMirror):
    """HEP 3, over UDP and TCP. Off loopback, `allow` must list the agents' networks."""

    def __init__(
        self,
        host: str = "127.0.0.1",
        port: int = 0,
        *,
        options: RtpOptions | None = None,
        allow: Iterable[str] = (),
        max_streams: int = MAX_STREAMS,
        idle_seconds: float = IDLE_SECONDS,
    ) -> None:
        super().__init__(options, max_streams, idle_seconds)
        self._address = (host, port)
        self._allow = AllowList(allow)
        self._sockets: tuple[socket.socket, socket.socket] | None = None
        self._connections: set[asyncio.StreamWriter] = set()
        self._told_stranger = False

    async def bind(self) -> tuple[str, int]:
        """Open the port, unless it is open."""
        if not self._sockets:
            datagrams = await udp.bind(*self._address, self._allow)
            self._address = (where := datagrams.getsockname())[:2]
            try:
                self._sockets = datagrams, socket.create_server(where, family=datagrams.family)
            except OSError as error:
                datagrams.close()
                cause = f"cannot listen on TCP {address(*self._address)}: {error.strerror}"
                raise LaidlineError(cause) from None
        return self._address

    async def run(self, pipeline: Intake) -> None:
        """Runs until it is cancelled."""
        await self.bind()
        assert self._sockets
        datagrams, listener = self._sockets
        self._start("hep", pipeline)
        server = await asyncio.start_server(self._read_connection, sock=listener)
        reads = udp.BatchedReads(datagrams, lambda: self._drain(datagrams))
        stop_ticks = pipeline.on_tick(lambda: self._tick(datagrams))
        try:
            await asyncio.Future()
        finally:
            stop_ticks()
            reads.stop()
            self._drain(datagrams)
            datagrams.close()
            server.close()
            server.abort_clients()
            self._sockets = None
            await self._finish()
            if self._mirror.packets:
                self._mirror.explain()

    def _tick(self, sock: socket.socket) -> None:
        demux = self._mirror.demux
        if dropped := kernel_drops(sock) - demux.counts.overflowed:
            demux.overflowed(dropped, time.monotonic())
        self._drain(sock)
        self._deliver(time.monotonic())

    def _drain(self, sock: socket.socket) -> int:
        received = datagrams.receive(sock, _MOST_READS)
        self._feed([datagram for datagram, sender in received if self._allows(sender[0])])
        return len(received)

    def _feed(self, messages: list[bytes]) -> None:
        self._mirror.now = time.monotonic()  # agents' own clocks need not agree
        self._mirror.packets += len(messages)
        for message in messages:
            self._mirror.feed_hep(message)

    def _allows(self, host: str) -> bool:
        if not (allowed := self._allow.allows(host)) and not self._told_stranger:
            log.warning("ignoring HEP from %s, and any other sender not named by --allow", host)
            self._told_stranger = True
        return allowed

    async def _read_connection(
        self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter
    ) -> None:
        peer, framer = writer.get_extra_info("peername"), hep_framer()
        self._connections.add(writer)
        try:
            if not (peer and self._allows(peer[0])):
                return
            if len(self._connections) > _MOST_CONNECTIONS:
                log.warning("refusing a HEP connection: the limit is %d", _MOST_CONNECTIONS)
                return
            writer.get_extra_info("socket").setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
            while not framer.broken and (data := await reader.read(_READ_BYTES)) and self._sockets:
                self._feed(framer.feed(data))
            if framer.broken:
                self._feed([b""])  # which counts it as not HEP
        except OSError:
            pass
        finally:
            self._connections.discard(writer)
            writer.close()
