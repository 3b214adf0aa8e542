"""Sorts datagrams into streams, and decides when a stream begins, changes hands and ends."""

import math
from collections.abc import Callable, Hashable, Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

from laidline_codecs.rtp_payloads import PayloadFormat
from laidline_stream.base.addresses import address
from laidline_stream.reading.inlet import OpenStream
from laidline_stream.rtp import packet as wire
from laidline_stream.rtp.counts import RtpCounts
from laidline_stream.rtp.options import RtpOptions
from laidline_stream.rtp.stream import RtpStream

Flow = tuple[Hashable, ...]  # starts with the sender's host, as a socket address does
Key = tuple[Flow, int]  # and the SSRC

MAX_STREAMS = 2000
MAX_BACKLOG_BYTES = 128 << 20

# A new SSRC is watched before it is believed: long enough to put its first packets in order, and
# to see whether another SSRC on its flow has stopped.
_PROBATION_SECONDS = 0.2
_PROBATION_PACKETS = 32
_NEIGHBOURS = range(1, 101)  # two packets this close in sequence are no accident
_FORGET_SECONDS = 10.0
_MAX_CANDIDATES = 4096
_MAX_CANDIDATE_BYTES = 32 << 20
_BYE_SECONDS = 0.5  # RTCP takes its own path, and may overtake the last packets
EVICTABLE_SECONDS = 5.0
_OVERFLOW_SECONDS = 1.0

_unpack = wire.HEADER.unpack_from


@dataclass(frozen=True, slots=True)
class Identity:
    """What a new stream is called, and what its payload types mean."""

    stream: str
    call_id: str | None
    formats: Mapping[int, PayloadFormat]


class _Heard(NamedTuple):
    packet: wire.RtpPacket
    arrival: float
    ordinal: int


@dataclass(slots=True)
class _Candidate:
    heard: list[_Heard] = field(default_factory=list)
    bye_at: float = -math.inf


def _are_neighbours(one: _Heard, other: _Heard) -> bool:
    step = wire.sequence_step(one.packet.sequence, other.packet.sequence)
    return abs(step) in _NEIGHBOURS and one.packet.payload_type == other.packet.payload_type


class RtpDemux:
    """`feed` is cheap and only sorts; `deliver` decodes, and should be called before scoring.

    Streams are named `HOST:PORT/SSRC` after their sender, unless `identify(flow, ssrc)` names them
    (or returns None, to ignore one). Times are seconds on any one clock.
    """

    def __init__(
        self,
        open_stream: OpenStream,
        options: RtpOptions | None = None,
        *,
        call_id: str | None = None,
        identify: Callable[[Flow, int], Identity | None] | None = None,
        max_streams: int = MAX_STREAMS,
        idle_seconds: float = math.inf,
    ) -> None:
        self.counts = RtpCounts()
        self.formats = (options or RtpOptions()).formats()
        self.opened = 0  # streams so far
        self._open_stream = open_stream
        self._call_id = call_id
        self._identify = identify or self._by_sender
        self._max_streams = max_streams
        self._idle_seconds = idle_seconds
        self._streams: dict[Key, RtpStream] = {}
        self._by_flow: dict[Flow, dict[int, RtpStream]] = {}  # the same streams
        self._candidates: dict[Key, _Candidate] = {}  # the least recently heard first
        self._candidate_bytes = 0
        self._plausible: dict[Key, _Candidate] = {}  # those among them that look like a stream
        self._ended: list[RtpStream] = []  # with a backlog still to deliver
        self._reports: dict[Key, float] = {}  # RTCP since the last `deliver`, by host and SSRC
        self._byes: dict[Key, float] = {}
        self._overflowed_at = self._full_until = -math.inf

    @property
    def streams(self) -> list[RtpStream]:
        return [*self._ended, *self._streams.values()]

    def find(self, flow: Flow, ssrc: int) -> RtpStream | None:
        return self._streams.get((flow, ssrc))

    def feed(self, datagram: bytes, arrival: float, flow: Flow = ()) -> None:
        counts = self.counts
        counts.datagrams += 1
        if len(datagram) >= 12:
            flags, second, sequence, timestamp, ssrc = _unpack(datagram)
            stream = self._streams.get((flow, ssrc))
            if stream and flags == 0x80 and not 192 <= second < 224:  # wire.PLAIN, and not RTCP
                stream.heard_at, stream.last_datagram = arrival, counts.datagrams
                stream.push(second & 127, sequence, timestamp, datagram[12:], arrival)
                return
        self._feed_unusual(datagram, arrival, flow)

    def deliver(self, now: float) -> bool:
        """Hand audio to the inlets and end finished streams. True if a backlog remains."""
        self._apply_rtcp()
        self._review_candidates(now)
        for stream in list(self._streams.values()):
            stream.jitter.release(now)
            if now - stream.heard_at > _BYE_SECONDS and self._is_over(stream, now):
                self.end(stream)
        behind = []
        for stream in self.streams:
            if stream.jitter.ready:
                stream.deliver()
                if stream.jitter.ready:
                    behind.append(stream)
        for stream in self._ended:
            if not stream.jitter.ready:
                stream.close()
        self._ended = [stream for stream in self._ended if stream.jitter.ready]
        excess = sum(stream.backlog_bytes for stream in behind) - MAX_BACKLOG_BYTES
        if excess > 0:
            for stream in sorted(behind, key=lambda stream: -stream.backlog_bytes):
                if (excess := excess - stream.shed()) <= 0:
                    break
        return bool(behind)

    def overflowed(self, datagrams: int, now: float) -> None:
        """The receiver discarded datagrams: holes that show about now are not the network's."""
        self.counts.overflowed += datagrams
        self._overflowed_at = now
        for stream in self._streams.values():
            stream.jitter.dropping_until = now + _OVERFLOW_SECONDS

    def end(self, stream: RtpStream) -> None:
        """End one stream. `deliver` closes its inlet."""
        self._detach(stream)
        if abs(stream.heard_at - stream.jitter.dropping_until) < 2 * _OVERFLOW_SECONDS:
            stream.undecodable("its last packets may have overflowed the receive buffer")
        self._ended.append(stream)

    def end_call(self, call_id: str) -> None:
        for stream in list(self._streams.values()):
            if stream.inlet.call_id == call_id:
                self.end(stream)

    def close(self) -> bool:
        """End every stream. While this returns True, score and call it again."""
        self._review_candidates(math.inf)
        for stream in list(self._streams.values()):
            self.end(stream)
        return self.deliver(math.inf)

    def _detach(self, stream: RtpStream) -> None:
        flow, ssrc = stream.key
        del self._streams[stream.key], self._by_flow[flow][ssrc]
        if not self._by_flow[flow]:
            del self._by_flow[flow]
        stream.jitter.flush()

    def _by_sender(self, flow: Flow, ssrc: int) -> Identity:
        sender = f"{address(*flow[:2])}/" if flow else ""
        return Identity(f"{sender}{ssrc:08x}", self._call_id, self.formats)

    def _is_over(self, stream: RtpStream, now: float) -> bool:
        if stream.bye_at > stream.heard_at - 2 * _BYE_SECONDS:
            return now - stream.bye_at > _BYE_SECONDS
        return now - max(stream.heard_at, stream.reported_at) > self._idle_seconds

    def _feed_unusual(self, datagram: bytes, arrival: float, flow: Flow) -> None:
        if wire.is_control(datagram):
            self.counts.control += 1
            if wire.is_rtcp(datagram):  # it comes from its stream's host, on any port
                self._reports[flow[:1], wire.rtcp_sender(datagram)] = arrival
                for ssrc in wire.rtcp_leavers(datagram):
                    self._byes[flow[:1], ssrc] = arrival
            return
        try:
            heard = _Heard(wire.parse(datagram), arrival, self.counts.datagrams)
        except wire.MalformedPacket:
            self.counts.malformed += 1
            return
        key = (flow, heard.packet.ssrc)
        if key in self._streams:
            self._push(self._streams[key], heard)
            return
        candidate = self._candidates.pop(key, None) or _Candidate()
        self._candidates[key] = candidate
        if key not in self._plausible and any(_are_neighbours(heard, h) for h in candidate.heard):
            self._plausible[key] = candidate
        candidate.heard.append(heard)
        self._candidate_bytes += len(heard.packet.payload)
        if len(candidate.heard) == _PROBATION_PACKETS or self._is_ripe(key, arrival):
            self._settle(key)
        while (
            len(self._candidates) > _MAX_CANDIDATES or self._candidate_bytes > _MAX_CANDIDATE_BYTES
        ):
            self._settle(next(iter(self._candidates)))

    def _apply_rtcp(self) -> None:
        """Reports keep a stream alive through a hold. One pass serves all that have come."""
        if self._reports:
            for (flow, ssrc), stream in self._streams.items():
                stream.reported_at = self._reports.get((flow[:1], ssrc), stream.reported_at)
        if self._byes:
            for known in (self._streams, self._candidates):
                for (flow, ssrc), leaver in known.items():
                    leaver.bye_at = self._byes.get((flow[:1], ssrc), leaver.bye_at)
        self._reports, self._byes = {}, {}

    def _is_ripe(self, key: Key, now: float) -> bool:
        candidate = self._plausible.get(key)
        return candidate is not None and now - candidate.heard[0].arrival > _PROBATION_SECONDS

    def _review_candidates(self, now: float) -> None:
        for key in [key for key in self._plausible if self._is_ripe(key, now)]:
            self._settle(key)
        while self._candidates:
            key, oldest = next(iter(self._candidates.items()))
            if now - oldest.heard[-1].arrival <= _FORGET_SECONDS:
                break
            self._settle(key)

    def _settle(self, key: Key) -> None:
        candidate = self._candidates.pop(key)
        self._candidate_bytes -= sum(len(heard.packet.payload) for heard in candidate.heard)
        if self._plausible.pop(key, None):
            self._adopt(key, candidate)
        else:
            self.counts.stray += len(candidate.heard)

    def _adopt(self, key: Key, candidate: _Candidate) -> None:
        heard = candidate.heard
        identity = self._identify(*key)
        if identity is None:
            self.counts.stray += len(heard)
            return
        stream = self._predecessor(key[0], identity, heard[(len(heard) - 1) // 2].ordinal)
        if stream:
            self._detach(stream)
        elif self._make_room(heard[-1].arrival):
            inlet = self._open_stream(identity.stream, identity.call_id)
            stream = RtpStream(inlet, identity.formats, self.counts)
            stream.jitter.dropping_until = self._overflowed_at + _OVERFLOW_SECONDS
            self.opened += 1
        else:
            self.counts.refused += len(heard)
            return
        self._streams[key] = self._by_flow.setdefault(key[0], {})[key[1]] = stream
        stream.key, stream.bye_at = key, candidate.bye_at
        # Start the jitter buffer on the earliest packet, which need not have come first.
        steps = [wire.sequence_step(h.packet.sequence, heard[0].packet.sequence) for h in heard]
        earliest = steps.index(min(step for step in steps if step > -_NEIGHBOURS.stop))
        for one in [heard.pop(earliest), *heard]:
            self._push(stream, one)

    def _predecessor(self, flow: Flow, identity: Identity, ordinal: int) -> RtpStream | None:
        """The stream of this flow and call that stopped when the new SSRC started, if any."""
        stopped = [
            stream
            for stream in self._by_flow.get(flow, {}).values()
            if stream.last_datagram < ordinal and identity.call_id in (None, stream.inlet.call_id)
        ]
        return max(stopped, key=lambda stream: stream.last_datagram, default=None)

    def _make_room(self, now: float) -> bool:
        if len(self._streams) < self._max_streams:
            return True
        if now < self._full_until:  # so that a flood of new SSRCs is refused without a search
            return False
        quietest = min(self._streams.values(), key=lambda stream: stream.heard_at)
        self._full_until = quietest.heard_at + EVICTABLE_SECONDS
        if now < self._full_until:
            return False
        self.end(quietest)
        return True

    @staticmethod
    def _push(stream: RtpStream, heard: _Heard) -> None:
        packet = heard.packet
        stream.heard_at = max(stream.heard_at, heard.arrival)
        stream.last_datagram = max(stream.last_datagram, heard.ordinal)
        stream.push(
            packet.payload_type, packet.sequence, packet.timestamp, packet.payload, heard.arrival
        )
