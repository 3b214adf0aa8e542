"""Replaces each packet's payload with the same audio, marked. No socket or clock is used."""

import logging
import math
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import cast

import numpy as np
from numpy.typing import NDArray

from laidline_codecs import CodecError
from laidline_codecs.rtp_payloads import PayloadCodec
from laidline_stream.carriers import CarrierChoice, Models, Weights
from laidline_stream.marking.marker import Marker
from laidline_stream.payload.keys import Key
from laidline_stream.reading.timeline import HEARD_GAP_SECONDS
from laidline_stream.relay.plainness import Plainness
from laidline_stream.rtp import RtpOptions, diagnosis
from laidline_stream.rtp import packet as wire
from laidline_stream.rtp.jitter import MAX_MISORDER, SLACK_SECONDS, is_renumbered
from laidline_stream.rtp.payload_types import PayloadTypes
from laidline_stream.rtp.terms import Terms

# What the carrier holds back, and some room for jitter.
DELAY_SECONDS = {"ripple": 0.11, "audioseal": 0.55}

_MOST_QUEUED = 4096  # past this, packets of a burst leave early
_MOST_SSRCS = 16
_MOST_GAP_LEAD = 2 * HEARD_GAP_SECONDS
_WARN_AFTER = 10
_REST_PACKETS = 25  # passed on after a failure, before a new marker is tried

log = logging.getLogger(__name__)


@dataclass(slots=True)
class RelayCounts:
    marked: int = 0
    unmarked: int = 0  # audio that went on as it came
    other: int = 0  # key presses, comfort noise, RTCP and whatever else is not audio
    dropped: int = 0  # from a sender not allowed, past the limit on calls, or refused by the kernel
    failures: int = 0  # errors in decoding, marking or encoding, each followed by unmarked audio


class _Run:
    """Consecutive audio in one codec, on its way through one marker."""

    def __init__(self, codec: PayloadCodec, marker: Marker) -> None:
        self.codec = codec
        self.plainness = Plainness(codec)
        self.fed = 0
        self._marker = marker
        self._marked = np.zeros(0, np.int16)
        self._taken = 0

    def feed(self, samples: NDArray[np.int16]) -> None:
        self.fed += len(samples)
        self._marked = np.concatenate([self._marked, self._marker.feed(samples)])

    def take(self, span: range) -> NDArray[np.int16]:
        """Spans are taken in order. One that is still held back is due, so it is flushed out."""
        if span.stop > self._taken + len(self._marked):
            tail = cast(NDArray[np.int16], self._marker.flush())
            self._marked = np.concatenate([self._marked, tail])
        taken = self._marked[span.start - self._taken : span.stop - self._taken]
        self._marked, self._taken = self._marked[span.stop - self._taken :], span.stop
        return taken


class _Sender:
    """One SSRC."""

    def __init__(self, terms: Terms, new_marker: Callable[[int], Marker]) -> None:
        self.unmarked_run = 0
        self.rest: int | None = None  # once it has failed, the packets until it is replaced
        self._types = PayloadTypes(terms)
        self._new_marker = new_marker
        self._run: _Run | None = None
        self._last: tuple[wire.RtpPacket, int] | None = None  # with its length in ticks
        self._last_at = self._bridged_until = -math.inf
        self._last_gap = 0

    def feed(self, packet: wire.RtpPacket, arrival: float) -> tuple[_Run, range] | None:
        """Where the packet's marked samples will be; None if it has none. Raises `CodecError`."""
        try:
            codec = self._types.open(packet.payload_type, packet.payload)
        except KeyError:
            cause = diagnosis.unknown_type(packet.payload_type, [packet.payload])
            raise CodecError(cause) from None
        if codec is None:
            return None
        if self._is_late(packet, codec, arrival):
            raise CodecError("packets arrive out of order")
        try:
            ticks, samples = codec.ticks(packet.payload), codec.decode([packet.payload])
        except CodecError:
            if self._run:
                self._run.plainness.doubt()
            raise CodecError(diagnosis.malformed(codec.format)) from None
        if self._run and self._run.codec is codec:
            self._bridge(self._run, packet, arrival)
        else:
            self._run = _Run(codec, self._new_marker(codec.sample_rate))
        self._run.plainness.hear(packet, ticks)
        self._last, self._last_at = (packet, ticks), arrival
        self._run.feed(samples)
        return self._run, range(self._run.fed - len(samples), self._run.fed)

    def _is_late(self, packet: wire.RtpPacket, codec: PayloadCodec, arrival: float) -> bool:
        if not self._last:
            return False
        last, ticks = self._last
        behind = -wire.sequence_step(packet.sequence, last.sequence)
        ahead = wire.timestamp_step(packet.timestamp, last.timestamp + ticks) / codec.clock_rate
        return 0 <= behind < MAX_MISORDER and not is_renumbered(
            ahead, behind * ticks / codec.clock_rate, arrival - self._last_at
        )

    def _bridge(self, run: _Run, packet: wire.RtpPacket, arrival: float) -> None:
        """Mark a gap as silence, so that the mark keeps step with the timestamps."""
        last, ticks = cast(tuple[wire.RtpPacket, int], self._last)
        gap = wire.timestamp_step(packet.timestamp, last.timestamp + ticks)
        seconds = gap / run.codec.clock_rate
        repeated, self._last_gap = gap == self._last_gap, gap
        if (
            repeated
            and ticks / 2 < (arrival - self._last_at) * run.codec.clock_rate < ticks + gap / 2
        ):
            return  # there was no pause: the timestamps step at the wrong rate
        # Gaps may not outrun the clock for long, or a few bytes could order seconds of marking.
        until = max(self._bridged_until, arrival) + seconds
        if SLACK_SECONDS <= seconds <= HEARD_GAP_SECONDS and until - arrival <= _MOST_GAP_LEAD:
            self._bridged_until = until
            run.feed(np.zeros(gap * run.codec.sample_rate // run.codec.clock_rate, np.int16))


@dataclass(slots=True)
class _Waiting:
    datagram: bytes
    due: float
    audio: tuple[_Sender, _Run, range] | None = None


class RtpMarker:
    """Marks one sender's datagrams. Each leaves `delay` seconds after it came, header unchanged.

    What cannot be marked goes on unchanged, since the call matters more; it is counted and logged.
    """

    def __init__(
        self,
        key: Key,
        id: int,
        *,
        options: RtpOptions | None = None,
        counts: RelayCounts | None = None,
        carrier: CarrierChoice = None,
        weights: Weights = None,
        device: str = "auto",
        strength: float = 1.0,
    ) -> None:
        key.seal(id)  # a bad id fails here, not at the first packet
        self.carrier = Models(carrier, weights, device).for_marking()
        self.delay = DELAY_SECONDS[self.carrier.name]
        self.counts = counts or RelayCounts()
        self._terms = (options or RtpOptions()).terms()
        self._new_marker = partial(Marker, key, id, carrier=self.carrier, strength=strength)
        self._senders: dict[int, _Sender] = {}
        self._queue: deque[_Waiting] = deque()
        self._warned = False

    @property
    def next_due(self) -> float | None:
        """When to call `take` next."""
        if not self._queue:
            return None
        return self._queue[0].due - self.delay * (len(self._queue) > _MOST_QUEUED)

    def feed(self, datagram: bytes, arrival: float) -> None:
        self._queue.append(waiting := _Waiting(datagram, arrival + self.delay))
        try:
            packet = None if wire.is_control(datagram) else wire.parse(datagram)
        except wire.MalformedPacket:
            packet = None
        if packet is None:
            self.counts.other += 1
            return
        sender = self._sender(packet.ssrc)
        if sender.rest:
            sender.rest -= 1
            self.counts.unmarked += 1
            return
        try:
            if placed := sender.feed(packet, arrival):
                waiting.audio = (sender, *placed)
            else:
                self.counts.other += 1
        except CodecError as error:
            self._left_unmarked(sender, str(error))
        except Exception as error:
            self._fail(sender, error)

    def take(self, now: float) -> list[bytes]:
        """The datagrams to send by `now`. Pass `math.inf` at the end of the call."""
        leaving = []
        while (due := self.next_due) is not None and due <= now:
            waiting = self._queue.popleft()
            leaving.append(
                self._marked(waiting.datagram, *waiting.audio)
                if waiting.audio
                else waiting.datagram
            )
        return leaving

    def _sender(self, ssrc: int) -> _Sender:
        sender = self._senders.pop(ssrc, None)
        if sender is None or sender.rest == 0:
            sender = _Sender(self._terms, self._new_marker)
        self._senders[ssrc] = sender
        if len(self._senders) > _MOST_SSRCS:
            del self._senders[next(iter(self._senders))]
        return sender

    def _marked(self, datagram: bytes, sender: _Sender, run: _Run, span: range) -> bytes:
        if sender.rest is not None:
            self.counts.unmarked += 1
            return datagram
        try:
            samples, where = run.take(span), wire.payload_span(datagram)
            if not run.plainness.is_sure():
                raise CodecError(diagnosis.malformed(run.codec.format))
            payload = run.codec.encode(samples, datagram[where])
        except CodecError as error:
            self._left_unmarked(sender, str(error))
            return datagram
        except Exception as error:
            self._fail(sender, error)
            return datagram
        self.counts.marked += 1
        sender.unmarked_run = 0
        return datagram[: where.start] + payload + datagram[where.stop :]

    def _fail(self, sender: _Sender, error: Exception) -> None:
        """Its codecs and marker may be in any state, so they are not used again."""
        if not self.counts.failures:
            log.error("marking failed, and audio goes on UNMARKED until it resumes", exc_info=error)
        self.counts.failures += 1
        self.counts.unmarked += 1
        sender.rest = _REST_PACKETS

    def _left_unmarked(self, sender: _Sender, cause: str) -> None:
        self.counts.unmarked += 1
        sender.unmarked_run += 1
        if sender.unmarked_run == _WARN_AFTER and not self._warned:
            log.warning("audio is going on UNMARKED: %s", cause)
            self._warned = True
