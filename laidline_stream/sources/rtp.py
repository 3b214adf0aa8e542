"""Many RTP streams on one UDP port."""

import asyncio
import copy
import functools
import logging
import math
import socket
import time
from collections.abc import Callable, Iterable
from typing import TYPE_CHECKING

from laidline_stream.base.errors import LaidlineError
from laidline_stream.net import udp
from laidline_stream.net.allow import AllowList
from laidline_stream.reading.inlet import Inlet
from laidline_stream.rtp import RtpCounts, RtpDemux, RtpOptions
from laidline_stream.rtp.candidates import Flow
from laidline_stream.rtp.demux import IDLE_SECONDS, MAX_STREAMS, Rtcp
from laidline_stream.rtp.runs import feed_batch
from laidline_stream.rtp.stream import PENDING_SECONDS
from laidline_stream.system import datagrams
from laidline_stream.system.sockets import kernel_drops

if TYPE_CHECKING:
    from laidline_stream.live.pipeline import Intake

_MOST_READS = 4096  # in one turn of the event loop, so that a flood leaves time for the rest
_MOST_UNSORTED_BYTES = 2 << 20
READS_AN_IDLE = 20  # at least, so that a short idle limit still sees the audio flow
_CLOSING_TURNS = 16

log = logging.getLogger(__name__)


async def end_streams(demux: RtpDemux, pipeline: Intake) -> None:
    """Close `demux`, waiting for scoring to take its backlog."""
    while demux.close():
        if not demux.streams:  # only short ones are left
            continue
        await pipeline.room(inlet := demux.streams[0].inlet)
        if inlet.pending_seconds >= PENDING_SECONDS:  # scoring has failed, and will say why
            break


@functools.cache
def warm_sockets() -> None:
    """Compile the kernels that read datagrams, before a call has to wait for that."""
    demux = RtpDemux(lambda stream, call_id=None: Inlet.refused(stream))
    feed_batch(demux, datagrams.empty_batch(), lambda: None)


class RtpSource:
    """A stream ends on RTCP BYE, or after `idle_seconds` with neither RTP nor RTCP.

    Off loopback, `allow` must list the senders' networks. Port 0 picks a free one.
    With `one_party`, a stream goes on through changes of address and SSRC, and through BYE.
    """

    def __init__(
        self,
        host: str = "127.0.0.1",
        port: int = 0,
        *,
        options: RtpOptions | None = None,
        allow: Iterable[str] = (),
        call_id: str | None = None,
        max_streams: int = MAX_STREAMS,
        idle_seconds: float = IDLE_SECONDS,
        one_party: bool = False,
    ) -> None:
        if max_streams < 1 or not idle_seconds > 0:
            raise LaidlineError(
                f"the stream and idle limits must be over 0, got {max_streams} and {idle_seconds}"
            )
        self.counts = RtpCounts()
        self.on_rtcp: Callable[[Rtcp], object] | None = None
        self._address = (host, port)
        self._options = options or RtpOptions()
        self._allow = AllowList(allow)
        self._call_id = call_id
        self._max_streams = max_streams
        self._idle_seconds = idle_seconds
        self._one_party = one_party
        self._sockets: list[socket.socket] = []
        self._stopped = asyncio.Event()
        self._demux: RtpDemux | None = None
        self._readers: list[datagrams.BatchReader] = []
        self._unsorted: list[datagrams.Batch] = []
        self._unsorted_bytes = 0
        self._heard_of = Rtcp({}, {})
        self._read_at = -math.inf
        self._told_stranger = False
        self._told_full = False

    async def bind(self) -> tuple[str, int]:
        """Open the port, unless it is open. Packets wait in the kernel until `run` reads them."""
        if not self._sockets:
            self._sockets = await udp.bind_rtp(*self._address, self._allow)
            self._address = self._sockets[0].getsockname()[:2]
            warm_sockets()
        return self._address

    def update(self, options: RtpOptions) -> None:
        """Take a re-INVITE's payload types and keys. The last ones still serve late packets."""
        earlier, self._options = self._options, options
        if self._demux and self._sockets:
            self._feed_all(self._demux)
            self._demux.terms = options.terms_after(earlier)
            self._demux.renegotiate()

    def hand_over(self) -> None:
        """Someone else speaks from here on: end the streams, so that later packets start anew."""
        if self._demux and self._sockets:
            self._feed_all(self._demux)
            self._demux.close()

    def twin(self) -> RtpSource | None:
        """Before `run`: a source that gets a share of this port's senders, if the system can."""
        if not (sock := udp.twin(self._sockets[0])):
            return None
        other = copy.copy(self)
        other._sockets, other._unsorted, other._stopped = [sock], [], asyncio.Event()
        return other

    def hear(self, rtcp: Rtcp) -> None:
        """What a twin's `on_rtcp` was given: a stream's RTCP may reach any of them."""
        if self._demux:
            self._heard_of.add(rtcp)

    def stop(self) -> None:
        """Make `run` read what has arrived, end every stream and return."""
        self._stopped.set()

    def close(self) -> None:
        """Free the port. `run` does this as it ends."""
        while self._sockets:
            self._sockets.pop().close()

    async def run(self, pipeline: Intake) -> None:
        _, port = await self.bind()
        self._demux = demux = RtpDemux(
            pipeline.open,
            call_id=self._call_id,
            max_streams=self._max_streams,
            idle_seconds=self._idle_seconds,
            one_party=self._one_party,
        )
        demux.terms = self._options.terms(port)
        self.counts = demux.counts
        self._readers = list(map(datagrams.BatchReader, self._sockets))
        self._flow_of = functools.lru_cache(2 * self._max_streams)(self._flow)
        reads = [
            udp.BatchedReads(sock, functools.partial(self._drain, reader, demux))
            for sock, reader in zip(self._sockets, self._readers, strict=True)
        ]
        stop_ticks = pipeline.on_tick(functools.partial(self._tick, demux, reads[0]))
        try:
            await self._stopped.wait()
        finally:
            stop_ticks()
            for read in reads:
                read.stop()
            await self._finish(demux, pipeline)

    def _drain(self, reader: datagrams.BatchReader, demux: RtpDemux) -> int:
        """Sorting waits for the next tick: the more datagrams, the longer their runs."""
        self._unsorted += (batches := reader.read(_MOST_READS))
        self._unsorted_bytes += sum([data.nbytes + rows.nbytes for data, rows in batches])
        if self._unsorted_bytes > _MOST_UNSORTED_BYTES:
            self._sort(demux)
        return sum([len(batch.rows) for batch in batches])

    def _sort(self, demux: RtpDemux) -> None:
        if batches := self._unsorted:
            self._unsorted, self._unsorted_bytes = [], 0
            feed_batch(demux, datagrams.joined(batches), self._flow_of)

    def _feed_all(self, demux: RtpDemux) -> int:
        count = self._drain(self._readers[0], demux)
        self._sort(demux)
        return count

    def _flow(self, *columns: int) -> Flow | None:
        sender = datagrams.sender_of(*columns)
        if self._allow.allows(sender[0]):
            return () if self._one_party else sender
        if not self._told_stranger:
            log.warning(
                "ignoring RTP from %s, and any other sender not named by --allow", sender[0]
            )
            self._told_stranger = True
        return None

    def _tick(self, demux: RtpDemux, reads: udp.BatchedReads) -> None:
        # Read first: a hole must not be given up while its packet sits in the socket.
        if self._call_id is None and not self._one_party:  # a new sender may burst at any time
            self._drain(self._readers[0], demux)
        elif self._can_rest(demux, reads):
            return
        else:
            reads.poll()
        self._note_overflow(demux)
        self._sort(demux)
        self._read_at = time.monotonic()
        if self.on_rtcp and demux.rtcp.reports:
            self.on_rtcp(Rtcp(*map(dict, demux.rtcp)))
        if self._heard_of.reports:
            demux.rtcp.add(self._heard_of)
            self._heard_of = Rtcp({}, {})
        demux.deliver(self._read_at)
        if demux.is_refusing and not self._told_full:
            log.warning("refusing new RTP streams: the limit is %d at once", self._max_streams)
            self._told_full = True

    def _can_rest(self, demux: RtpDemux, reads: udp.BatchedReads) -> bool:
        """One call's packets may wait in its socket, if the system notes when they came."""
        now = time.monotonic()
        lately = now - self._read_at < self._idle_seconds / READS_AN_IDLE
        return datagrams.IS_BATCHED and reads.is_trickle and lately and demux.can_wait(now)

    def _note_overflow(self, demux: RtpDemux) -> None:
        if dropped := kernel_drops(self._sockets[0]) - self.counts.overflowed:
            if not self.counts.overflowed:
                log.warning("the UDP receive buffer overflowed; raise sysctl net.core.rmem_max")
            demux.overflowed(dropped, time.monotonic())

    async def _finish(self, demux: RtpDemux, pipeline: Intake) -> None:
        for _ in range(_CLOSING_TURNS):
            self._note_overflow(demux)
            if self._feed_all(demux) < _MOST_READS:
                break
        self.close()
        await end_streams(demux, pipeline)
        if faults := self.counts.faults():
            log.warning(
                "RTP port %d: of %d datagrams, %s", self._address[1], self.counts.datagrams, faults
            )
