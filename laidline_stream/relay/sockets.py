"""The relay's sockets and timers."""

import asyncio
import ipaddress
import logging
import math
import socket
import time
from collections.abc import Callable, Iterable
from functools import partial
from typing import Any

from laidline_stream.base.addresses import address
from laidline_stream.base.errors import LaidlineError
from laidline_stream.base.events import Event
from laidline_stream.carriers import CarrierChoice, Weights
from laidline_stream.marking.warmup import warm_marking
from laidline_stream.net import udp
from laidline_stream.net.allow import AllowList
from laidline_stream.payload.keys import Key
from laidline_stream.relay.calls import Calls
from laidline_stream.relay.marking import RelayCounts, RtpMarker
from laidline_stream.rtp import RtpOptions
from laidline_stream.rtp.stream import EVICTABLE_SECONDS
from laidline_stream.system import datagrams
from laidline_stream.system.waiting import unwatch, watch

Address = tuple[Any, ...]

MAX_CALLS = 400  # each takes two descriptors, and a process often has 1024
IDLE_SECONDS = 300.0  # long, because a leg that is forgotten comes back from another port

_MOST_READS = 32  # in one turn of the event loop, so that packets still leave on time

log = logging.getLogger(__name__)


class _Forwarder:
    """One sender. It gets its own outgoing port, so that calls stay apart and replies find it."""

    def __init__(
        self, marker: RtpMarker, outward: socket.socket, reply: Callable[[bytes], object]
    ) -> None:
        self._loop = asyncio.get_running_loop()
        self.heard_at = self._loop.time()
        self._marker = marker
        self._outward = outward
        self._reply = reply
        self._timer: asyncio.TimerHandle | None = None
        watch(outward, self._read_replies)

    def feed(self, datagram: bytes) -> None:
        self.heard_at = self._loop.time()
        self._marker.feed(datagram, self.heard_at)
        self._send_due(self.heard_at)

    def close(self) -> None:
        self._send_due(math.inf)
        self._marker.close()
        if self._timer:
            self._timer.cancel()
        unwatch(self._outward)
        self._outward.close()

    def _send_due(self, now: float) -> None:
        for datagram in self._marker.take(now):
            self._send(self._outward.send, datagram)
        if self._timer is None and (due := self._marker.next_due) is not None:
            self._timer = self._loop.call_at(due, self._on_timer)

    def _on_timer(self) -> None:
        self._timer = None
        self._send_due(self._loop.time())

    def _read_replies(self) -> None:
        for datagram, _ in datagrams.receive(self._outward, _MOST_READS):
            self.heard_at = self._loop.time()
            self._send(self._reply, datagram)

    def _send(self, send: Callable[[bytes], object], datagram: bytes) -> None:
        try:
            send(datagram)
        except OSError:
            self._marker.counts.dropped += 1


class RtpRelay:
    """Takes RTP at `listen` and sends it on to `to`, marked. Replies go back unchanged.

    RTCP on the next port up is relayed too. Off loopback, `allow` must list the senders' networks.
    Each sender gets a fresh id from the ledger `db`, unless `id` is given. `on_event` takes each
    `MarkingFailed`, on the event loop.
    """

    def __init__(
        self,
        key: Key,
        id: int | None = None,
        listen: tuple[str, int] | None = None,
        to: tuple[str, int] | None = None,
        *,
        db: str | None = None,
        reference: str | None = None,
        on_event: Callable[[Event], object] | None = None,
        options: RtpOptions | None = None,
        allow: Iterable[str] = (),
        max_calls: int = MAX_CALLS,
        carrier: CarrierChoice = None,
        weights: Weights = None,
        device: str = "auto",
        strength: float = 1.0,
        clock: Callable[[], float] = time.time,
    ) -> None:
        if listen is None or to is None:
            raise LaidlineError("the relay needs both addresses: listen and to")
        if max_calls < 1:
            raise LaidlineError(f"the limit on calls must be over 0, got {max_calls}")
        if not 0 < to[1] < 65535:
            raise LaidlineError(f"the port to send to is a number from 1 to 65534, got {to[1]}")
        self.counts = RelayCounts()
        self._calls = Calls(key, id, db, reference, on_event)
        self._new_marker = partial(
            RtpMarker,
            key,
            options=options,
            counts=self.counts,
            carrier=carrier,
            weights=weights,
            device=device,
            strength=strength,
            clock=clock,
        )
        self._listen, self._to = listen, to
        self._allow = AllowList(allow)
        self._max_calls = max_calls
        self._sockets: list[socket.socket] = []
        self._legs: tuple[dict[Address, _Forwarder], ...] = ({}, {})  # RTP, RTCP
        self._told: set[str] = set()

    async def bind(self) -> tuple[str, int]:
        """Open the port and the ledger, and load the carrier, unless that is done."""
        if not self._sockets:
            self._family, self._target = await udp.resolve(*self._to)
            self._sockets = await udp.bind_rtp(*self._listen, self._allow)
            self._listen = self._sockets[0].getsockname()[:2]
            try:
                self._refuse_loop()
                await asyncio.to_thread(lambda: warm_marking(self._new_marker(0).carrier))
                await self._calls.start()
            except BaseException:
                self._close_ports()
                raise
        return self._listen

    async def run(self) -> None:
        """Relay until cancelled; what is held back then is sent at once."""
        await self.bind()
        loop = asyncio.get_running_loop()
        for offset, sock in enumerate(self._sockets):
            watch(sock, self._read, offset)
        try:
            while True:
                await asyncio.sleep(IDLE_SECONDS / 10)
                self._close_legs(loop.time() - IDLE_SECONDS)
        finally:
            self._close_legs(math.inf)
            for sock in self._sockets:
                unwatch(sock)
            self._close_ports()
            await self._calls.kept()

    def _refuse_loop(self) -> None:
        host, target = (ipaddress.ip_address(end[0]) for end in (self._listen, self._target))
        here = host == target or (host.is_unspecified and target.is_loopback)
        if here and abs(self._listen[1] - self._target[1]) <= 1:
            raise LaidlineError(
                f"the relay would send to itself: it takes {address(*self._listen)} and the next "
                "port (RTCP), and sends to two ports likewise"
            )

    def _read(self, offset: int) -> None:
        for datagram, sender in datagrams.receive(self._sockets[offset], _MOST_READS):
            if leg := self._legs[offset].get(sender) or self._open_leg(offset, sender):
                leg.feed(datagram)
            else:
                self.counts.dropped += 1

    def _open_leg(self, offset: int, sender: Address) -> _Forwarder | None:
        if not self._allow.allows(sender[0]):
            self._tell_once("ignoring senders not named by --allow")
            return None
        legs, inward = self._legs[offset], self._sockets[offset]
        if len(legs) >= self._max_calls and not self._evict(legs):
            self._tell_once(f"refusing new calls: the limit is {self._max_calls} at once")
            return None
        host, port, *scope = self._target
        try:
            outward = udp.connected(self._family, (host, port + offset, *scope))
        except OSError as error:
            self._tell_once(f"cannot send to {address(host, port + offset)}: {error.strerror}")
            return None
        marker = self._new_marker(partial(self._calls.open, address(*sender[:2])))
        legs[sender] = _Forwarder(marker, outward, lambda data: inward.sendto(data, sender))
        return legs[sender]

    def _evict(self, legs: dict[Address, _Forwarder]) -> bool:
        """Nothing says that a call has ended, so at the limit the quietest makes way."""
        quietest = min(legs, key=lambda sender: legs[sender].heard_at)
        if asyncio.get_running_loop().time() - legs[quietest].heard_at < EVICTABLE_SECONDS:
            return False
        legs.pop(quietest).close()
        return True

    def _close_legs(self, unheard_since: float) -> None:
        for legs in self._legs:
            for sender in [s for s, leg in legs.items() if leg.heard_at < unheard_since]:
                legs.pop(sender).close()

    def _close_ports(self) -> None:
        while self._sockets:
            self._sockets.pop().close()

    def _tell_once(self, message: str) -> None:
        if message not in self._told:
            self._told.add(message)
            log.warning("%s", message)
