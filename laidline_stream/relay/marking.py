"""Replaces each packet's payload with the same audio, marked. No socket is used."""

import logging
import math
import time
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import cast

import numpy as np
from numpy.typing import NDArray

from laidline_codecs import CodecError
from laidline_codecs.rtp_payloads import PayloadCodec
from laidline_stream.base.errors import LaidlineError
from laidline_stream.carriers import CarrierChoice, Models, Weights
from laidline_stream.marking import checked_strength
from laidline_stream.marking.marker import Marker
from laidline_stream.payload.keys import Key
from laidline_stream.reading.timeline import HEARD_GAP_SECONDS
from laidline_stream.relay.calls import Call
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
_HOLD_SECONDS = 1.0  # with no audio, after which speech is a new turn and is dated anew
_CHURN_SECONDS = 10.0
_USUAL_PACKET_SECONDS, _LONGEST_PACKET_SECONDS = 0.02, 0.2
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

    def __init__(self, codec: PayloadCodec, new_marker: Callable[[int], Marker | None]) -> None:
        self.codec = codec
        self.plainness = Plainness(codec)
        self.fed = 0
        self._new_marker = new_marker
        self._marker: Marker | None = None  # until the call has its id, audio waits unfed
        self._unfed = self._marked = np.zeros(0, np.int16)
        self._taken = 0

    def feed(self, samples: NDArray[np.int16]) -> None:
        self.fed += len(samples)
        self._unfed = np.concatenate([self._unfed, samples])
        self._mark()

    def _mark(self) -> None:
        self._marker = self._marker or self._new_marker(self.codec.sample_rate)
        if self._marker and len(self._unfed):
            unfed, self._unfed = self._unfed, self._unfed[:0]
            self._marked = np.concatenate([self._marked, self._marker.feed(unfed)])

    def end_turn(self) -> None:
        if self._marker and self._marker.held_samples:
            tail = cast(NDArray[np.int16], self._marker.flush())
            self._marked = np.concatenate([self._marked, tail])

    def take(self, span: range) -> NDArray[np.int16] | None:
        """Spans are taken in order. One that is still held back is due, so it is flushed out.

        None if there is no id yet.
        """
        self._mark()
        if not self._marker:
            self._unfed, self._taken = self._unfed[span.stop - self._taken :], span.stop
            return None
        if span.stop > self._taken + len(self._marked):
            self.end_turn()
        taken = self._marked[span.start - self._taken : span.stop - self._taken]
        self._marked, self._taken = self._marked[span.stop - self._taken :], span.stop
        return taken


class _Sender:
    """One SSRC."""

    def __init__(self, terms: Terms, call: Call, new_marker: Callable[..., Marker]) -> None:
        self.call = call
        self.heard_at: float | None = None
        self.unmarked_run = 0
        self.rest: int | None = None  # once it has failed, the packets until it is replaced
        self._types = PayloadTypes(terms)
        self._new_marker = new_marker
        self._run: _Run | None = None
        self._last: tuple[wire.RtpPacket, int] | None = None  # with its length in ticks
        self._last_at = self._bridged_until = -math.inf
        self._last_gap = 0
        self._packet_seconds = 0.0  # of the last one decoded

    def _marker_for(self, sample_rate: int) -> Marker | None:
        id = self.call.id()
        return None if id is None else self._new_marker(id, sample_rate)

    def likely_seconds(self, arrival: float) -> float:
        """Stands for the length of a packet that is not decoded."""
        last, self.heard_at = self.heard_at, arrival
        if self._packet_seconds:  # truer than arrivals, which come in bursts
            return self._packet_seconds
        if last is None or arrival - last > _LONGEST_PACKET_SECONDS:
            return _USUAL_PACKET_SECONDS
        return arrival - last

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
        self._packet_seconds = ticks / codec.clock_rate
        if self._run and self._run.codec is codec:
            self._bridge(self._run, packet, arrival)
        else:
            self._run = _Run(codec, self._marker_for)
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
        if arrival - self._last_at > _HOLD_SECONDS:
            run.end_turn()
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
    sender: _Sender | None = None  # if it is audio
    seconds: float = 0.0
    placed: tuple[_Run, range] | None = None  # if it is on its way through a marker


class RtpMarker:
    """Marks one sender's datagrams. Each leaves `delay` seconds after it came, header unchanged.

    What cannot be marked goes on unchanged, since the call matters more; it is counted and logged.
    In place of `id`, the relay gives a function that opens a `Call` for each SSRC.
    """

    def __init__(
        self,
        key: Key,
        id: int | Callable[[int], Call],
        *,
        options: RtpOptions | None = None,
        counts: RelayCounts | None = None,
        carrier: CarrierChoice = None,
        weights: Weights = None,
        device: str = "auto",
        strength: float = 1.0,
        clock: Callable[[], float] = time.time,
    ) -> None:
        if not callable(id):
            key.seal(id)  # a bad id fails here, not at the first packet
        self._open_call = id if callable(id) else lambda _: Call(id)
        self.carrier = Models(carrier, weights, device).for_marking()
        self.delay = DELAY_SECONDS[self.carrier.name]
        self.counts = counts or RelayCounts()
        self._terms = (options or RtpOptions()).terms()
        self._new_marker = partial(
            Marker, key, carrier=self.carrier, strength=checked_strength(strength), clock=clock
        )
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
        waiting.sender = sender = self._sender(packet.ssrc, arrival)
        waiting.seconds = sender.likely_seconds(arrival)
        if sender.rest:
            sender.rest -= 1
            return
        try:
            if placed := sender.feed(packet, arrival):
                run, span = waiting.placed = placed
                waiting.seconds = len(span) / run.codec.sample_rate
            else:
                waiting.sender = None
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
            leaving.append(self._leaving(waiting))
        return leaving

    def close(self) -> None:
        """End each call's record, once all has been taken."""
        while self._senders:
            self._senders.popitem()[1].call.end()

    def _leaving(self, waiting: _Waiting) -> bytes:
        if not (sender := waiting.sender):
            return waiting.datagram
        if waiting.placed and (marked := self._marked(waiting.datagram, sender, *waiting.placed)):
            self.counts.marked += 1
            sender.call.marked(waiting.seconds)
            return marked
        self.counts.unmarked += 1
        sender.call.passed(waiting.seconds)
        return waiting.datagram

    def _sender(self, ssrc: int, arrival: float) -> _Sender:
        sender = self._senders.pop(ssrc, None)
        if sender is None or sender.rest == 0:
            call = sender.call if sender else self._new_call(ssrc, arrival)
            sender = _Sender(self._terms, call, self._new_marker)
        self._senders[ssrc] = sender
        return sender

    def _new_call(self, ssrc: int, arrival: float) -> Call:
        if len(self._senders) >= _MOST_SSRCS:
            oldest = self._senders.pop(next(iter(self._senders)))
            if arrival - (oldest.heard_at or 0) < _CHURN_SECONDS:
                return oldest.call  # SSRCs that never settle must not use up the issuer's ids
            oldest.call.end()
        return self._open_call(ssrc)

    def _marked(self, datagram: bytes, sender: _Sender, run: _Run, span: range) -> bytes | None:
        if sender.rest is not None:
            return None
        try:
            samples, where = run.take(span), wire.payload_span(datagram)
            if samples is None:
                self._left_unmarked(sender, sender.call.why_no_id)
                return None
            if not run.plainness.is_sure():
                raise CodecError(diagnosis.malformed(run.codec.format))
            payload = run.codec.encode(samples, datagram[where])
        except CodecError as error:
            self._left_unmarked(sender, str(error))
            return None
        except Exception as error:
            self._fail(sender, error)
            return None
        sender.unmarked_run = 0
        return datagram[: where.start] + payload + datagram[where.stop :]

    def _fail(self, sender: _Sender, error: Exception) -> None:
        """Its codecs and marker may be in any state, so they are not used again."""
        if not self.counts.failures:
            log.error("marking failed, and audio goes on UNMARKED until it resumes", exc_info=error)
        self.counts.failures += 1
        sender.call.failed(error)
        sender.rest = _REST_PACKETS

    def _left_unmarked(self, sender: _Sender, cause: str) -> None:
        sender.call.failed(LaidlineError(cause))
        sender.unmarked_run += 1
        if sender.unmarked_run == _WARN_AFTER and not self._warned:
            log.warning("audio is going on UNMARKED: %s", cause)
            self._warned = True
