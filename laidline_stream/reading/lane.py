"""One carrier's view of one stream, and the scoring of many such views together."""

from collections import defaultdict
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np

from laidline_stream.audio.resample import Resampler
from laidline_stream.base.arrays import Floats
from laidline_stream.base.events import Event
from laidline_stream.carriers.base import Carrier, Evidence
from laidline_stream.reading.announcer import Announcer
from laidline_stream.reading.echo import EchoFilter, OwnVoice
from laidline_stream.reading.settings import ReaderSettings
from laidline_stream.reading.spans import Spans
from laidline_stream.reading.witness import Witness

type Trace = Callable[[str, float, Evidence], None]  # carrier, t, evidence

_JUDGING_SECONDS = 0.5  # of a carrier's patience, spent before it knows
_LOOKAHEAD_SECONDS = 0.1  # silence that ends a stream, so that its last audio is scored too


class Lane:
    """resampler -> whole blocks -> scanner -> announcer -> echo filter and witness"""

    def __init__(
        self,
        carrier: Carrier[Any],
        settings: ReaderSettings,
        stream: str,
        own: OwnVoice,
        spans: Spans,
        trace: Trace | None,
    ) -> None:
        self.carrier = carrier
        self.scanner = carrier.scanner()
        self._announcer = Announcer(self.scanner, settings.keyring, stream, carrier.name)
        self.filter = EchoFilter(own, lag=max(1.0, 4 * carrier.block / carrier.sample_rate))
        self.witness = Witness(carrier, settings, spans, own)
        self._own, self._spans = own, spans
        self._counts_speech = carrier is settings.carriers[0]
        self.fault: Exception | None = None
        self.held = 0  # samples that wait to be scored
        self._pieces: list[Floats] = []
        self.events: list[Event] = []
        self.score = self.peak = 0.0
        self._trace = trace
        self._rate = carrier.sample_rate
        self._resampler = Resampler(self._rate, self._rate)
        self._scored_samples = 0
        self._skipped_seconds = self._scored_to = 0.0
        self._end = float("inf")

    @property
    def wanted_seconds(self) -> float:
        """Less audio than this cannot bring an event, so it may wait to be scored with more."""
        block, rate = self.carrier.block, self.carrier.sample_rate
        seconds = min(self._announcer.wanted_seconds, self.witness.wanted_seconds)
        blocks = max(1, int(min(self.scanner.wanted_blocks, seconds * rate / block)))
        return (blocks * block - self.held - 1) / rate

    def write(self, audio: Floats, sample_rate: int) -> None:
        if sample_rate != self._rate:
            self._hold(self._resampler.flush())
            self._rate = sample_rate
            self._resampler = Resampler(sample_rate, self.carrier.sample_rate)
        self._hold(self._resampler.feed(audio))

    def _hold(self, audio: Floats) -> None:
        self._pieces.append(audio)
        self.held += len(audio)

    def take(self, count: int) -> Floats:
        pieces = self._pieces
        audio = pieces[0] if len(pieces) == 1 else np.concatenate(pieces)
        self.held -= count
        self._pieces = [audio[count:].copy()] if self.held else []
        return audio[:count]

    def leap(self, seconds: float) -> None:
        """Move the clock on without any audio."""
        self._skipped_seconds += seconds

    def finish(self, end: float) -> None:
        self._end = end
        self._hold(self._resampler.flush())
        padded = self.held + round(_LOOKAHEAD_SECONDS * self.carrier.sample_rate)
        padded += -padded % self.carrier.block
        self._hold(np.zeros(padded - self.held, np.float32))
        score_lanes([self])
        if not self.fault:
            self._announce(self.scanner.finish(), end)
            self.events += self.witness.finish(end)

    def step(self) -> None:
        evidence = self.scanner.step()
        self._scored_samples += self.carrier.block
        t = self._scored_samples / self.carrier.sample_rate + self._skipped_seconds
        self._scored_to = t + self._resampler.lookahead_seconds  # past the end, for its padding
        t = min(self._scored_to, self._end)
        self.score = evidence.score
        if evidence.score > self.peak:
            self.peak = evidence.score
        if self._trace:
            self._trace(self.carrier.name, t, evidence)
        self._announce(evidence, t)

    def _announce(self, evidence: Evidence, t: float) -> None:
        witness, spans = self.witness, self._spans
        if evidence.speech and self._counts_speech:
            usual = spans.unmarked if self._own.is_quiet(t, t) else spans.echo
            spans.hear(t, evidence.speech, spans.mark or usual)
        events, read = self._announcer.step(evidence, t), self._announcer.settled
        self.events += self.filter.step(evidence, t, events, read)
        if evidence.present:
            spans.telling_seconds = evidence.patience - _JUDGING_SECONDS
        if self.filter.ever_held:
            self.events += witness.step(evidence, t, self._scored_to, events, read)


def score_lanes(lanes: Iterable[Lane]) -> None:
    """Score every whole block, in one batch for each carrier and length.

    It raises nothing: a lane that fails gets its `fault`, and the others go on.
    """
    batches: defaultdict[tuple[Carrier[Any], int], list[Lane]] = defaultdict(list)
    for lane in lanes:
        if blocks := lane.held // lane.carrier.block:
            batches[lane.carrier, blocks].append(lane)
    for (carrier, blocks), batch in batches.items():
        audio = np.array([lane.take(blocks * carrier.block) for lane in batch])
        try:
            carrier.score([lane.scanner for lane in batch], audio)
        except Exception as error:  # the network itself, since no stream's samples can upset it
            for lane in batch:
                lane.fault = error
            continue
        for lane in batch:
            try:
                for _ in range(blocks):
                    lane.step()
            except Exception as error:
                lane.fault = error
