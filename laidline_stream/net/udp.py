"""UDP sockets for RTP: large buffers, the RTCP port beside them, and reads in batches."""

import asyncio
import contextlib
import socket
from collections.abc import Callable
from typing import Any

from laidline_stream.base.addresses import address
from laidline_stream.base.errors import LaidlineError
from laidline_stream.net.allow import AllowList
from laidline_stream.system.sockets import share_port
from laidline_stream.system.waiting import unwatch, watch

_RECEIVE_BUFFER_BYTES = 16 << 20  # Linux caps it at net.core.rmem_max


async def resolve(host: str, port: int) -> tuple[socket.AddressFamily, tuple[Any, ...]]:
    """The first address of `host`, IPv4 if it has one: most senders to "localhost" use that."""
    if not 0 <= port <= 65535:
        raise LaidlineError(f"a port is a number from 0 to 65535, got {port}")
    try:
        found = await asyncio.get_running_loop().getaddrinfo(host, port, type=socket.SOCK_DGRAM)
    except (socket.gaierror, UnicodeError) as error:
        raise LaidlineError(f"cannot resolve {host!r}: {error}") from None
    family, *_, socket_address = min(found, key=lambda info: info[0] != socket.AF_INET)
    return family, socket_address


def open_socket(family: socket.AddressFamily) -> socket.socket:
    sock = socket.socket(family, socket.SOCK_DGRAM)
    sock.setblocking(False)
    for halvings in range(6):  # macOS refuses a size past its limit
        with contextlib.suppress(OSError):
            sock.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, _RECEIVE_BUFFER_BYTES >> halvings)
            break
    return sock


def connected(family: socket.AddressFamily, peer: tuple[Any, ...]) -> socket.socket:
    """A socket that sends to `peer`, and hears no one else."""
    sock = open_socket(family)
    try:
        sock.connect(peer)
    except OSError:
        sock.close()
        raise
    return sock


async def bind(host: str, port: int, allow: AllowList) -> socket.socket:
    family, (host, _, *scope) = await resolve(host, port)
    allow.require_for(host)
    return _bound(family, host, port, *scope)


def _bound(family: socket.AddressFamily, host: str, port: int, *scope: int) -> socket.socket:
    sock = open_socket(family)
    try:
        sock.bind((host, port, *scope))
    except (OSError, OverflowError) as error:
        sock.close()
        cause = getattr(error, "strerror", error)
        raise LaidlineError(f"cannot listen on UDP {address(host, port)}: {cause}") from None
    return sock


def twin(sock: socket.socket) -> socket.socket | None:
    """Another socket on its port, if the system can share the senders out between them."""
    if not share_port(sock):
        return None
    share_port(other := open_socket(sock.family))
    other.bind(sock.getsockname())
    return other


async def bind_rtp(host: str, port: int, allow: AllowList) -> list[socket.socket]:
    """The RTP socket and, if the next port is free, one for RTCP (RFC 3550, 11)."""
    sockets = [await bind(host, port, allow)]
    host, port, *scope = sockets[0].getsockname()
    with contextlib.suppress(LaidlineError):
        sockets.append(_bound(sockets[0].family, host, port + 1, *scope))
    return sockets


class BatchedReads:
    """Calls `drain()`, which returns how many datagrams it read, whenever the socket has some.

    Waking the event loop costs ten times what reading a packet does. So while traffic flows we
    look on a timer instead, as seldom as the receive buffer allows.
    """

    _BURST_BYTES_PER_SECOND = 400e6  # of buffer, filled by a local sender that does not pace itself
    _LONGEST_NAP = 0.025
    _BURST = 512  # datagrams in one drain; more are likely right behind them
    _TRICKLE, _STEADY_POLLS = 48, 3  # so few datagrams between polls, so many times in a row

    def __init__(self, sock: socket.socket, drain: Callable[[], int]) -> None:
        self._loop = asyncio.get_running_loop()
        self._sock = sock
        self._drain = drain
        buffer_bytes = sock.getsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF)
        self._nap = min(buffer_bytes / self._BURST_BYTES_PER_SECOND, self._LONGEST_NAP)
        self._timer: asyncio.TimerHandle | None = None
        self._read_since_poll = self._steady_polls = 0
        watch(sock, self._wake)

    @property
    def is_trickle(self) -> bool:
        return self._steady_polls >= self._STEADY_POLLS

    def poll(self) -> None:
        """For one call's socket, at each tick. While it only trickles, nothing else reads it."""
        read, self._read_since_poll = self._read_since_poll + self._drain(), 0
        if 0 < read <= self._TRICKLE:
            self._steady_polls += 1
            if self._steady_polls == self._STEADY_POLLS:
                self.stop()
            return
        if self.is_trickle:
            watch(self._sock, self._wake)
        self._steady_polls = 0

    def stop(self) -> None:
        unwatch(self._sock)
        if self._timer:
            self._timer.cancel()

    def _wake(self) -> None:
        unwatch(self._sock)
        self._look()

    def _look(self) -> None:
        read = 1
        try:
            read = self._drain()
            self._read_since_poll += read
        finally:  # one failure must not leave the port deaf
            if read:
                self._timer = self._loop.call_later(self._nap * (read < self._BURST), self._look)
            else:
                watch(self._sock, self._wake)
