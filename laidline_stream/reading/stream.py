"""One stream's audio and gaps go to each carrier's lane, and its findings come out."""

from collections import Counter, defaultdict, deque
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from laidline_stream import carriers
from laidline_stream.base.arrays import Floats
from laidline_stream.base.errors import LaidlineError, failure_cause
from laidline_stream.base.events import Event, Summary
from laidline_stream.reading import questions
from laidline_stream.reading.asking import AskingLane
from laidline_stream.reading.echo import OwnVoice
from laidline_stream.reading.lane import Lane, Trace, score_lanes
from laidline_stream.reading.settings import ReaderSettings
from laidline_stream.reading.spans import Coverage, Spans
from laidline_stream.reading.timeline import HEARD_GAP_SECONDS, Audio, Gap, GapCause, Item
from laidline_stream.reading.verdict import Findings, judge, spans_of

MAX_WRITE_SECONDS = 4  # between two scorings, which keeps memory flat
# Each change of rate needs a new filter, and rounds the audio's length up.
_RATE_CHANGES_AT_ONCE, _RATE_CHANGES_A_SECOND = 50, 10


class Stream:
    """`known` is what others know of it: an earlier scorer's findings, or a decoder's doubts."""

    def __init__(
        self,
        settings: ReaderSettings,
        name: str,
        call_id: str | None,
        trace: Trace | None,
        sample_rate: int = 8000,
    ) -> None:
        self.name = name
        self.call_id = call_id
        self.known = Findings()
        self.own = OwnVoice()
        self.spans = Spans()
        self.lanes = [
            (AskingLane if settings.trust and carrier.name == questions.CARRIER else Lane)(
                carrier, settings, name, self.own, self.spans, trace
            )
            for carrier in settings.carriers
        ]
        self._asking = next((lane for lane in self.lanes if isinstance(lane, AskingLane)), None)
        self._lanes_ended = False
        self._max_age = settings.max_age
        self._coverage, self._covered_at = Coverage(), -1.0
        self._ended = False
        self.queue: deque[Item] = deque()
        self.failure: str | None = None
        self._rate = sample_rate
        self._samples: Counter[int] = Counter()  # by rate; whole numbers add up exactly
        self._gaps: defaultdict[GapCause, float] = defaultdict(float)
        self._heard_gap = 0  # samples of silence since the last audio
        self._rate_changes_until = 0.0  # the time that the changes so far have paid for

    @property
    def seconds(self) -> float:
        return sum([count / rate for rate, count in self._samples.items()])

    @property
    def wanted_seconds(self) -> float:
        return min([lane.wanted_seconds for lane in self.lanes])

    def tell(self, known: Findings) -> None:
        if known.coverage.spans and not self.known.coverage.spans:
            self.spans.carry_on(known.coverage)
        self.known = known

    @property
    def findings(self) -> Findings:
        known, gaps, seconds = self.known, self._gaps, self.seconds
        presence, payload, foreign = known.presence, known.payload, known.foreign
        doubt, unbound = known.doubt, known.unbound
        score = peak = 0.0
        echo_heard = held = current = changed = False
        for lane in self.lanes:
            found, witness, threshold = lane.filter, lane.witness, lane.carrier.threshold
            score, peak = max(score, lane.score / threshold), max(peak, lane.peak / threshold)
            if found.ever_held:
                presence, foreign = presence or found.presence, found.foreign or foreign
                if found.payload and (not payload or found.payload.t >= payload.t):
                    payload, doubt, unbound = found.payload, witness.doubt, bool(witness.unbound)
                echo_heard, held = echo_heard or found.echo_heard, True
                current, changed = current or witness.is_current, changed or witness.changed
                witness.changed = False
        asking = behind = False
        if self._asking:
            asker = self._asking.witness
            asking, behind = asker.is_waiting, asker.is_behind
            doubt = doubt if payload else asker.doubt
        if self._ended or (payload and (changed or seconds > self._covered_at + 1)):
            self._coverage, self._covered_at = self.spans.coverage(), seconds
        return Findings(
            seconds,
            self.lanes[0].filter.speech_seconds,
            score,
            0.0 if held else peak,
            gaps["silence"],
            gaps["lost"],
            gaps["dropped"],
            presence,
            payload,
            foreign,
            self._coverage,
            doubt,
            unbound,
            current and not self._ended,
            echo_heard,
            held and not (presence or echo_heard),
            known.undecodable,
            self.failure,
            known.interrupted,
            asking=asking,
            behind=behind,
        )

    def fail(self, error: Exception) -> None:
        """End the reading of this stream alone."""
        self.queue.clear()
        self.failure = self.failure or failure_cause(error, self.name)

    def fill(self) -> None:
        """Move the next few seconds from the queue to the lanes."""
        room = float(MAX_WRITE_SECONDS)
        while self.queue:
            item = self.queue[0]
            if isinstance(item, Audio):
                if not (fits := int(room * item.sample_rate)):
                    return
                if len(audio := item.samples) > fits:
                    audio, item.samples = audio[:fits], audio[fits:]
                else:
                    self.queue.popleft()
                if len(audio):
                    if item.sample_rate != self._rate:
                        self._change_rate(item.sample_rate)
                    self._heard_gap = 0
                    self._write(audio)
                    room -= len(audio) / self._rate
            elif isinstance(item, Gap):
                if room < MAX_WRITE_SECONDS:
                    return
                self._fill_gap(item)
                room = 0
            else:
                self.own.speaks(self.seconds, item.seconds)
                self.queue.popleft()

    def _change_rate(self, rate: int) -> None:
        now, self._rate = self.seconds, rate
        self._rate_changes_until = max(self._rate_changes_until, now) + 1 / _RATE_CHANGES_A_SECOND
        if (self._rate_changes_until - now) * _RATE_CHANGES_A_SECOND > _RATE_CHANGES_AT_ONCE:
            raise LaidlineError(
                f"the sample rate changes more than {_RATE_CHANGES_A_SECOND} times a second"
            )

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
        self.queue.popleft()
        if heard not in (0, samples):
            self.queue.appendleft(Gap(gap.seconds - passed, gap.cause))

    def _write(self, audio: Floats) -> None:
        self._samples[self._rate] += len(audio)
        for lane in self.lanes:
            lane.write(audio, self._rate)

    def check_lanes(self) -> None:
        for lane in self.lanes:
            if lane.fault:
                self.fail(lane.fault)

    def take_events(self) -> list[Event]:
        events: list[Event] = []
        if self._asking and not self.failure:
            try:
                self._asking.poll()
            except Exception as error:
                self.fail(error)
        for lane in self.lanes:
            if lane.events:
                events += (replace(event, call_id=self.call_id) for event in lane.events)
                lane.events.clear()
        return events and sorted(events, key=lambda event: event.t)

    def end(self) -> bool:
        """No more audio will come. Returns whether no issuer's answer is still to come either."""
        ended, self._lanes_ended = self._lanes_ended, True
        try:
            for lane in () if self.failure or ended else self.lanes:
                lane.finish(self.seconds)
        except Exception as error:
            self.fail(error)
        self.check_lanes()
        return bool(self.failure) or not (self._asking and self._asking.witness.is_waiting)

    def finish(self) -> list[Event]:
        """The last events, ending with the summary."""
        self.end()
        self._ended = True
        return [*self.take_events(), self._summary()]

    def _summary(self) -> Summary:
        found = self.findings
        verdict, cause = judge(found)
        covered = tuple(lane.carrier.name for lane in self.lanes)
        return Summary(
            stream=self.name,
            t=round(found.t, 3),
            carrier=found.carrier,
            call_id=self.call_id,
            verdict=verdict,
            carriers=covered,
            unchecked=tuple(name for name in carriers.NAMES if name not in covered),
            speech_seconds=round(found.speech_seconds, 1),
            lost_seconds=round(found.lost_seconds, 3),
            dropped_seconds=round(found.dropped_seconds, 3),
            cause=cause,
            issuer=found.payload.issuer if found.payload else None,
            id=found.payload.id if found.payload else None,
            verified_seconds=round(found.coverage.verified, 1),
            spans=spans_of(found),
            max_age=self._max_age,
        )


def advance(streams: Sequence[Stream]) -> None:
    """Score all that is queued, batched across the streams. One's fault ends that one alone."""
    while streams := [stream for stream in streams if stream.queue and not stream.failure]:
        for stream in streams:
            try:
                stream.fill()
            except Exception as error:
                stream.fail(error)
        score_lanes(lane for stream in streams for lane in stream.lanes)
        for stream in streams:
            stream.check_lanes()
