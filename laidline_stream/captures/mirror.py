"""Finds the RTP streams in mirrored traffic, with or without SIP, from a file or live."""

import ipaddress
import logging
import math
from collections import Counter
from typing import cast

from laidline_stream.base.addresses import address
from laidline_stream.base.errors import LaidlineError
from laidline_stream.captures import hep
from laidline_stream.captures.framings import Message
from laidline_stream.captures.layers import LINK_LAYERS, Dissector
from laidline_stream.captures.records import Record
from laidline_stream.captures.segment import PacketFlow, Segment, remember
from laidline_stream.captures.sip import Dialog, Signal, SipCalls
from laidline_stream.captures.tcp import TcpStreams
from laidline_stream.captures.turn import TurnRelays
from laidline_stream.reading.inlet import OpenStream
from laidline_stream.rtp import Identity, RtpDemux, RtpOptions
from laidline_stream.rtp.candidates import Flow
from laidline_stream.rtp.packet import HEADER
from laidline_stream.rtp.stream import RtpStream
from laidline_stream.sip import (
    MAX_MESSAGE_BYTES,
    SipError,
    SipMessage,
    parse_message,
    starts_message,
)

_CLOCK_SET_SECONDS = 86_400  # a larger step is the recorder's clock being set, or damage
_ROUND_SECONDS = 2.0
_ROUND_RECORDS = 8192
_QUIET_SECONDS = 2.0
_MOST_FRAMED = 20_000
_TELLING_PACKETS = 10  # fewer unread ones could not have been a stream
# Name services answer in bytes that can pass for RTP.
_FIRST_MEDIA_PORT = 1024
_NAME_SERVICE_PORTS = (5353, 5355)
_CUT = "the capture kept only the start of each packet: record with a snap length of 0"

log = logging.getLogger(__name__)


class Mirror:
    """Feed it packets, and call `demux.deliver(now)` between rounds of scoring."""

    def __init__(
        self,
        name: str,
        open_stream: OpenStream,
        options: RtpOptions,
        *,
        max_streams: int,
        idle_seconds: float,
    ) -> None:
        self.now = 0.0
        self.packets = 0
        self.unread: Counter[str] = Counter()  # packets that might have held audio, by kind
        self.demux = RtpDemux(
            open_stream, identify=self._identify, max_streams=max_streams, idle_seconds=idle_seconds
        )
        self._name = name
        self._open_stream = open_stream
        self._options = options
        self._max_streams = max_streams
        self._dissector = Dissector(self.unread)
        self._tcp = TcpStreams(self.unread)
        self._turn = TurnRelays()
        self._sip = SipCalls()
        self._framed: dict[PacketFlow, None] = {}  # whose RTP is no accident, on whatever port
        self._strange_links: set[int] = set()
        self._told: set[str] = set()
        self._round_at = 0.0
        self._round_packets = 0
        self._stamp = math.inf  # of the last record

    def feed_record(self, record: Record) -> bool:
        """True when it is time for a round."""
        stamp, link_type, frame = record
        if abs(step := stamp - self._stamp) < _CLOCK_SET_SECONDS:
            self.now += step
        else:
            self.demux.clock_was_set()
        self._stamp = stamp
        self.packets += 1
        if self.now > self._tcp.next_expiry:
            self.expire(self.now)
        if segment := self._dissector.segment(link_type, frame):
            self.feed(segment)
        elif link_type not in LINK_LAYERS and len(self._strange_links) < _TELLING_PACKETS:
            self._strange_links.add(link_type)
        return (
            self.packets - self._round_packets >= _ROUND_RECORDS
            or abs(self.now - self._round_at) > _ROUND_SECONDS
        )

    def feed(self, segment: Segment) -> None:
        flow, payload, is_udp, cut, _, _ = segment
        if not is_udp:
            for _, message in self._tcp.feed(segment, self.now):
                self._feed_framed(flow, message)
        elif b"\x80" <= payload < b"\xc0" and not cut:  # RTP's version 2
            self.demux.feed(payload, self.now, flow)
        else:
            self._feed_datagram(flow, payload, cut)

    def feed_hep(self, message: bytes) -> None:
        try:
            flow, payload, *_ = hep.unwrap(message)
        except ValueError:
            self.unread["messages that are not valid HEP 3"] += 1
        else:
            if not payload.startswith(hep.MAGIC):
                self._feed_datagram(flow, payload, False)

    def expire(self, now: float) -> None:
        """Call before each round, and with `math.inf` at the end."""
        for flow, message in self._tcp.expire(now):
            self._feed_framed(flow, message)

    def start_round(self, now: float) -> None:
        self._round_at, self._round_packets = self.now, self.packets
        self.expire(now)
        self._sip.review(self.now, (stream.inlet.call_id for stream in self.demux.streams))

    def cut_off(self) -> None:
        """The capture is damaged here, so the streams under way were not read to their end."""
        for stream in self.demux.streams:
            if self.now - stream.heard_at < _QUIET_SECONDS and stream.bye_at == -math.inf:
                stream.undecodable("the capture is damaged, and the rest of it was not read")

    def warn(self) -> None:
        """For a mirror that may never end: name each kind of unread packet once."""
        for kind, packets in self.unread.items():
            if packets >= _TELLING_PACKETS and kind not in self._told:
                self._told.add(kind)
                log.warning("%s: cannot read %s", self._name, kind)
        if self.demux.counts.refused and "refused" not in self._told:
            self._told.add("refused")
            log.warning("refusing new RTP streams: the limit is %d at once", self._max_streams)

    def explain(self) -> None:
        """Nothing unread may pass in silence: it gets a summary of its own, or an error."""
        if self._strange_links and not self.demux.opened:
            raise LaidlineError(
                f"{self._name}: link type {min(self._strange_links)} is not Ethernet, SLL, SLL2, "
                "loopback or raw IP"
            )
        unread = self.unread + Counter(
            {"packets past the limit on streams": self.demux.counts.refused}
        )
        named = ", ".join(f"{packets} {kind}" for kind, packets in unread.most_common())
        causes = [f"could not read {named}"] if named else []
        if not self.demux.opened:
            causes.insert(0, f"no RTP audio stream among its {self.packets} packets")
        if not self.demux.opened or unread.total() >= _TELLING_PACKETS:
            inlet = self._open_stream(self._name, None)
            if not inlet.closed:
                inlet.undecodable("; ".join(causes))
                inlet.close()
        elif causes:
            log.warning("%s: %s", self._name, causes[0])

    def _feed_framed(self, flow: PacketFlow, message: Message) -> None:
        if isinstance(message, bytes):
            remember(self._framed, flow, None, _MOST_FRAMED)
            self._feed_datagram(flow, message, False)
        else:
            self._feed_sip(message)

    def _feed_datagram(self, flow: PacketFlow, payload: bytes, cut: bool) -> None:
        if relayed := self._turn.unwrap(flow, payload, cut):
            payload = relayed
        if b"\x80" <= payload < b"\xc0":
            if cut:
                payload = (
                    bytes([0x80]) + payload[1 : HEADER.size]
                )  # no padding or extension is left
            self.demux.feed(payload, self.now, flow)
            if cut and (stream := self.demux.find(flow, int.from_bytes(payload[8:]))):
                stream.undecodable(_CUT)
        elif payload.startswith(hep.MAGIC):
            self.feed_hep(payload)
        elif starts_message(payload):
            self._feed_sip(parse_message(payload[:MAX_MESSAGE_BYTES], lenient=True))

    def _feed_sip(self, message: SipMessage | SipError) -> None:
        if isinstance(message, SipError):
            self.unread["SIP messages that are malformed or too long"] += 1
        elif signal := self._sip.feed(message):
            for call in signal.displaced:
                self.demux.end_call(call.id)
            for stream in self.demux.streams:
                if self.demux.find(*stream.key) is stream:
                    self._review(stream, signal)

    def _review(self, stream: RtpStream, signal: Signal) -> None:
        """Bring a stream under way into line with what has just been signalled."""
        flow, call, inlet = cast(PacketFlow, stream.key[0]), signal.call, stream.inlet
        far = self._turn.end_to_end.get(flow, flow)
        matched = len(call.endpoints & {flow[:2], flow[2:], far[:2], far[2:]})
        quiet = self.now - stream.heard_at > _QUIET_SECONDS
        if matched and inlet.call_id != call.id:
            earlier = self._find(flow)
            if quiet and earlier and earlier.number < call.number:
                earlier.successor = call
            if self._find(flow) is not call:
                return
            if inlet.call_id is None and not quiet:  # it outran its SDP
                inlet.call_id, inlet.party = call.id, call.speaker_of(far)
            elif quiet or matched > 1:  # the earlier call's BYE was missed
                self.demux.end(stream)
                return
        if inlet.call_id == call.id:
            if call.ended:
                stream.bye_at = self.now
            elif sections := call.audio_for(far):
                stream.renegotiate(self._options.terms(flow[3], sections))

    def _find(self, flow: PacketFlow) -> Dialog | None:
        far = self._turn.end_to_end.get(flow)
        return (far and self._sip.find(far)) or self._sip.find(flow)

    def _identify(self, flow: Flow, ssrc: int) -> Identity | None:
        flow = cast(PacketFlow, flow)
        ends = (address(ipaddress.ip_address(h), port) for h, port in (flow[:2], flow[2:]))
        name = f"{self._name}#{'>'.join(ends)}/{ssrc:08x}"
        if call := self._find(flow):
            far = self._turn.end_to_end.get(flow, flow)
            if not (sections := call.audio_for(far)):
                return None
            terms = self._options.terms(flow[3], sections)
            return Identity(name, call.id, terms, call.speaker_of(far))
        wrapped = flow in self._framed or flow in self._turn.end_to_end
        if not wrapped and any(
            p < _FIRST_MEDIA_PORT or p in _NAME_SERVICE_PORTS for p in flow[1::2]
        ):
            return None
        return Identity(name, None, self._options.terms(flow[3]))
