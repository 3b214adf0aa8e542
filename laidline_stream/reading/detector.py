"""Reads one stream of audio that the caller feeds."""

import operator
import time
from collections.abc import Callable, Iterable

import numpy as np

from laidline_stream.audio.pcm import PcmInput, checked_rate
from laidline_stream.base.arrays import Floats, Pcm
from laidline_stream.base.errors import LaidlineError
from laidline_stream.base.events import Event
from laidline_stream.carriers import CarrierChoices, Models, Weights
from laidline_stream.payload.keys import Key, Keyring
from laidline_stream.reading.lane import Trace
from laidline_stream.reading.questions import Issuers
from laidline_stream.reading.settings import ReaderSettings
from laidline_stream.reading.stream import Stream, advance
from laidline_stream.reading.timeline import Audio, Gap


class Detector:
    """Reads one mono stream, in fixed memory. Events do not depend on how it is cut into chunks.

    Weights are shared between detectors; one detector belongs to one thread at a time.
    """

    def __init__(
        self,
        keys: Iterable[Key],
        sample_rate: int,
        *,
        carrier: CarrierChoices = None,
        weights: Weights = None,
        device: str = "auto",
        plain_bits: bool = False,
        max_age: float | None = None,
        clock: Callable[[], float] = time.time,
        trust: Issuers | None = None,
        stream: str = "audio",
        call_id: str | None = None,
        trace: Trace | None = None,
    ) -> None:
        self.sample_rate = checked_rate(sample_rate)
        chosen = Models(carrier, weights, device, plain_bits).for_reading()
        settings = ReaderSettings(chosen, Keyring.of(keys), max_age, clock, trust)
        self._stream = Stream(settings, stream, call_id, trace, self.sample_rate)
        self._input = PcmInput()
        self._closed = False
        self._chunks: list[Floats] = []  # too few to bring an event
        self._wanted = 0

    def feed(self, pcm: Pcm) -> list[Event]:
        """Take any length of float32, int16 or s16le bytes; return the events it completes."""
        if len(audio := self._input.floats(pcm)):
            self._chunks.append(audio)
            self._wanted -= len(audio)
        return [] if self._wanted > 0 else self._take()

    def skip(self, n_samples: int) -> list[Event]:
        """Account for audio that the network lost, so that the mark stays aligned."""
        if operator.index(n_samples) < 0:
            raise LaidlineError(f"skip() takes a count of samples, got {n_samples}")
        return self._take(Gap(n_samples / self.sample_rate, "lost"))

    def close(self) -> list[Event]:
        """End the stream: its last events, then a `Summary`. Closing again returns nothing."""
        if self._closed:
            return []
        events, self._closed, self._wanted = self._take(), True, 0
        return events + self._stream.finish()

    def _take(self, *gap: Gap) -> list[Event]:
        stream, chunks, self._chunks = self._stream, self._chunks, []
        if self._closed:
            raise LaidlineError("this detector is closed; make a new one for a new stream")
        if not stream.failure:  # which the summary names
            if chunks:
                audio = chunks[0] if len(chunks) == 1 else np.concatenate(chunks)
                stream.queue.append(Audio(audio, self.sample_rate))
            stream.queue.extend(gap)
            advance([stream])
        self._wanted = int(stream.wanted_seconds * self.sample_rate)
        return stream.take_events()
