"""Finds a capture's RTP streams, with or without SIP, and reads them as if they were live."""

import ipaddress
import logging
import math
import os
from collections import ChainMap, Counter
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import TYPE_CHECKING, cast

from laidline_stream.base.addresses import address
from laidline_stream.base.errors import LaidlineError
from laidline_stream.base.events import Event
from laidline_stream.captures.layers import LINK_LAYERS, Dissector, PacketFlow, Segment
from laidline_stream.captures.records import Record, read_records
from laidline_stream.captures.sip import Signal, SipCalls
from laidline_stream.rtp import Identity, RtpDemux, RtpOptions
from laidline_stream.rtp.candidates import Flow
from laidline_stream.rtp.driver import score_ready
from laidline_stream.rtp.packet import HEADER

if TYPE_CHECKING:
    from laidline_stream.streams import StreamSet

MAX_STREAMS = 10_000
IDLE_SECONDS = 300.0  # of capture time, after which a stream with no BYE is over

_CLOCK_SET_SECONDS = 86_400  # a larger step is the recorder's clock being set, or damage
_ROUND_SECONDS = 2.0
_ROUND_RECORDS = 8192
_REPORT_BYTES = 1 << 18
_RECORD_BYTES = 1024  # what even an empty record counts for
# Name services answer in bytes that can pass for RTP.
_FIRST_MEDIA_PORT = 1024
_NAME_SERVICE_PORTS = (5353, 5355)
_CUT = "the capture kept only the start of each packet: record with a snap length of 0"

log = logging.getLogger(__name__)


def read_capture(
    path: str | os.PathLike[str],
    streams: StreamSet,
    *,
    name: str | None = None,
    rtp: RtpOptions | None = None,
    progress: Callable[[float], object] | None = None,
) -> Iterator[Event]:
    """Every stream's events. Damage is raised after the summaries of what came before it.

    `progress` is called often, with the share done. To stop the reading, raise from it.
    """
    name = name or os.fspath(path)
    with Path(path).open("rb") as file:
        size = os.fstat(file.fileno()).st_size or 1
        report = (lambda: progress(file.tell() / size)) if progress else lambda: None
        calls = _Calls(name, streams, rtp or RtpOptions(), report)
        try:
            yield from calls.read(read_records(file, name))
        finally:
            calls.abandon()
    yield from calls.explain()


class _Calls:
    def __init__(
        self, name: str, streams: StreamSet, options: RtpOptions, report: Callable[[], object]
    ) -> None:
        self._report = report
        self._name = name
        self._streams = streams
        self._options = options
        self._dissector = Dissector()
        self._sip = SipCalls()
        self._demux = RtpDemux(
            streams.open,
            identify=self._identify,
            max_streams=MAX_STREAMS,
            idle_seconds=IDLE_SECONDS,
        )
        self._links: Counter[int] = Counter()
        self._now = self._scored_at = 0.0
        self._stamp = math.inf  # of the last record
        self._unscored = 0

    def read(self, records: Iterator[Record | None]) -> Iterator[Event]:
        unreported = 0
        while True:
            try:
                record = next(records)
            except StopIteration:
                break
            except LaidlineError:
                yield from self._score(None)
                raise
            if record and self._feed(record):
                yield from self._score(self._now)
            unreported += _RECORD_BYTES + len(record[2]) if record else _REPORT_BYTES
            if unreported >= _REPORT_BYTES:
                unreported = 0
                self._report()
        yield from self._score(None)

    def abandon(self) -> None:
        """Reading that was stopped leaves no stream open, and gives no verdict."""
        if streams := self._demux.streams:
            for stream in streams:
                stream.inlet.fail("reading was stopped")
            self._streams.score()

    def _feed(self, record: Record) -> bool:
        """True when it is time to score."""
        stamp, link_type, frame = record
        if abs(step := stamp - self._stamp) < _CLOCK_SET_SECONDS:
            self._now += step
        else:
            self._demux.clock_was_set()
        self._stamp = stamp
        self._links[link_type] += 1
        if segment := self._dissector.segment(link_type, frame):
            if segment.is_udp and b"\x80" <= segment.payload < b"\xc0":  # version 2
                self._feed_media(segment)
            else:
                for signal in self._sip.feed(segment):
                    self._apply(signal)
        self._unscored += 1
        return self._unscored == _ROUND_RECORDS or abs(self._now - self._scored_at) > _ROUND_SECONDS

    def _score(self, now: float | None) -> Iterator[Event]:
        self._scored_at, self._unscored = self._now, 0
        return score_ready(self._demux, self._streams, now, self._report)

    def explain(self) -> Iterator[Event]:
        """Nothing unread may pass in silence."""
        if self._demux.counts.refused:
            raise LaidlineError(
                f"{self._name}: some streams were not read: the limit is {MAX_STREAMS} at once"
            )
        if unread := sorted(self._links.keys() - LINK_LAYERS.keys()):
            problem = f"link type {unread[0]} is not Ethernet, SLL, SLL2, loopback or raw IP"
            if not self._demux.opened:
                raise LaidlineError(f"{self._name}: {problem}")
            log.warning("%s: skipped %d packets: %s", self._name, self._links[unread[0]], problem)
        if not self._demux.opened:
            inlet = self._streams.open(self._name, None)
            inlet.undecodable(f"no RTP audio stream among its {self._links.total()} packets")
            inlet.close()
            yield from self._streams.score()

    def _feed_media(self, segment: Segment) -> None:
        flow, payload, _, cut = segment
        if cut:
            payload = bytes([0x80]) + payload[1 : HEADER.size]  # no padding or extension is left
        self._demux.feed(payload, self._now, flow)
        if cut and (stream := self._demux.find(flow, int.from_bytes(payload[8:]))):
            stream.undecodable(_CUT)

    def _apply(self, signal: Signal) -> None:
        for call in signal.displaced:
            self._demux.end_call(call.id)
        for stream in self._demux.streams:
            if stream.inlet.call_id is None and self._now - stream.heard_at < _ROUND_SECONDS:
                found = self._sip.find(cast(PacketFlow, stream.key[0]))  # it outran its SDP
                stream.inlet.call_id = found[0].id if found else None
            if signal.call.ended and stream.inlet.call_id == signal.call.id:
                stream.bye_at = self._now

    def _identify(self, flow: Flow, ssrc: int) -> Identity | None:
        flow = cast(PacketFlow, flow)
        ends = (address(ipaddress.ip_address(h), port) for h, port in (flow[:2], flow[2:]))
        name = f"{self._name}#{'>'.join(ends)}/{ssrc:08x}"
        given = self._options.formats(flow[3])
        if found := self._sip.find(flow):
            call, leg = found
            formats = ChainMap(self._options.overrides, leg.formats, call.formats, given)
            return Identity(name, call.id, formats) if leg.is_audio else None
        if any(port < _FIRST_MEDIA_PORT or port in _NAME_SERVICE_PORTS for port in flow[1::2]):
            return None
        return Identity(name, None, given)
