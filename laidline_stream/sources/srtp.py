"""Reads a WebRTC call's packets straight from its sockets, a tick's worth at a time.

aiortc wakes the event loop twice for each packet and parses it twice, which costs several times
what scoring it does. Whatever is not audio of a known SSRC still goes through aiortc.
"""

import socket
import time
from collections.abc import Callable, Container
from contextlib import ExitStack
from functools import partial
from typing import Any

import pylibsrtp
from aiortc import RTCDtlsTransport

from laidline_stream.net import udp
from laidline_stream.rtp.packet import is_control
from laidline_stream.system import datagrams

_MOST_READS = 512


class DirectReads:
    """Make one after the handshake, and only one for a transport. `feed` takes plain RTP."""

    def __init__(
        self,
        transport: RTCDtlsTransport,
        ssrcs: Container[bytes],
        feed: Callable[[bytes, float], object],
    ) -> None:
        assert transport._rx_srtp
        self._unprotect = transport._rx_srtp.unprotect
        self._ssrcs = ssrcs
        self._feed = feed
        self._reads: list[udp.BatchedReads] = []
        self._undo = undo = ExitStack()
        ice: Any = transport.transport._connection
        for protocol in ice._protocols:
            theirs = protocol.transport
            if hasattr(theirs, "pause_reading") and not theirs.is_closing():  # uvloop's cannot
                sock = undo.enter_context(theirs.get_extra_info("socket").dup())
                theirs.pause_reading()
                undo.callback(theirs.resume_reading)
                self._reads.append(udp.BatchedReads(sock, partial(self._drain, sock, protocol)))
                undo.callback(self._reads[-1].stop)

    def poll(self) -> None:
        for reads in self._reads:
            reads.poll()

    def close(self) -> None:
        """Read what has arrived, and hand the sockets back."""
        with self._undo:
            self.poll()

    def _drain(self, sock: socket.socket, protocol: Any) -> int:
        received, now = datagrams.receive(sock, _MOST_READS), time.monotonic()
        for datagram, sender in received:
            if datagram[8:12] in self._ssrcs and not is_control(datagram):
                try:
                    plain = self._unprotect(datagram)  # which proves the sender
                except pylibsrtp.Error, ValueError:  # the second is for an oversized packet
                    continue
                self._feed(plain, now)
            elif datagram and not protocol.transport.is_closing():
                protocol.datagram_received(datagram, sender)
        return len(received)
