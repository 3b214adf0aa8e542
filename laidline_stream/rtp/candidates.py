"""Senders that have no stream yet, and their packets. Waiting here takes no call's place."""

import math
from collections import deque
from collections.abc import Hashable
from dataclasses import dataclass, field
from typing import NamedTuple

from laidline_stream.base.addresses import address
from laidline_stream.reading.inlet import Inlet
from laidline_stream.rtp import packet as wire
from laidline_stream.rtp.counts import RtpCounts
from laidline_stream.rtp.terms import Terms

Flow = tuple[Hashable, ...]  # starts with the sender's host, as a socket address does
Key = tuple[Flow, int]  # and the SSRC

# A new SSRC is watched before it is believed: long enough to put its first packets in order, to
# see whether another SSRC on its flow has stopped, and to see that it goes on.
_PROBATION_SECONDS = 0.2
_PROBATION_PACKETS = 10
_BURST_PACKETS = 32  # enough in any time
_MOST_PACKETS = 100  # kept of a sender that waits for a place
_NEIGHBOURS = range(1, 101)  # two packets this close in sequence are no accident
_MAX_CANDIDATES = 4096
_MAX_BYTES = 32 << 20  # of the candidates, and again of the short streams


@dataclass(frozen=True, slots=True)
class Identity:
    """What a new stream is called, and how to read it."""

    stream: str
    call_id: str | None
    terms: Terms
    party: str | None = None


def sender_name(flow: Flow, ssrc: int) -> str:
    return f"{address(*flow[:2])}/{ssrc:08x}" if flow else f"{ssrc:08x}"


class Heard(NamedTuple):
    packet: wire.RtpPacket
    arrival: float
    ordinal: int
    datagram: bytes  # as it came, in case it is SRTP

    @property
    def size(self) -> int:
        return len(self.datagram) + len(self.packet.payload)


@dataclass(slots=True)
class Candidate:
    key: Key
    first_at: float
    heard_at: float
    heard: list[Heard] = field(default_factory=list)
    bytes: int = 0
    plausible: bool = False  # it looks like a stream
    named: bool = False
    identity: Identity | None = None  # as of when it began to look like one
    bye_at: float = -math.inf
    retry_at: float | None = None  # it was refused, and may ask again with a later packet
    muted: bool = False  # its stream has failed, and has had its summary
    former: Inlet | None = None  # of its last stream, which was closed from outside

    def is_sustained(self, now: float) -> bool:
        if self.retry_at is not None:
            return self.plausible and self.heard_at >= self.retry_at
        watched = now - self.first_at > _PROBATION_SECONDS
        enough = _PROBATION_PACKETS if watched else _BURST_PACKETS
        return self.plausible and len(self.heard) >= enough

    def earliest_first(self) -> list[Heard]:
        """The jitter buffer starts on the earliest packet, which need not have come first."""
        heard = self.heard.copy()
        steps = [wire.sequence_step(h.packet.sequence, heard[0].packet.sequence) for h in heard]
        earliest = steps.index(min(step for step in steps if step > -_NEIGHBOURS.stop))
        return [heard.pop(earliest), *heard]


def _are_neighbours(one: Heard, other: Heard) -> bool:
    step = wire.sequence_step(one.packet.sequence, other.packet.sequence)
    return abs(step) in _NEIGHBOURS and one.packet.payload_type == other.packet.payload_type


class Candidates:
    def __init__(self, counts: RtpCounts, most_short: int) -> None:
        self.waiting: dict[Key, Candidate] = {}  # the least recently heard first
        self.short: deque[Candidate] = deque()  # streams that ended before they earned a place
        self._counts = counts
        self._most_short = most_short
        self._bytes = self._short_bytes = 0

    def hear(self, key: Key, heard: Heard) -> Candidate:
        candidate = self.waiting.pop(key, None) or Candidate(key, heard.arrival, heard.arrival)
        candidate.heard_at = heard.arrival
        while self.waiting and (len(self.waiting) >= _MAX_CANDIDATES or self._bytes > _MAX_BYTES):
            self.give_up(next(iter(self.waiting.values())))
        self.waiting[key] = candidate
        if candidate.muted:
            self._counts.undecodable += 1
            return candidate
        kept, size = candidate.heard, heard.size
        candidate.plausible = candidate.plausible or any(_are_neighbours(heard, h) for h in kept)
        if len(kept) == (_MOST_PACKETS if candidate.plausible else _BURST_PACKETS):
            size -= kept.pop(0).size
            self._count_dropped(candidate, 1)
        kept.append(heard)
        candidate.bytes += size
        self._bytes += size
        return candidate

    def mute(self, key: Key, heard_at: float) -> None:
        """Ignore a sender until it has stopped."""
        self.waiting.setdefault(key, Candidate(key, heard_at, heard_at, muted=True))

    def offer_again(self, key: Key, heard_at: float, retry_at: float, former: Inlet) -> None:
        """A sender that lost its place waits for another, as one that was refused does."""
        waiting = Candidate(key, heard_at, heard_at, retry_at=retry_at, former=former)
        self.waiting.setdefault(key, waiting)

    def remove(self, candidate: Candidate) -> None:
        del self.waiting[candidate.key]
        self._bytes -= candidate.bytes

    def give_up(self, candidate: Candidate) -> None:
        """Wait no more. If it was a stream, however short, it is owed a summary."""
        self.remove(candidate)
        if not candidate.identity or candidate.retry_at is not None:
            self._count_dropped(candidate, len(candidate.heard))
        elif len(self.short) < self._most_short and self._short_bytes < _MAX_BYTES:
            self.short.append(candidate)
            self._short_bytes += candidate.bytes
        else:
            self._counts.refused += len(candidate.heard)

    def take_short(self) -> Candidate:
        self._short_bytes -= self.short[0].bytes
        return self.short.popleft()

    def _count_dropped(self, candidate: Candidate, packets: int) -> None:
        if candidate.retry_at is None:
            self._counts.stray += packets
        else:
            self._counts.refused += packets
