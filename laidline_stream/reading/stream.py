"""One stream's timeline: its audio and gaps go to each carrier's lane, and a verdict comes out."""

from collections import Counter, defaultdict, deque
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, Literal

import numpy as np

from laidline_stream import carriers
from laidline_stream.base.arrays import Floats
from laidline_stream.base.events import Event, Summary, Verdict
from laidline_stream.carriers.base import Carrier
from laidline_stream.payload.keys import Keyring
from laidline_stream.reading.lane import MAX_WRITE_SECONDS, Lane, Trace, score_lanes

GapCause = Literal["lost", "dropped", "silence"]

# A gap is heard as silence, which keeps the mark aligned. Past this it only moves the clock.
HEARD_GAP_SECONDS = 4
LEAST_SPEECH_SECONDS = 1.5  # "unmarked" needs at least this much
MOST_DROPPED, MOST_LOST = 0.05, 0.5  # and no greater share of the audio missing than these


@dataclass(slots=True)
class Audio:
    samples: Floats
    sample_rate: int


@dataclass(slots=True)
class Gap:
    seconds: float
    cause: GapCause


class Stream:
    def __init__(
        self,
        chosen: Sequence[Carrier[Any]],
        keyring: Keyring,
        name: str,
        call_id: str | None,
        trace: Trace | None,
        sample_rate: int = 8000,
    ) -> None:
        self.name = name
        self.call_id = call_id
        self.lanes = [Lane(carrier, keyring, name, trace) for carrier in chosen]
        self.queue: deque[Audio | Gap] = deque()
        self.undecodable: str | None = None
        self._rate = sample_rate
        self._samples: Counter[int] = Counter()  # by rate; whole numbers add up exactly
        self._gaps: defaultdict[GapCause, float] = defaultdict(float)
        self._heard_gap = 0  # samples of silence since the last audio

    @property
    def seconds(self) -> float:
        return sum(count / rate for rate, count in self._samples.items())

    @property
    def speech_seconds(self) -> float:
        return self.lanes[0].reader.speech_seconds

    @property
    def score(self) -> float:
        """Of the strongest carrier, where 1 is its threshold."""
        return max([lane.score / lane.carrier.threshold for lane in self.lanes])

    def fill(self) -> None:
        """Move as much from the queue to the lanes as their rings are sure to hold."""
        room = float(MAX_WRITE_SECONDS)
        while self.queue:
            item = self.queue[0]
            if isinstance(item, Gap):
                if room < MAX_WRITE_SECONDS:
                    return
                self._fill_gap(item)
                room = 0
                continue
            fits = int(room * item.sample_rate)
            if not fits:
                return
            audio, item.samples = item.samples[:fits], item.samples[fits:]
            if not len(item.samples):
                self.queue.popleft()
            if len(audio):
                self._rate, self._heard_gap = item.sample_rate, 0
                self._write(audio)
                room -= len(audio) / self._rate

    def _fill_gap(self, gap: Gap) -> None:
        """The lanes hold no whole block now, so a leap lands at the same place for any chunking."""
        samples = round(gap.seconds * self._rate)
        heard = min(samples, HEARD_GAP_SECONDS * self._rate - self._heard_gap)
        if heard:
            self._write(np.zeros(heard, np.float32))
            self._heard_gap += heard
        else:
            self._samples[self._rate] += samples
            for lane in self.lanes:
                lane.leap(samples / self._rate)
        passed = (heard or samples) / self._rate
        self._gaps[gap.cause] += passed
        gap.seconds -= passed
        if heard in (0, samples):
            self.queue.popleft()

    def _write(self, audio: Floats) -> None:
        self._samples[self._rate] += len(audio)
        for lane in self.lanes:
            lane.write(audio, self._rate)

    def take_events(self) -> list[Event]:
        events: list[Event] = []
        for lane in self.lanes:
            if lane.events:
                events += (replace(event, call_id=self.call_id) for event in lane.events)
                lane.events.clear()
        events.sort(key=lambda event: event.t)
        return events

    def finish(self) -> list[Event]:
        for lane in self.lanes:
            lane.finish(self.seconds)
        return [*self.take_events(), self._summary()]

    def _summary(self) -> Summary:
        payloads = [p for lane in self.lanes if (p := lane.reader.last_payload)]
        payload = max(payloads, key=lambda event: event.t, default=None)
        marked = [lane.carrier.name for lane in self.lanes if lane.reader.ever_present]
        verdict, cause = ("verified" if payload else "present", None) if marked else self._no_mark()
        covered = tuple(lane.carrier.name for lane in self.lanes)
        return Summary(
            stream=self.name,
            t=round(self.seconds, 3),
            carrier=payload.carrier if payload else next(iter(marked), None),
            call_id=self.call_id,
            verdict=verdict,
            carriers=covered,
            unchecked=tuple(name for name in carriers.NAMES if name not in covered),
            speech_seconds=round(self.speech_seconds, 1),
            lost_seconds=round(self._gaps["lost"], 3),
            dropped_seconds=round(self._gaps["dropped"], 3),
            cause=cause,
            issuer=payload.issuer if payload else None,
            id=payload.id if payload else None,
        )

    def _no_mark(self) -> tuple[Verdict, str | None]:
        sent = self.seconds - self._gaps["silence"]
        if self.undecodable:
            return "undecodable", self.undecodable
        if self._gaps["dropped"] > MOST_DROPPED * sent > 0:
            return "insufficient", "audio was dropped because scoring fell behind"
        if self._gaps["lost"] > MOST_LOST * sent > 0:
            return "insufficient", "most of the audio was lost in the network"
        if self.speech_seconds < LEAST_SPEECH_SECONDS:
            return "insufficient", "too little speech"
        return "unmarked", None


def advance(streams: Sequence[Stream]) -> None:
    """Score all that is queued, batched across the streams."""
    while streams := [stream for stream in streams if stream.queue]:
        for stream in streams:
            stream.fill()
        score_lanes(lane for stream in streams for lane in stream.lanes)
