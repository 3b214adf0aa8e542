"""Sorts datagrams into streams, and decides when a stream begins, changes hands and ends."""

import math
from collections.abc import Callable
from typing import NamedTuple

from laidline_stream.reading.inlet import OpenStream
from laidline_stream.rtp import packet as wire
from laidline_stream.rtp.candidates import (
    Candidate,
    Candidates,
    Flow,
    Heard,
    Identity,
    Key,
    sender_name,
)
from laidline_stream.rtp.counts import RtpCounts
from laidline_stream.rtp.options import RtpOptions
from laidline_stream.rtp.stream import RtpStream

MAX_STREAMS = 2000
IDLE_SECONDS = 30.0  # for live sources
MAX_BACKLOG_BYTES = 128 << 20
AT_ONCE_SECONDS = 0.5  # after a longer silence, the next packet may be another caller's

_FORGET_SECONDS = 10.0
_BYE_SECONDS = 0.5  # RTCP takes its own path, and may overtake the last packets
_OVERFLOW_SECONDS = 1.0
_RETRY_SECONDS = 1.0
_FREEING_SECONDS = 0.2  # a displaced stream keeps the server's place until its summary
_SHORT_SHARE = 0.01  # of the places, which short streams may borrow for a round

_unpack = wire.HEADER.unpack_from


class Rtcp(NamedTuple):
    """When each sender was heard, by its host and SSRC."""

    reports: dict[Key, float]
    byes: dict[Key, float]

    def add(self, other: Rtcp) -> None:
        self.reports.update(other.reports)
        self.byes.update(other.byes)


def _said_bye(sender: RtpStream | Candidate) -> bool:
    return sender.bye_at > sender.heard_at - 2 * _BYE_SECONDS


class RtpDemux:
    """`feed` is cheap and only sorts; `deliver` decodes, and should be called before scoring.

    Streams are named `HOST:PORT/SSRC` after their sender, unless `identify(flow, ssrc)` names them
    (or returns None, to ignore one). Times are seconds on any one clock.

    With `one_party`, a new SSRC carries on the stream that has stopped, even after an RTCP BYE.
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
        one_party: bool = False,
    ) -> None:
        self.counts = RtpCounts()
        self.terms = (options or RtpOptions()).terms()  # of streams that `identify` does not name
        self.opened = 0  # streams so far
        self.is_refusing = False  # some stream has found no place
        self._open_stream = open_stream
        self._call_id = call_id
        self._identify = identify or self._by_sender
        self._max_streams = max_streams
        self._idle_seconds = idle_seconds
        self._one_party = one_party
        self._streams: dict[Key, RtpStream] = {}
        self._by_flow: dict[Flow, dict[int, RtpStream]] = {}  # the same streams
        self._candidates = Candidates(self.counts, max_streams)
        self._yielding: list[RtpStream] = []  # those that may be displaced, the weakest last
        self._ended: list[RtpStream] = []  # with a backlog still to deliver
        self.rtcp = Rtcp({}, {})  # since the last `deliver`
        self._overflowed_at = self._yielding_at = -math.inf
        self._clock_set = 0  # the last datagram before that happened

    @property
    def streams(self) -> list[RtpStream]:
        return [*self._ended, *self._streams.values()]

    def find(self, flow: Flow, ssrc: int) -> RtpStream | None:
        return self._streams.get((flow, ssrc))

    def going_on(self, flow: Flow, ssrc: int, arrival: float) -> RtpStream | None:
        """The stream that a packet which arrives then surely belongs to."""
        stream = self._streams.get((flow, ssrc))
        return stream if stream and self._is_at_once(stream, arrival) else None

    def can_wait(self, now: float) -> bool:
        """Whether the packets that are due by `now` need not even be read yet."""
        if not self._streams or self._ended or self._candidates.waiting or self._candidates.short:
            return False
        return all(stream.can_wait(now) for stream in self._streams.values())

    def feed(self, datagram: bytes, arrival: float, flow: Flow = ()) -> None:
        counts = self.counts
        counts.datagrams += 1
        if len(datagram) >= 12:
            flags, second, sequence, timestamp, ssrc = _unpack(datagram)
            stream = self._streams.get((flow, ssrc))
            if (
                stream
                and flags == 0x80  # wire.PLAIN
                and stream.srtp is None
                and not 192 <= second < 224  # not RTCP
                and self._is_at_once(stream, arrival)
            ):
                stream.heard_at, stream.last_datagram = arrival, counts.datagrams
                stream.push(second & 127, sequence, timestamp, datagram[12:], arrival)
                return
        self._feed_unusual(datagram, arrival, flow)

    def deliver(self, now: float) -> bool:
        """Hand audio to the inlets and end finished streams. True if a backlog remains."""
        self._apply_rtcp()
        self._review_candidates(now)
        due = [stream for stream in self._streams.values() if not stream.can_wait(now)]
        for stream in due:
            stream.release(now)
            if stream.inlet.closed:  # by a fault, or from outside
                self.end(stream)
                if stream.failed:
                    self._candidates.mute(stream.key, stream.heard_at)
                else:
                    retry_at = stream.heard_at + _RETRY_SECONDS
                    self._candidates.offer_again(
                        stream.key, stream.heard_at, retry_at, stream.inlet
                    )
            elif now - stream.heard_at > _BYE_SECONDS and self._is_over(stream, now):
                self.end(stream)
        self._open_short()
        behind = []
        for stream in dict.fromkeys(self._ended + due):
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
        return bool(behind or self._candidates.short)

    def renegotiate(self) -> None:
        """Signalling has changed the terms: apply them to the streams under way."""
        for key, stream in self._streams.items():
            if identity := self._identify(*key):
                stream.renegotiate(identity.terms)

    def clock_was_set(self) -> None:
        """Arrival times will not show how long it has been since the last datagram."""
        self._clock_set = self.counts.datagrams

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
        for candidate in list(self._candidates.waiting.values()):
            if candidate.identity and candidate.identity.call_id == call_id:
                self._candidates.give_up(candidate)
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
        stream.flush()

    def _by_sender(self, flow: Flow, ssrc: int) -> Identity:
        return Identity(sender_name(flow, ssrc), self._call_id, self.terms)

    def _is_at_once(self, stream: RtpStream, arrival: float) -> bool:
        soon = abs(arrival - stream.heard_at) < AT_ONCE_SECONDS
        return soon and stream.last_datagram > self._clock_set

    def _is_over(self, stream: RtpStream, now: float) -> bool:
        if _said_bye(stream):
            return now - stream.bye_at > _BYE_SECONDS
        return now - max(stream.heard_at, stream.reported_at) > self._idle_seconds

    def _feed_unusual(self, datagram: bytes, arrival: float, flow: Flow) -> None:
        if wire.is_control(datagram):
            self.counts.control += 1
            if wire.is_rtcp(datagram):  # it comes from its stream's host, on any port
                self.rtcp.reports[flow[:1], wire.rtcp_sender(datagram)] = arrival
                for ssrc in () if self._one_party else wire.rtcp_leavers(datagram):
                    self.rtcp.byes[flow[:1], ssrc] = arrival
            return
        try:
            heard = Heard(self._parse(datagram, flow), arrival, self.counts.datagrams, datagram)
        except wire.MalformedPacket:
            self.counts.malformed += 1
            return
        packet = heard.packet
        key = (flow, packet.ssrc)
        if (stream := self._streams.get(key)) and (
            self._is_at_once(stream, arrival)
            or stream.jitter.resumes(packet.sequence, packet.timestamp, arrival)
        ):
            self._push(stream, heard)
            return
        candidate = self._candidates.hear(key, heard)
        if candidate.plausible and not candidate.named:
            candidate.identity, candidate.named = self._identify(*key), True
        if candidate.is_sustained(arrival):
            self._adopt(candidate)

    def _parse(self, datagram: bytes, flow: Flow) -> wire.RtpPacket:
        try:
            return wire.parse(datagram)
        except wire.MalformedPacket:
            packet = wire.parse(wire.without_padding_flag(datagram))
            identity = self._identify(flow, packet.ssrc)
            if identity and identity.terms.keys:
                return packet
            raise

    def _apply_rtcp(self) -> None:
        """Reports keep a stream alive through a hold. One pass serves all that have come."""
        if self.rtcp.reports:
            for (flow, ssrc), stream in self._streams.items():
                stream.reported_at = self.rtcp.reports.get((flow[:1], ssrc), stream.reported_at)
        if self.rtcp.byes:
            for known in (self._streams, self._candidates.waiting):
                for (flow, ssrc), leaver in known.items():
                    leaver.bye_at = self.rtcp.byes.get((flow[:1], ssrc), leaver.bye_at)
        self.rtcp = Rtcp({}, {})

    def _review_candidates(self, now: float) -> None:
        patience = min(self._idle_seconds, _FORGET_SECONDS)
        for candidate in list(self._candidates.waiting.values()):
            if candidate.is_sustained(now):
                self._adopt(candidate)
            elif now - candidate.heard_at > (_BYE_SECONDS if _said_bye(candidate) else patience):
                self._candidates.give_up(candidate)

    def _adopt(self, candidate: Candidate) -> None:
        key = candidate.key
        if candidate.former and candidate.former.findings.failure:
            self._candidates.give_up(candidate)
            self._candidates.mute(key, candidate.heard_at)
            return
        identity = candidate.identity = self._identify(*key)  # its SDP may have come by now
        if identity is None:
            self._candidates.give_up(candidate)
            return
        if stream := self._predecessor(candidate, identity):
            self._detach(stream)
            stream.renegotiate(identity.terms, new_sender=True)
        if earlier := self._streams.get(key):  # another caller, with the same SSRC
            self.end(earlier)
        if stream := stream or self._find_place(candidate, identity):
            self._candidates.remove(candidate)
            self._streams[key] = self._by_flow.setdefault(key[0], {})[key[1]] = stream
            self._start(stream, candidate)

    def _predecessor(self, candidate: Candidate, identity: Identity) -> RtpStream | None:
        """The stream of this flow that stopped as the candidate began, or earlier in its call."""
        ordinal = candidate.heard[(len(candidate.heard) - 1) // 2].ordinal
        stopped = [
            stream
            for stream in self._by_flow.get(candidate.key[0], {}).values()
            if stream.last_datagram < ordinal
            and not (stream.inlet.closed or _said_bye(stream))
            and (
                self._one_party or identity.call_id == stream.inlet.call_id
                if self._one_party or identity.call_id
                else self._is_at_once(stream, candidate.first_at)
            )
        ]
        return max(stopped, key=lambda stream: stream.last_datagram, default=None)

    def _find_place(self, candidate: Candidate, identity: Identity) -> RtpStream | None:
        now, wait = candidate.heard_at, _RETRY_SECONDS
        if len(self._streams) < self._max_streams or self._displace(now, established=True):
            if stream := self._open(candidate, identity):
                return stream
            if self._displace(now, established=False):
                wait = _FREEING_SECONDS
        candidate.retry_at, self.is_refusing = now + wait, True
        return None

    def _displace(self, now: float, *, established: bool) -> bool:
        """End the stream with the least claim to its place, if any has lost that claim."""
        if abs(now - self._yielding_at) > _FREEING_SECONDS:  # a flood must not order a search each
            lapsed = [stream for stream in self._streams.values() if stream.claim_until < now]
            self._yielding = sorted(lapsed, key=lambda s: (not s.is_established, -s.claim_until))
            self._yielding_at = now
        while self._yielding and (established or not self._yielding[-1].is_established):
            stream = self._yielding.pop()
            if self._streams.get(stream.key) is stream and stream.claim_until < now:
                self.end(stream)
                return True
        return False

    def _open_short(self) -> None:
        """Each is opened and ended in one round, a few at a time."""
        for _ in range(
            min(len(self._candidates.short), math.ceil(_SHORT_SHARE * self._max_streams))
        ):
            candidate = self._candidates.take_short()
            assert candidate.identity
            if stream := self._open(candidate, candidate.identity):
                self._start(stream, candidate)
                stream.flush()
                self._ended.append(stream)
            else:
                self.counts.refused += len(candidate.heard)

    def _open(self, candidate: Candidate, identity: Identity) -> RtpStream | None:
        inlet = self._open_stream(identity.stream, identity.call_id)
        if inlet.closed:  # how a server says that it has no room
            return None
        if identity.party:
            inlet.party = identity.party
        stream = RtpStream(inlet, identity.terms, self.counts, candidate.heard[0].arrival)
        stream.jitter.dropping_until = self._overflowed_at + _OVERFLOW_SECONDS
        if candidate.retry_at is not None and (missed := stream.started_at - candidate.first_at):
            inlet.gap(missed, "dropped")
        self.opened += 1
        return stream

    def _start(self, stream: RtpStream, candidate: Candidate) -> None:
        stream.key, stream.bye_at = candidate.key, candidate.bye_at
        for heard in candidate.earliest_first():
            self._push(stream, heard)

    @staticmethod
    def _push(stream: RtpStream, heard: Heard) -> None:
        stream.heard_at = max(stream.heard_at, heard.arrival)
        stream.last_datagram = max(stream.last_datagram, heard.ordinal)
        stream.push_whole(heard.packet, heard.datagram, heard.arrival)
