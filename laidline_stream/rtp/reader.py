"""Reads one call's RTP, for gateway plugins that own the socket."""

import math
import time
from collections.abc import Iterable, Mapping
from typing import Unpack

from laidline_stream.base.events import Event
from laidline_stream.payload.keys import Key
from laidline_stream.reading.warmup import warm_reading
from laidline_stream.rtp.candidates import Flow, Identity, sender_name
from laidline_stream.rtp.counts import RtpCounts
from laidline_stream.rtp.demux import RtpDemux
from laidline_stream.rtp.driver import score_ready
from laidline_stream.rtp.options import RtpOptions, audio_sections
from laidline_stream.rtp.terms import Terms
from laidline_stream.streams import ReadingOptions, StreamSet

_MAX_STREAMS = 64
_MOST_SECTIONS = 32
# Decoding and scoring cost less in runs. The count serves callers whose clock stands still.
_ROUND_SECONDS = 0.09
_ROUND_PACKETS = 8


class RtpReader:
    """Datagrams in, events out. `reading` takes `carrier=`, `weights=` and `device=`.

    Each concurrent SSRC is its own stream. None ends, however long a hold, until RTCP says BYE or
    the reader is closed.
    """

    def __init__(
        self,
        keys: Iterable[Key] = (),
        *,
        sdp: str | None = None,
        payload_types: Mapping[int, str] | None = None,
        call_id: str | None = None,
        **reading: Unpack[ReadingOptions],
    ) -> None:
        self._options = options = RtpOptions(sdp, payload_types)
        self._sections = options.sections  # the newest first
        reading.setdefault("waits_for_issuers", False)  # a gateway's thread serves other calls too
        self._streams = StreamSet(keys, **reading)
        warm_reading(self._streams.carriers)  # once a process, and not in the packet path
        self._demux = RtpDemux(
            self._streams.open, identify=self._identify, max_streams=_MAX_STREAMS
        )
        self._call_id = call_id
        self._round_at = -math.inf
        self._waiting = 0
        self._closed = False

    @property
    def counts(self) -> RtpCounts:
        return self._demux.counts

    def update_sdp(self, sdp: str) -> None:
        """Learn the payload types and keys of an answer or a re-INVITE, from either side."""
        new = audio_sections(sdp)
        self._sections = [*new, *(m for m in self._sections if m not in new)][:_MOST_SECTIONS]
        self._demux.renegotiate()

    def _identify(self, source: Flow, ssrc: int) -> Identity:
        """A sender uses the other side's numbers, so its own SDP counts least (RFC 3264, 5.1)."""
        sections = sorted(
            self._sections, key=lambda m: ((m.host, m.port) == source[:2], (m.host,) == source[:1])
        )
        terms = Terms.of(sections, self._options.overrides)
        return Identity(sender_name(source, ssrc), self._call_id, terms)

    def feed_packet(
        self,
        datagram: bytes | bytearray | memoryview,
        arrival: float | None = None,
        source: Flow = (),
    ) -> list[Event]:
        """Take one UDP payload; return the events it completes. A bad one is counted and dropped.

        `arrival` is in seconds on any steady clock, and defaults to now. `source`, the sender's
        address, keeps the two directions of a call apart even while one is silent.
        """
        if self._closed:
            raise ValueError("feed_packet() on a closed RtpReader; make one for each call")
        now = time.monotonic() if arrival is None else arrival
        self._demux.feed(bytes(datagram), now, source)
        self._waiting += 1
        if self._waiting < _ROUND_PACKETS and 0 <= now - self._round_at < _ROUND_SECONDS:
            return []
        return self.poll(now)

    def poll(self, now: float | None = None) -> list[Event]:
        """Read what is still waiting. Call it from a timer to hear promptly when packets stop."""
        self._round_at = time.monotonic() if now is None else now
        self._waiting = 0
        return list(score_ready(self._demux, self._streams, self._round_at))

    def close(self) -> list[Event]:
        """The remaining events, with a summary for every stream, or one for a call with none."""
        if self._closed:
            return []
        self._closed = True
        events = list(score_ready(self._demux, self._streams, None))
        if not self._demux.opened:
            inlet = self._streams.open("rtp", self._call_id)
            if self.counts.faults():
                inlet.undecodable(f"the datagrams made no RTP stream: {self.counts.faults()}")
        return events + self._streams.close()
