"""The jitter buffer: order by sequence number, place by timestamp, and name every gap.

Nothing is played out, so a packet that arrives in order is released at once. Only those behind a
hole wait.
"""

import math
from collections import deque
from typing import NamedTuple

from laidline_stream.reading.timeline import Gap
from laidline_stream.rtp.counts import RtpCounts
from laidline_stream.rtp.packet import sequence_step, timestamp_step

WAIT_SECONDS = 0.12

# RFC 3550, A.1: sequence numbers further behind, or ahead, than these suggest a restart.
MAX_MISORDER = 100
_MAX_DROPOUT = 3000
_RESTART_PACKETS = 4  # in a row outside the window, before we follow them
_MOST_HELD = 64  # bounds the wait when audio comes faster than real time
SLACK_SECONDS = 0.004  # timestamps read off a wall clock, or rounded, wander this much
_PAUSE_SECONDS = 5.0  # a pause up to this long is believed without the arrival times' support
_JITTER_SECONDS = 0.2  # a shorter delay in arrival is no evidence of a pause
_MISFIT_PACKETS = 12
_RESUMING_PACKETS = 16  # a sequence number this close to the one due is hardly chance
_STRAGGLER_SECONDS = 2.0
_HOLD_SECONDS = 0.5  # no copy or straggler comes after so long a silence
_PACED_PACKETS = 5  # whose arrivals can show that the timestamps step at the wrong rate


def is_renumbered(ahead: float, behind: float, quiet: float) -> bool:
    """Whether a packet whose sequence number has passed is new audio, and no copy or straggler.

    In seconds: how far its timestamp is `ahead` of the one due, how far its number is `behind`,
    and how long the sender has been `quiet`.
    """
    return ahead >= 0 or ahead < -behind - _PAUSE_SECONDS or quiet > _HOLD_SECONDS


class _Packet[T](NamedTuple):
    sequence: int
    timestamp: int
    arrival: float
    item: T | None
    ticks: int
    clock_rate: int


class JitterBuffer[T]:
    """Push packets as they arrive; take their items, in order and with the gaps, from `ready`."""

    def __init__(self, wait: float = WAIT_SECONDS, counts: RtpCounts | None = None) -> None:
        self.ready: deque[T | Gap] = deque()
        self.counts = counts or RtpCounts()
        self.dropping_until = -math.inf  # holes before packets that arrive until then are ours
        # (timestamp step, length) in ticks, once packet after packet has disagreed that way
        self.misfit: tuple[int, int] | None = None
        self._wait = wait
        self._held: dict[int, _Packet[T]] = {}
        self._far: list[_Packet[T]] = []
        self._next: int | None = None  # the sequence number due
        self._missing = 0  # packets given up since the last audio
        self._progress_at = -math.inf  # arrival of the last packet released
        self._audio_at: float | None = None  # and of the last that held audio
        self._clock_rate = 0  # 0: the next timestamp bears no relation to the last
        self._due = 0  # the timestamp that would follow on without a gap
        self._longest = 0  # ticks in a packet
        self._last_end = self._last_error = self._repeats = 0  # the evidence for `misfit`
        self._repeating_since = 0.0
        self._true_rates: dict[int, int] = {}  # at which the timestamps step, by the declared rate
        self.is_steady = False  # nothing is held, missing or in doubt

    def push(
        self,
        sequence: int,
        timestamp: int,
        arrival: float,
        item: T | None,
        ticks: int,
        clock_rate: int,
    ) -> None:
        """`item` lasts `ticks`. With no item, the packet (DTMF, say) only fills its number."""
        if item is None or not self.push_run(sequence, timestamp, arrival, item, ticks, clock_rate):
            self._admit(_Packet(sequence, timestamp, arrival, item, ticks, clock_rate))
            self.release(arrival)

    def push_run(
        self,
        sequence: int,
        timestamp: int,
        arrival: float,
        item: T,
        ticks: int,
        clock_rate: int,
        packets: int = 1,
    ) -> bool:
        """Take like packets as one item, but only if they are just what was due."""
        if not (
            sequence == self._next
            and timestamp == self._due
            and self.is_steady
            and clock_rate == self._clock_rate
        ):
            return False
        self._next = sequence + packets & 0xFFFF
        self._due = self._last_end = timestamp + ticks & 0xFFFFFFFF
        self._progress_at = self._audio_at = arrival
        if ticks > self._longest * packets:
            self._longest = ticks // packets
        self.ready.append(item)
        return True

    def resumes(self, sequence: int, timestamp: int, arrival: float) -> bool:
        """Whether a packet after a silence belongs with those before, by either of its numbers."""
        if self._next is None or abs(sequence_step(sequence, self._next)) <= _RESUMING_PACKETS:
            return True
        if not self._clock_rate or self._audio_at is None:
            return False
        gap = timestamp_step(timestamp, self._due) / self._clock_rate
        return -_STRAGGLER_SECONDS <= gap <= arrival - self._audio_at + _PAUSE_SECONDS

    def lacks(self, sequence: int, timestamp: int) -> bool:
        """Whether a packet would fill a hole."""
        if self._next is None or sequence in self._held:
            return False
        in_window = 0 <= sequence_step(sequence, self._next) <= MAX_MISORDER
        return in_window and timestamp_step(timestamp, self._due) >= 0

    def release(self, now: float) -> None:
        """Give up the holes that have been waited for long enough."""
        while self._held:
            since = max(self._progress_at, min(packet.arrival for packet in self._held.values()))
            if now - since <= self._wait and len(self._held) <= _MOST_HELD:
                break
            self._skip_hole()
        self.is_steady = not (self._held or self._far or self._missing or self._last_error)

    def flush(self) -> None:
        """The sender has ended: release everything. What is pushed next starts a new numbering."""
        while self._far:
            # A lone packet from behind is a straggler, not a restart.
            if sequence_step(self._far[0].sequence, self._next or 0) < 0:
                self.counts.late += 1
                del self._far[0]
            else:
                self._follow_far()
        while self._held:
            self._skip_hole()
        if self._audio_at is not None and self._progress_at > self._audio_at:
            self.ready.append(Gap(self._progress_at - self._audio_at, "silence"))
            self._audio_at = self._progress_at
        self._next, self._clock_rate, self._missing = None, 0, 0
        self._true_rates.clear()

    def _admit(self, packet: _Packet[T]) -> None:
        if self._next is None:
            self._next = packet.sequence
        step = sequence_step(packet.sequence, self._next)
        if abs(step) > MAX_MISORDER + len(self._held) or (
            step < 0 and self._restarts(packet, step)
        ):
            self._far.append(packet)
            if len(self._far) == _RESTART_PACKETS:
                self._follow_far()
        elif step < 0 or packet.sequence in self._held:
            self.counts.late += 1
        else:
            for far in self._far:
                if -MAX_MISORDER <= sequence_step(far.sequence, self._next) < 0:
                    self.counts.late += 1
                else:
                    self.counts.stray += 1
            self._far.clear()
            self._held[packet.sequence] = packet
            self._release_run(self._next)

    def _restarts(self, packet: _Packet[T], step: int) -> bool:
        if packet.item is None or not self._clock_rate:
            return False
        ahead = timestamp_step(packet.timestamp, self._due) / self._clock_rate
        behind = -step * self._longest / self._clock_rate
        return is_renumbered(ahead, behind, packet.arrival - self._progress_at)

    def _follow_far(self) -> None:
        """The numbering has really moved: a long outage, or a restart."""
        while self._held:
            self._skip_hole()
        far, self._far = self._far, []
        due = self._next or 0
        steps = [sequence_step(packet.sequence, far[0].sequence) for packet in far]
        first = far[0].sequence + min(s for s in steps if s >= -MAX_MISORDER) & 0xFFFF
        self._missing += max(sequence_step(first, due), 0)
        self._next = first
        for packet in far:
            self._admit(packet)

    def _skip_hole(self) -> None:
        due = self._next or 0
        skipped = min(sequence - due & 0xFFFF for sequence in self._held)
        self._missing += skipped
        self._release_run(due + skipped & 0xFFFF)

    def _release_run(self, sequence: int) -> None:
        while (packet := self._held.pop(sequence, None)) is not None:
            self._progress_at = packet.arrival
            if self._audio_at is None:
                self._audio_at = packet.arrival
            if packet.item is not None:
                self._place(packet, packet.arrival - self._audio_at)
                self.ready.append(packet.item)
                self._audio_at, self._missing = packet.arrival, 0
            sequence = sequence + 1 & 0xFFFF
        self._next = sequence

    def _place(self, packet: _Packet[T], elapsed: float) -> None:
        """Report the gap before this packet, and move `_due` past it."""
        declared = packet
        rate = self._true_rates.get(packet.clock_rate, packet.clock_rate)
        if rate != packet.clock_rate:
            packet = packet._replace(ticks=round(packet.ticks * rate / packet.clock_rate))
        same_clock = rate == self._clock_rate
        self._longest = max(packet.ticks, self._longest if same_clock else 0)
        self._watch_fit(packet, same_clock)
        if self._repeats >= _PACED_PACKETS and self._follow_pace(declared, packet.ticks):
            return
        if self._repeats >= _MISFIT_PACKETS and not self._missing:
            self.misfit = (packet.ticks + self._last_error, packet.ticks)
        gap = timestamp_step(packet.timestamp, self._due) / rate
        if same_clock and abs(gap) < SLACK_SECONDS and gap * rate < packet.ticks / 2:
            # Count samples while the timestamps wander, so that the wander averages out.
            counted = self._due + packet.ticks & 0xFFFFFFFF
            self._due = counted if self._last_error else self._last_end
            return
        self._clock_rate, self._due = rate, packet.timestamp + packet.ticks & 0xFFFFFFFF

        lost = self._missing * self._longest / rate
        explained = max(elapsed, lost if self._missing < _MAX_DROPOUT else 0)
        if not (same_clock and 0 < gap <= explained + _PAUSE_SECONDS):
            # The timestamps leapt, and only the arrival times are left to go by.
            lost *= self._missing <= MAX_MISORDER
            gap = max(lost, elapsed - packet.ticks / rate if elapsed > _JITTER_SECONDS else 0)
        elif self._missing > MAX_MISORDER and lost > 4 * gap:
            lost = 0  # so many packets would not fit: the sender renumbered
        lost = min(lost, gap)
        if lost:
            ours = packet.arrival <= self.dropping_until
            self.ready.append(Gap(lost, "dropped" if ours else "lost"))
        if gap > lost:
            self.ready.append(Gap(gap - lost, "silence"))

    def _watch_fit(self, packet: _Packet[T], same_clock: bool) -> None:
        error = timestamp_step(packet.timestamp, self._last_end) if same_clock else 0
        self._last_end = packet.timestamp + packet.ticks & 0xFFFFFFFF
        if self._missing:
            return
        self._repeats = self._repeats + 1 if error and error == self._last_error else 0
        self._last_error = error
        if not self._repeats:
            self._repeating_since = packet.arrival

    def _follow_pace(self, packet: _Packet[T], ticks: int) -> bool:
        """If the audio lasts as long as it takes to arrive, it is the timestamps that are wrong."""
        step, seconds = ticks + self._last_error, packet.ticks / packet.clock_rate
        spacing = (packet.arrival - self._repeating_since) / self._repeats
        if step <= 0 or 0.7 * ticks < step < 1.4 * ticks or abs(spacing - seconds) > 0.2 * seconds:
            return False
        self._clock_rate = self._true_rates[packet.clock_rate] = max(round(step / seconds), 1)
        self._due = self._last_end = packet.timestamp + step & 0xFFFFFFFF
        recent: list[T] = []  # the pauses between these were never there
        while self.ready and len(recent) <= self._repeats:
            if not isinstance(item := self.ready[-1], Gap):
                recent.append(item)
            elif item.cause != "silence":
                break
            self.ready.pop()
        self.ready.extend(reversed(recent))
        self._longest, self._last_error, self._repeats = step, 0, 0
        return True
