"""Whether packets are surely plain audio. Changing one byte of SRTP would silence the call."""

from laidline_codecs.rtp_payloads import PayloadCodec
from laidline_stream.audio.format_checks import is_random
from laidline_stream.rtp import packet as wire
from laidline_stream.rtp.jitter import SLACK_SECONDS

_DOUBT_PACKETS = 25  # that must look plain after a sign of encryption
_OPUS_PACKETS = 3  # its length is in one byte, which chance can get right
_SHORTEST_TAG_BYTES = 4
_SAMPLE_BYTES = 1024
_SAMPLED = ("PCMU", "PCMA", "L16", "G722")  # any bytes decode, so the bytes are examined too


class Plainness:
    """It takes evidence to be sure: packets that last just until the next one's timestamp.

    SRTP's tag and MKI, of whatever size, make a packet seem longer than that.
    """

    def __init__(self, codec: PayloadCodec) -> None:
        self._clock_rate = codec.clock_rate
        self._is_opus = codec.format.encoding == "OPUS"
        self._is_sampled = codec.format.encoding in _SAMPLED
        self._needed = _OPUS_PACKETS if self._is_opus else 1
        self._sample: bytes | None = b"" if self._is_sampled else None  # until it has passed
        self._last: tuple[wire.RtpPacket, int] | None = None
        self._last_gap = 0

    def doubt(self, packets: int = _DOUBT_PACKETS) -> None:
        self._needed = max(self._needed, packets)
        self._sample = b"" if self._is_sampled else None

    def hear(self, packet: wire.RtpPacket, ticks: int) -> None:
        if self._last:
            self._compare(*self._last, packet, ticks)
        self._last = packet, ticks
        if self._sample is not None:
            self._sample = (self._sample + packet.payload)[-_SAMPLE_BYTES:]

    def is_sure(self) -> bool:
        if self._needed or (
            self._sample is not None and (not self._sample or is_random(self._sample))
        ):
            return False
        self._sample = None
        return True

    def _compare(
        self, last: wire.RtpPacket, last_ticks: int, packet: wire.RtpPacket, ticks: int
    ) -> None:
        if wire.sequence_step(packet.sequence, last.sequence) == 1:
            gap = wire.timestamp_step(packet.timestamp, last.timestamp + last_ticks)
            repeated, self._last_gap = gap == self._last_gap, gap
            if self._is_opus:  # the first byte gives the mode, and stays much the same
                steady = repeated or abs(gap) < SLACK_SECONDS * self._clock_rate
                self._needed -= bool(
                    self._needed and steady and last.payload[0] == packet.payload[0]
                )
            elif -gap * len(last.payload) < _SHORTEST_TAG_BYTES * last_ticks:
                follows = gap < SLACK_SECONDS * self._clock_rate or (repeated and self._is_sampled)
                self._needed -= bool(self._needed and follows)
            elif packet.timestamp == last.timestamp and self._is_sampled:  # a stuck clock
                self._needed -= bool(self._needed)
            elif repeated:
                self.doubt()
        if self._is_opus and ticks != last_ticks:
            self.doubt()
        elif ticks > last_ticks:  # as when a re-INVITE turns encryption on
            self.doubt(1)
