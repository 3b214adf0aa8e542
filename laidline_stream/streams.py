"""Many streams, queued cheaply and scored together. There is no socket, clock or thread here."""

from collections import deque
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from functools import cached_property, partial
from typing import NamedTuple, Protocol

from laidline_stream.audio.pcm import PcmInput, checked_rate
from laidline_stream.base.arrays import Pcm
from laidline_stream.base.errors import LaidlineError
from laidline_stream.base.events import Event
from laidline_stream.carriers import CarrierChoices, Weights, reading_carriers
from laidline_stream.carriers.base import Evidence
from laidline_stream.payload.keys import Key, Keyring
from laidline_stream.reading.stream import HEARD_GAP_SECONDS, Audio, Gap, GapCause, Stream, advance

# Every stream may queue OWN seconds. A burst may borrow from SHARED; past that, audio is dropped.
OWN_BACKLOG_SECONDS = 10
SHARED_BACKLOG_SECONDS = 1800
ROUND_SECONDS = 2  # of each stream in one round, so that a burst does not hold up live calls
_BATCH_STREAMS = 256
_PROMISING = 0.55  # of a carrier's threshold; unmarked speech is seldom above it


class StreamTrace(Protocol):
    def __call__(self, stream: str, carrier: str, t: float, evidence: Evidence, /) -> None: ...


class Progress(NamedTuple):
    t: float = 0.0
    speech_seconds: float = 0.0
    score: float = 0.0  # of the strongest carrier, where 1 is its threshold


def _work(gap: Gap) -> float:
    return min(gap.seconds, HEARD_GAP_SECONDS)


class Inlet:
    """Where a source puts one stream's audio. Nothing here blocks or scores."""

    def __init__(self, owner: StreamSet, stream: str, call_id: str | None) -> None:
        self.stream = stream
        self.call_id = call_id
        self.pending_seconds = 0.0
        self.closed = False
        self.undecodable_cause: str | None = None
        self.reported = Progress()  # set where another process does the scoring
        self._owner = owner
        self._queue: deque[Audio | Gap] = deque()
        self._gap_work = 0.0  # seconds of silence that the queued gaps will be scored as
        self._input = PcmInput()

    def write(self, pcm: Pcm, sample_rate: int) -> None:
        """Queue mono audio or, if scoring is too far behind, count it as dropped."""
        audio = self._input.floats(pcm)
        seconds = len(audio) / checked_rate(sample_rate)
        if self.closed or not seconds:
            return
        behind = self._owner.pending_seconds > SHARED_BACKLOG_SECONDS
        behind = behind and self.pending_seconds > OWN_BACKLOG_SECONDS
        if behind or self._gap_work > SHARED_BACKLOG_SECONDS:
            self.gap(seconds, "dropped")
            return
        self._queue.append(Audio(audio, sample_rate))
        self._account(seconds)

    def gap(self, seconds: float, cause: GapCause) -> None:
        """Time without audio: `lost` by the network, `dropped` by us, or the sender's `silence`."""
        if self.closed or seconds <= 0:
            return
        # Gaps in a row merge by cause, so they cannot grow a queue that refuses audio.
        for back in range(1, min(3, len(self._queue)) + 1):
            earlier = self._queue[-back]
            if not isinstance(earlier, Gap):
                break
            if earlier.cause == cause:
                self._gap_work -= _work(earlier)
                earlier.seconds += seconds
                self._gap_work += _work(earlier)
                return
        self._queue.append(gap := Gap(seconds, cause))
        self._gap_work += _work(gap)

    def undecodable(self, cause: str) -> None:
        """Some audio could not be decoded, so the verdict cannot be `unmarked`."""
        self.undecodable_cause = self.undecodable_cause or cause

    def close(self) -> None:
        """End the stream. Its summary follows the audio still queued; later audio is ignored."""
        self.closed = True

    @property
    def progress(self) -> Progress:
        if "_state" not in self.__dict__:
            return self.reported
        state = self._state
        return Progress(state.seconds, state.speech_seconds, state.score)

    @property
    def promising(self) -> bool:
        """Whether a mark shows, or is about to."""
        return "_state" in self.__dict__ and self._state.score > _PROMISING

    @cached_property
    def _state(self) -> Stream:
        """Built by the scoring side, so that opening a stream costs the event loop nothing."""
        owner = self._owner
        trace = partial(owner.trace, self.stream) if owner.trace else None
        return Stream(owner.carriers, owner.keyring, self.stream, self.call_id, trace)

    def _account(self, seconds: float) -> None:
        self.pending_seconds += seconds
        self._owner.pending_seconds += seconds

    def _take(self) -> list[Audio | Gap]:
        items: list[Audio | Gap] = []
        seconds = gap_work = 0.0
        while self._queue and seconds + gap_work < ROUND_SECONDS:
            items.append(item := self._queue.popleft())
            if isinstance(item, Audio):
                if len(item.samples) > (most := 2 * ROUND_SECONDS * item.sample_rate):
                    self._queue.appendleft(Audio(item.samples[most:], item.sample_rate))
                    item.samples = item.samples[:most]
                seconds += len(item.samples) / item.sample_rate
            else:
                gap_work += _work(item)
        self._gap_work -= gap_work
        self._account(-seconds if self._queue else -self.pending_seconds)
        return items


class OpenStream(Protocol):
    def __call__(self, stream: str, call_id: str | None = None) -> Inlet: ...


@dataclass(slots=True)
class Round:
    """Work taken from the inlets. It may run on another thread, one round at a time."""

    work: list[tuple[Inlet, list[Audio | Gap]]] = field(default_factory=list)
    ending: list[Inlet] = field(default_factory=list)
    more: bool = False  # some inlet still has audio queued

    def run(self) -> list[Event]:
        events: list[Event] = []
        for first in range(0, len(self.work), _BATCH_STREAMS):
            states = []
            for inlet, items in self.work[first : first + _BATCH_STREAMS]:
                states.append(state := inlet._state)
                state.call_id = inlet.call_id
                state.queue.extend(items)
            advance(states)
            for state in states:
                events += state.take_events()
        for inlet in self.ending:
            inlet._state.undecodable = inlet.undecodable_cause
            events += inlet._state.finish()
        return events


class StreamSet:
    def __init__(
        self,
        keys: Iterable[Key] = (),
        *,
        carrier: CarrierChoices = None,
        weights: Weights = None,
        device: str = "auto",
        plain_bits: bool = False,
        trace: StreamTrace | None = None,
    ) -> None:
        self.keyring = Keyring.of(keys)
        self.carriers = reading_carriers(carrier, weights, device, plain_bits)
        self.trace = trace
        self.pending_seconds = 0.0
        self._inlets: list[Inlet] = []
        self._closed = False

    def __len__(self) -> int:
        """Streams whose summary is still to come."""
        return len(self._inlets)

    def open(self, stream: str, call_id: str | None = None) -> Inlet:
        if self._closed:
            raise LaidlineError("no stream can be opened after close()")
        self._inlets.append(inlet := Inlet(self, stream, call_id))
        return inlet

    def take(self, only: Callable[[Inlet], bool] | None = None) -> Round:
        taken = Round()
        for inlet in self._inlets:
            if (inlet._queue or inlet.closed) and (only is None or only(inlet)):
                taken.work.append((inlet, inlet._take()))
                if inlet._queue:
                    taken.more = True
                elif inlet.closed:
                    taken.ending.append(inlet)
        if taken.ending:
            ended = set(taken.ending)
            self._inlets = [inlet for inlet in self._inlets if inlet not in ended]
        return taken

    def score(self) -> list[Event]:
        """Score all that is queued, on this thread."""
        events: list[Event] = []
        while True:
            taken = self.take()
            events += taken.run()
            if not taken.more:
                return events

    def end_all(self) -> None:
        self._closed = True
        for inlet in self._inlets:
            inlet.close()

    def close(self) -> list[Event]:
        """End every stream, and return the remaining events with a summary for each."""
        self.end_all()
        return self.score()
