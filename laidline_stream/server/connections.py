"""Accepts TCP connections, so that idle ones cannot use up the process's descriptors."""

import asyncio
import errno
import os
import socket
import ssl
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress

from laidline_stream.base.addresses import address
from laidline_stream.base.errors import LaidlineError
from laidline_stream.server.refusals import Refusals
from laidline_stream.server.settings import Address
from laidline_stream.system.process import descriptor_limit
from laidline_stream.system.waiting import unwatch, watch

NO_DESCRIPTOR = (errno.EMFILE, errno.ENFILE)
SHORTAGE = ("descriptors", "too few file descriptors are left; raise the limit (ulimit -n)")

_BACKLOG = 1024
_ACCEPTS_A_TURN = 16
_MOST_IDLE = 1024
_RESERVE = 64  # calls leave it alone; half is for requests such as /health, and half for files
_PAUSE_SECONDS = 0.1

_Factory = Callable[[], asyncio.BaseProtocol]


def _reaches_reserve(descriptor: int, share: float) -> bool:
    """A new descriptor takes the lowest free number, so all those under it are in use."""
    limit = descriptor_limit()
    return descriptor >= limit - share * min(_RESERVE, limit // 4)


def descriptors_are_short() -> bool:
    try:
        os.close(descriptor := os.open(os.devnull, os.O_RDONLY))
    except OSError as error:
        return error.errno in NO_DESCRIPTOR
    return _reaches_reserve(descriptor, 1)


class Connections:
    """A connection is idle except while `busy`. The one that has been idle longest gives way."""

    def __init__(self, refusal: Refusals) -> None:
        self._refusal = refusal
        self._listeners: list[socket.socket] = []
        self._idle: dict[int, socket.socket] = {}  # by descriptor, oldest first
        self._starting: set[asyncio.Task[None]] = set()

    def listen(self, where: Address, factory: _Factory, tls: ssl.SSLContext | None = None) -> str:
        """Returns the address that was bound."""
        family = socket.AF_INET6 if ":" in where[0] else socket.AF_INET
        try:
            listener = socket.create_server(where, family=family, backlog=_BACKLOG)
        except OSError as error:
            cause = os.strerror(error.errno) if error.errno else error
            raise LaidlineError(f"cannot listen on TCP {address(*where)}: {cause}") from None
        listener.setblocking(False)
        self._listeners.append(listener)
        self._watch(listener, factory, tls)
        return address(*listener.getsockname()[:2])

    @contextmanager
    def busy(self, transport: asyncio.BaseTransport | None) -> Iterator[None]:
        wrapped = transport and transport.get_extra_info("socket")
        sock = self._idle.pop(wrapped.fileno(), None) if wrapped else None
        try:
            yield
        finally:
            if sock and sock.fileno() >= 0:
                self._idle[sock.fileno()] = sock

    def close(self) -> None:
        while self._listeners:
            unwatch(listener := self._listeners.pop())
            listener.close()
        for sock in self._idle.values():
            with suppress(OSError):
                sock.shutdown(socket.SHUT_RD)  # a reply may still be on its way out

    def _watch(
        self, listener: socket.socket, factory: _Factory, tls: ssl.SSLContext | None
    ) -> None:
        if listener in self._listeners:
            watch(listener, self._accept, listener, factory, tls)

    def _accept(
        self, listener: socket.socket, factory: _Factory, tls: ssl.SSLContext | None
    ) -> None:
        loop, most_idle = asyncio.get_running_loop(), min(_MOST_IDLE, descriptor_limit() // 4)
        for _ in range(_ACCEPTS_A_TURN):
            try:
                sock = listener.accept()[0]
            except BlockingIOError, ConnectionError:
                return
            except OSError as error:
                if error.errno in NO_DESCRIPTOR:
                    self._refusal(*SHORTAGE)
                    self._drop_oldest()
                unwatch(listener)
                loop.call_later(_PAUSE_SECONDS, self._watch, listener, factory, tls)
                return
            short = _reaches_reserve(sock.fileno(), 0.5)
            if short or len(self._idle) >= most_idle:
                self._idle = {n: idle for n, idle in self._idle.items() if idle.fileno() >= 0}
            if crowded := short or len(self._idle) >= most_idle:
                self._drop_oldest()
            self._idle.pop(sock.fileno(), None)
            self._idle[sock.fileno()] = sock
            self._starting.add(task := loop.create_task(_start(sock, factory, tls)))
            task.add_done_callback(self._starting.discard)
            if crowded:  # the dropped one needs a turn of the loop to close
                return

    def _drop_oldest(self) -> None:
        if self._idle:
            self._refusal("idle", "too many connections send no request, so the oldest are closed")
            with suppress(OSError):  # its transport sees the end, and closes it
                self._idle.pop(next(iter(self._idle))).shutdown(socket.SHUT_RDWR)


async def _start(sock: socket.socket, factory: _Factory, tls: ssl.SSLContext | None) -> None:
    with suppress(OSError):  # a failed handshake closes the socket
        await asyncio.get_running_loop().connect_accepted_socket(factory, sock, ssl=tls)
