"""SIP over UDP, TCP and TLS. A `Peer` is the only way to send, and leads back to a source."""

import asyncio
import socket
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext, suppress
from dataclasses import dataclass
from typing import Any, Protocol, cast

from laidline_stream.net import udp
from laidline_stream.server.connections import Connections
from laidline_stream.server.settings import Address
from laidline_stream.sip import SipError, SipFramer, SipMessage, parse_message
from laidline_stream.system import datagrams

_READS_A_TURN = 64
_MOST_UNSENT_BYTES = 1 << 20

type Receive = Callable[[SipMessage | SipError, Peer], None]
type Admit = Callable[[str], bool]  # of a sender's host


class Peer(Protocol):
    @property
    def kind(self) -> str:
        """UDP, TCP or TLS."""

    @property
    def source(self) -> Address: ...

    def reached(self) -> Address:
        """Our end."""

    def send(self, message: bytes) -> None: ...

    def in_call(self) -> AbstractContextManager[None]:
        """Keeps a connection from being closed as idle."""


@dataclass(frozen=True, slots=True)
class _Sender:
    sock: socket.socket
    sender: tuple[Any, ...]
    kind = "UDP"

    @property
    def source(self) -> Address:
        return self.sender[:2]

    def reached(self) -> Address:
        host, port, *_ = self.sock.getsockname()
        if host in ("0.0.0.0", "::"):  # connecting sends nothing, and shows the route back
            with udp.connected(self.sock.family, self.sender) as probe:
                host = probe.getsockname()[0].removeprefix("::ffff:")
        return host, port

    def send(self, message: bytes) -> None:
        with suppress(OSError):  # as if lost on the way
            self.sock.sendto(message, self.sender)

    def in_call(self) -> AbstractContextManager[None]:
        return nullcontext()


def read_datagrams(sock: socket.socket, admit: Admit, receive: Receive) -> None:
    for datagram, sender in datagrams.receive(sock, _READS_A_TURN):
        if admit(sender[0]) and datagram.strip(b"\r\n\0 "):  # else it only keeps NAT open
            try:
                found: SipMessage | SipError = parse_message(datagram)
            except SipError as error:
                found = error
            receive(found, _Sender(sock, sender))


class Connection(asyncio.Protocol):
    """Calls outlive it: their next request may come on another."""

    def __init__(self, kind: str, connections: Connections, admit: Admit, receive: Receive) -> None:
        self.kind = kind
        self._connections, self._admit, self._receive = connections, admit, receive
        self._framer = SipFramer()
        self._calls = 0
        self._busy = ExitStack()

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._transport = cast(asyncio.Transport, transport)
        peer, ours = transport.get_extra_info("peername"), transport.get_extra_info("sockname")
        if peer and ours and self._admit(peer[0]):
            self.source: Address = peer[:2]
            self._reached: Address = ours[:2]
        else:
            self._framer.broken = True
            self._transport.abort()

    def data_received(self, data: bytes) -> None:
        for found in self._framer.feed(data):
            self._receive(found, self)
        if self._framer.pings:
            self.send(b"\r\n" * self._framer.pings)
            self._framer.pings = 0
        if self._framer.broken:
            self._transport.close()

    def reached(self) -> Address:
        return self._reached

    def send(self, message: bytes) -> None:
        if not self._transport.is_closing():
            self._transport.write(message)
            if self._transport.get_write_buffer_size() > _MOST_UNSENT_BYTES:
                self._transport.abort()

    @contextmanager
    def in_call(self) -> Iterator[None]:
        if not self._calls and not self._transport.is_closing():
            self._busy.enter_context(self._connections.busy(self._transport))
        self._calls += 1
        try:
            yield
        finally:
            self._calls -= 1
            if not self._calls:
                self._busy.close()
