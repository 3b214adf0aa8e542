"""The queue between one stream's source and its scoring."""

import math
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass
from typing import Protocol

from laidline_stream.audio.pcm import PcmInput, checked_rate
from laidline_stream.base.arrays import Pcm
from laidline_stream.base.events import Event
from laidline_stream.reading.scorer import Outcome, Portion
from laidline_stream.reading.timeline import (
    HEARD_GAP_SECONDS,
    Audio,
    Gap,
    GapCause,
    Item,
    OwnSpeech,
)
from laidline_stream.reading.verdict import Findings

# Every stream may queue OWN seconds. A burst may borrow from SHARED; past that, audio is dropped.
OWN_BACKLOG_SECONDS = 10
SHARED_BACKLOG_SECONDS = 1800
ROUND_SECONDS = 2  # of each stream in one round, so that a burst does not hold up live calls
MOST_KEPT_BACK_SECONDS = 0.42
_JITTER_SECONDS = 0.02  # more audio than is due may have come
_MOST_PASSED_OVER = 6  # so that audio is scored even if no more comes

_NOTHING = Findings()


@dataclass(slots=True)
class Backlog:
    """Audio queued in all the inlets that share it."""

    seconds: float = 0.0


def _work(gap: Gap) -> float:
    return min(gap.seconds, HEARD_GAP_SECONDS)


class Inlet:
    """Where a source puts one stream's audio. Nothing here blocks or scores."""

    def __init__(self, number: int, stream: str, call_id: str | None, backlog: Backlog) -> None:
        self.number = number
        self.stream = stream
        self.call_id = call_id
        self.party: str | None = None
        self.own_payload: tuple[int, int] | None = None  # issuer and id, if our bot may be echoed
        self.on_event: Callable[[Event], object] | None = None  # takes its events out of the flow
        self.pending_seconds = 0.0
        self.closed = False
        self.findings = _NOTHING  # as of its last scored round
        self.wanted_seconds = 0.0  # less audio than this cannot bring an event
        self._passed_over = 0  # rounds in a row
        self._known = _NOTHING
        self._news = False  # `_known` has changed since the last round
        self._last_taken = False
        self._taken_seconds = 0.0
        self._backlog = backlog
        self._queue: deque[Item] = deque()
        self._gap_work = 0.0  # seconds of silence that the queued gaps will be scored as
        self._input = PcmInput()

    @classmethod
    def refused(cls, stream: str) -> Inlet:
        """For a source that has no way to hear no. It takes nothing, and gets no summary."""
        (inlet := cls(-1, stream, None, Backlog())).close()
        return inlet

    @property
    def is_refused(self) -> bool:
        return self.number < 0

    def write(self, pcm: Pcm, sample_rate: int) -> None:
        """Queue mono audio or, if scoring is too far behind, count it as dropped."""
        audio = self._input.floats(pcm)
        seconds = len(audio) / checked_rate(sample_rate)
        if self.closed or not seconds:
            return
        behind = self._backlog.seconds > SHARED_BACKLOG_SECONDS
        behind = behind and self.pending_seconds > OWN_BACKLOG_SECONDS
        if behind or self._gap_work > SHARED_BACKLOG_SECONDS:
            self.gap(seconds, "dropped")
            return
        self._queue.append(Audio(audio, sample_rate))
        self._account(seconds)

    def gap(self, seconds: float, cause: GapCause) -> None:
        """Time without audio: `lost` by the network, `dropped` by us, or the sender's `silence`."""
        if not math.isfinite(seconds):
            self.fail(f"a gap must last a finite time, got {seconds} s")
        if self.closed or seconds <= 0:
            return
        # Gaps in a row merge by cause, so they cannot grow a queue that refuses audio.
        for back in range(1, min(3, len(self._queue)) + 1):
            earlier = self._queue[-back]
            if not isinstance(earlier, Gap):
                break
            if earlier.cause == cause:
                self._queue[-back] = merged = Gap(earlier.seconds + seconds, cause)
                self._gap_work += _work(merged) - _work(earlier)
                return
        self._queue.append(gap := Gap(seconds, cause))
        self._gap_work += _work(gap)

    def own_speech(self, seconds: float | None) -> None:
        """Our own bot queued this much for playing or, with None, dropped what was left."""
        if not self.closed:
            self._queue.append(OwnSpeech(seconds))

    def undecodable(self, cause: str) -> None:
        """Some audio could not be decoded, so the verdict cannot be `unmarked`."""
        if not self._known.undecodable:
            self._known, self._news = self._known._replace(undecodable=cause), True

    def fail(self, cause: str) -> None:
        """End the stream as `undecodable`, after the audio that is queued."""
        if not self.closed:
            self._known, self._news = self._known._replace(failure=cause), True
            self.close()

    def close(self) -> None:
        """End the stream. Its summary follows the audio still queued; later audio is ignored."""
        self.closed = True

    def can_do_without(self, seconds: float) -> bool:
        """Whether a source may keep so much audio back for now, as it could bring no event."""
        wanted = min(self.wanted_seconds, MOST_KEPT_BACK_SECONDS) - _JITTER_SECONDS
        return self.pending_seconds + seconds < wanted and not self.closed

    # The scoring side.

    @property
    def is_due(self) -> bool:
        return self.has_more or self.findings.asking

    def can_wait(self) -> bool:
        """Whether to sit this round out. Longer portions cost less, and no event comes later."""
        self._passed_over += 1
        return (
            self.pending_seconds + self._gap_work < self.wanted_seconds
            and self._passed_over <= _MOST_PASSED_OVER
            and not (self.closed or self._news or self.findings.asking)
        )

    @property
    def has_more(self) -> bool:
        """Whether a round at once would get further. One that waits for an issuer would not."""
        if self._queue:
            return not self.findings.behind
        return (self.closed or self._news) and not self._last_taken

    def take(self) -> Portion:
        items: list[Item] = []
        seconds = gap_work = 0.0
        self._passed_over = 0
        room = 0 if self.findings.behind else ROUND_SECONDS
        while self._queue and seconds + gap_work < room:
            items.append(item := self._queue.popleft())
            if isinstance(item, Audio):
                if len(item.samples) > (most := 2 * ROUND_SECONDS * item.sample_rate):
                    self._queue.appendleft(Audio(item.samples[most:], item.sample_rate))
                    item.samples = item.samples[:most]
                seconds += len(item.samples) / item.sample_rate
            elif isinstance(item, Gap):
                gap_work += _work(item)
                self._taken_seconds += item.seconds
        self._gap_work -= gap_work
        self._taken_seconds += seconds
        self._account(-seconds if self._queue else -self.pending_seconds)
        known, self._news = self._known if self._news else None, False
        self._last_taken = self.closed and not self._queue
        names = self.number, self.stream, self.call_id
        return Portion(
            *names, items, self.findings.score, self.own_payload, known, self._last_taken
        )

    def note(self, outcome: Outcome) -> None:
        self.findings, self.wanted_seconds = outcome.findings, outcome.wanted_seconds
        if outcome.ended:
            self.closed = self._last_taken = True
            self._queue.clear()
            self._account(-self.pending_seconds)

    def restart(self, cause: str) -> None:
        """Its scorer has gone: tell the next one what was found, and what it has missed."""
        if missed := self._taken_seconds:
            self._queue.appendleft(gap := Gap(missed, "dropped"))
            self._gap_work += _work(gap)
        self._known = self.findings._replace(
            undecodable=self._known.undecodable,
            failure=self._known.failure,
            interrupted=cause if missed else None,
        )
        self._news, self._last_taken, self._taken_seconds = True, False, 0.0

    def follow(self, scored_seconds: float, pending_seconds: float) -> None:
        """For one that stands for an inlet in another process."""
        self._taken_seconds = scored_seconds + pending_seconds
        self._account(pending_seconds - self.pending_seconds)

    def obey(self, portion: Portion) -> None:
        """Do what was done to the inlet that stands for this one. That has no audio to give."""
        if self._last_taken:
            return
        for gap in portion.items:
            assert isinstance(gap, Gap)
            self.gap(gap.seconds, gap.cause)
        if told := portion.known:
            own = self._known
            self._known = (told if told.interrupted else own)._replace(
                undecodable=own.undecodable or told.undecodable, failure=own.failure or told.failure
            )
            self._news = True
        if portion.ends:
            self.close()

    def _account(self, seconds: float) -> None:
        self.pending_seconds += seconds
        self._backlog.seconds += seconds


class OpenStream(Protocol):
    def __call__(self, stream: str, call_id: str | None = None) -> Inlet: ...
