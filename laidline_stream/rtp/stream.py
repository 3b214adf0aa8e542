"""One direction of a call: its packets, through the jitter buffer and decoder, into an inlet."""

import math
from collections.abc import Hashable
from contextlib import suppress
from typing import TYPE_CHECKING

from laidline_codecs import CodecError
from laidline_codecs.base import Samples, joined
from laidline_codecs.rtp_payloads import PayloadCodec, PayloadFormat
from laidline_codecs.rtp_payloads.red import red_blocks
from laidline_stream.audio.format_checks import (
    RANDOM_SAMPLE_BYTES,
    Pace,
    Plausibility,
    is_random,
    too_many_bad,
)
from laidline_stream.base.errors import failure_cause
from laidline_stream.reading.inlet import Inlet
from laidline_stream.reading.timeline import Gap
from laidline_stream.rtp import diagnosis
from laidline_stream.rtp import packet as wire
from laidline_stream.rtp.counts import RtpCounts
from laidline_stream.rtp.jitter import WAIT_SECONDS, JitterBuffer
from laidline_stream.rtp.payload_types import PayloadTypes
from laidline_stream.rtp.terms import Terms

if TYPE_CHECKING:
    from laidline_stream.rtp.srtp import SrtpReceiver

type Coded = tuple[PayloadCodec, bytes, int]  # the last is the payload's length in ticks

PENDING_SECONDS = 8.0  # decoded audio we let wait for scoring; a burst waits here, still coded
EVICTABLE_SECONDS = 5.0  # of quiet, after which any stream makes way for a new one

_ESTABLISHED_PACKETS = 50
_CLAIM_SECONDS = 0.1  # that each packet earns until then, beyond its own length
_BAD_RUN = 10  # unreadable packets in a row make a stream undecodable
_KEPT_BAD_BYTES = 2048  # of each, to guess its format by
_PACKET_OVERHEAD_BYTES = 150
_JOINABLE, _JOINABLE_RATE = ("PCMU", "PCMA", "G722"), 8000
_LONGEST_RUN_BYTES = 8000  # a burst is kept in packets, so that part of it can be shed
_PACE_SECONDS = 2.0
_LINEAR_RATES = (8000, 12000, 16000, 24000, 32000, 44100, 48000)


class RtpStream:
    """It raises nothing: an error ends this stream alone."""

    def __init__(
        self,
        inlet: Inlet,
        terms: Terms,
        counts: RtpCounts,
        started_at: float,
    ) -> None:
        self.inlet = inlet
        self.started_at = started_at
        self.jitter: JitterBuffer[Coded] = JitterBuffer(counts=counts)
        self.srtp: SrtpReceiver | None = None
        self.failed = False
        # Kept by the demultiplexer.
        self.key: tuple[tuple[Hashable, ...], int] = ((), 0)  # source and SSRC
        self.last_datagram = 0  # an ordinal, since arrival times may tie
        self.heard_at = self.reported_at = self.bye_at = -math.inf

        self._counts = counts
        self._types = PayloadTypes(terms)
        self._codecs = self._types.codecs
        self._plausibility = Plausibility()
        self._good = self._bad = 0
        self._seconds = 0.0  # delivered
        self._largest = 0  # payload
        self._kept_seconds = math.inf  # undelivered; infinite after a packet that was not due
        self._bad_run: list[bytes] = []
        self._good_before_run = 0
        self._bad_cause: str | None = None
        self._cause: str | None = None
        self._sample: bytes | None = b""  # the first payloads, until they have been judged
        self._pace: Pace | None = None
        # A packet whose type has several meanings waits for the next, whose timestamp tells which.
        self._undecided: tuple[wire.RtpPacket, float] | None = None
        self.renegotiate(terms, new_sender=True)

    @property
    def is_established(self) -> bool:
        return self._good + self._bad >= _ESTABLISHED_PACKETS

    @property
    def claim_until(self) -> float:
        """Until when it keeps its place against a new sender."""
        quiet = self.heard_at + EVICTABLE_SECONDS
        earned = self.started_at + self._seconds + _CLAIM_SECONDS * (self._good + self._bad)
        return quiet if self.is_established else min(quiet, earned)

    def renegotiate(self, terms: Terms, *, new_sender: bool = False) -> None:
        if terms.keys and (new_sender or terms != self._types.terms):
            from laidline_stream.rtp.srtp import SrtpReceiver  # slow to load, and seldom needed

            self.srtp = SrtpReceiver(terms.keys)
        elif not terms.keys:
            self.srtp = None
        if terms != self._types.terms:
            self._decide(None)
            self._types.renegotiate(terms)

    def push_whole(self, packet: wire.RtpPacket, datagram: bytes, arrival: float) -> None:
        """Until a key has fitted, packets may be plain: a gateway may have decrypted them."""
        if self.srtp:
            try:
                if plain := self.srtp.open(datagram):
                    packet = wire.parse(plain)
                elif self.srtp.proven or self._types.terms.srtp_only:
                    raise wire.MalformedPacket
            except wire.MalformedPacket:
                self._counts.malformed += 1
                self._unreadable(diagnosis.NO_KEY_FITS, b"")
                return
        self.push(packet.payload_type, packet.sequence, packet.timestamp, packet.payload, arrival)

    def push(
        self, payload_type: int, sequence: int, timestamp: int, payload: bytes, arrival: float
    ) -> None:
        kept, self._kept_seconds = self._kept_seconds, math.inf
        try:
            codec = self._codecs.get(payload_type)
            if codec is None or not payload:
                self._push_unusual(
                    wire.RtpPacket(payload_type, sequence, timestamp, 0, payload), arrival
                )
                return
            try:
                ticks = codec.ticks(payload)
            except CodecError:  # its number stays unfilled, so it counts as lost
                self._malformed(codec.format, payload)
                return
            self._good += 1
            if len(payload) > self._largest:
                self._largest = len(payload)
            coded, rate = (codec, payload, ticks), codec.clock_rate
            if self.jitter.push_run(sequence, timestamp, arrival, coded, ticks, rate):
                self._kept_seconds = kept + ticks / rate
            else:
                self.jitter.push(sequence, timestamp, arrival, coded, ticks, rate)
        except Exception as error:
            self._fail(error)

    def push_run(
        self,
        payload_type: int,
        sequence: int,
        timestamp: int,
        payloads: bytes,
        packets: int,
        arrival: float,
    ) -> bool:
        """Take packets of one byte a tick, joined. If this returns False, push each by itself."""
        codec, ticks = self._codecs.get(payload_type), len(payloads)
        if self.srtp or not codec or codec.format.encoding not in _JOINABLE:
            return False
        coded, rate = (codec, payloads, ticks), codec.clock_rate
        if rate != _JOINABLE_RATE or codec.format.channels != 1 or ticks > _LONGEST_RUN_BYTES:
            return False
        if not self.jitter.push_run(sequence, timestamp, arrival, coded, ticks, rate, packets):
            return False
        self._good += packets
        self._largest = max(self._largest, ticks)
        self._kept_seconds += ticks / rate
        return True

    def can_wait(self, now: float) -> bool:
        """Whether what it holds, with what is due by `now`, can bring no event."""
        seconds = self._kept_seconds
        return seconds < math.inf and self.inlet.can_do_without(seconds + now - self.heard_at)

    def _push_unusual(self, packet: wire.RtpPacket, arrival: float) -> None:
        if self._undecided and self._undecided[0] == packet:  # as a mirror shows it again
            self._counts.late += 1
            return
        self._decide(packet)
        meanings = self._types.terms.meanings.get(packet.payload_type, ())
        if len(meanings) > 1:
            self._undecided = packet, arrival
        else:
            self._push_as(meanings[0] if meanings else None, packet, arrival)

    def _decide(self, following: wire.RtpPacket | None) -> None:
        if self._undecided:
            (packet, arrival), self._undecided = self._undecided, None
            step = following and wire.timestamp_step(following.timestamp, packet.timestamp)
            meaning = self._types.choose(packet.payload_type, packet.payload, step or None)
            self._push_as(meaning, packet, arrival)

    def _push_as(
        self, meaning: PayloadFormat | None, packet: wire.RtpPacket, arrival: float
    ) -> None:
        number, sequence, timestamp, _, payload, _ = packet
        try:
            if meaning and meaning.is_red and payload:
                *repeats, (number, _, payload) = red_blocks(payload)
                self._recover(repeats, packet, arrival)
                meaning = None
            codec = self._open(number, payload, meaning)
            ticks = codec.ticks(payload) if codec else 0
        except CodecError:
            self._malformed(meaning or self._types.terms.meanings[number][0], payload)
            return
        if codec is None:
            self.jitter.push(sequence, timestamp, arrival, None, 0, 0)
            return
        self._good += 1
        self._largest = max(self._largest, len(payload))
        coded = codec, payload, ticks
        self.jitter.push(sequence, timestamp, arrival, coded, ticks, codec.clock_rate)

    def _recover(
        self, repeats: list[tuple[int, int, bytes]], packet: wire.RtpPacket, arrival: float
    ) -> None:
        """Fill holes from the earlier audio that a RED packet repeats."""
        for number, age, payload in repeats:
            with suppress(KeyError, CodecError):
                if codec := self._types.open(number, payload):
                    ticks = codec.ticks(payload)
                    sequence = packet.sequence - age // ticks & 0xFFFF
                    timestamp = packet.timestamp - age & 0xFFFFFFFF
                    if age >= ticks and self.jitter.lacks(sequence, timestamp):
                        coded = codec, payload, ticks
                        self.jitter.push(
                            sequence, timestamp, arrival, coded, ticks, codec.clock_rate
                        )

    def release(self, now: float) -> None:
        try:
            if self._undecided and now - self._undecided[1] > WAIT_SECONDS:
                self._decide(None)
            self.jitter.release(now)
        except Exception as error:
            self._fail(error)

    def flush(self) -> None:
        try:
            self._decide(None)
            self.jitter.flush()
        except Exception as error:
            self._fail(error)

    def deliver(self) -> None:
        """Decode what is ready, as far as the inlet has room, a run of packets at a time."""
        try:
            if not self.inlet.closed:
                self._decode_ready()
        except Exception as error:
            self._fail(error)
        if self.inlet.closed:
            self.jitter.ready.clear()
        if self.jitter.is_steady and not (self.jitter.ready or self._undecided):
            self._kept_seconds = 0.0

    def _fail(self, error: Exception) -> None:
        self.failed = True
        if not self.inlet.closed:
            self.inlet.fail(failure_cause(error, self.inlet.stream))

    def _decode_ready(self) -> None:
        ready = self.jitter.ready
        room = PENDING_SECONDS - self.inlet.pending_seconds
        while ready and room > 0:
            item = ready.popleft()
            if isinstance(item, Gap):
                self.inlet.gap(item.seconds, item.cause)
                self._pace = None
                continue
            codec, payload, ticks = item
            payloads, most = [payload], room * codec.clock_rate
            while ready and ticks < most:
                item = ready[0]
                if isinstance(item, Gap) or item[0] is not codec:
                    break
                ready.popleft()
                payloads.append(item[1])
                ticks += item[2]
            self._write(codec, payloads, ticks)
            room -= ticks / codec.clock_rate
            self._seconds += ticks / codec.clock_rate

    @property
    def backlog_bytes(self) -> int:
        """The most memory that the audio which `deliver` left behind may take."""
        return len(self.jitter.ready) * (self._largest + _PACKET_OVERHEAD_BYTES)

    def shed(self) -> int:
        """Drop the newer half of the backlog. Returns the bytes freed."""
        ready, before = self.jitter.ready, self.backlog_bytes
        shed = [ready.pop() for _ in range((len(ready) + 1) // 2)]
        seconds = sum(i.seconds if isinstance(i, Gap) else i[2] / i[0].clock_rate for i in shed)
        ready.append(Gap(seconds, "dropped"))
        return before - self.backlog_bytes

    def undecodable(self, cause: str | None) -> None:
        if cause and not self._cause:
            if self.srtp and not self.srtp.proven and cause != diagnosis.NO_KEY_FITS:
                cause = diagnosis.with_keys(cause)
            self._cause = cause
            self.inlet.undecodable(cause)

    def close(self) -> None:
        if self.inlet.closed:
            return
        if too_many_bad(self._bad, self._good):
            self.undecodable(self._bad_cause)
        self.inlet.close()

    def _open(
        self, payload_type: int, payload: bytes, meaning: PayloadFormat | None
    ) -> PayloadCodec | None:
        try:
            return self._types.open(payload_type, payload, meaning)
        except KeyError:
            cause = self._cause or self._types.terms.faults.get(payload_type)
            recent = [*self._bad_run, payload]
            self._unreadable(cause or diagnosis.unknown_type(payload_type, recent), payload)
        except CodecError as error:
            self._unreadable(str(error), payload)
        self._counts.undecodable += 1
        return None

    def _malformed(self, meaning: PayloadFormat, payload: bytes) -> None:
        self._counts.malformed += 1
        self._unreadable(diagnosis.malformed(meaning), payload)

    def _unreadable(self, cause: str, payload: bytes) -> None:
        if self._good != self._good_before_run or len(self._bad_run) == _BAD_RUN:
            self._good_before_run, self._bad_run = self._good, []
        self._bad += 1
        self._bad_cause = cause
        self._bad_run.append(payload[:_KEPT_BAD_BYTES])
        if len(self._bad_run) == _BAD_RUN:
            self.undecodable(cause)

    def _write(self, codec: PayloadCodec, payloads: list[bytes], ticks: int) -> None:
        if self.jitter.misfit:
            self.undecodable(diagnosis.misfit(codec, *self.jitter.misfit))
            self.jitter.misfit = None
        encoding = codec.format.encoding
        if encoding == "L16":
            self._check_pace(codec, ticks, codec.ticks(payloads[0]))
        elif self._sample is not None and encoding in ("G722", "G729"):
            self._sample += b"".join(payloads)
            if len(self._sample) >= RANDOM_SAMPLE_BYTES:
                if is_random(self._sample):
                    self.undecodable(diagnosis.random_bytes(codec))
                self._sample = None
        decoded: list[Samples] = []
        # Only decoding shows a bad Opus packet, and it must not take its neighbours with it.
        for run in [[payload] for payload in payloads] if encoding == "OPUS" else [payloads]:
            try:
                decoded.append(codec.decode(run))
            except CodecError:
                self._hand_over(codec, decoded)
                decoded = []
                self._good -= 1
                self._malformed(codec.format, run[0])
                self.inlet.gap(sum(map(codec.ticks, run)) / codec.clock_rate, "lost")
        self._hand_over(codec, decoded)

    def _hand_over(self, codec: PayloadCodec, decoded: list[Samples]) -> None:
        if decoded:
            pcm = joined(decoded)
            if cause := self._plausibility.feed(pcm, codec.format.encoding):
                self.undecodable(cause)
            self.inlet.write(pcm, codec.sample_rate)

    def _check_pace(self, codec: PayloadCodec, ticks: int, packet_ticks: int) -> None:
        """Linear audio fits its timestamps at any rate."""
        clock = codec.clock_rate
        self._pace = self._pace or Pace((rate / clock for rate in _LINEAR_RATES), _PACE_SECONDS)
        ratio = self._pace.feed(self.heard_at, ticks / clock, packet_ticks / clock)
        if ratio and not self.jitter.ready:  # with a backlog, the pace is ours, not the sender's
            self.undecodable(diagnosis.wrong_rate(codec, round(ratio * clock)))
