"""A marker for the event loop: it never raises, never loses audio and never holds the loop."""

import asyncio
import os
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any, Protocol

import numpy as np
from numpy.typing import NDArray

from laidline_stream.ledger.unmarked import Unmarked
from laidline_stream.marking.marker import Marker

type Samples = NDArray[Any]  # (samples, channels), int16 or float

RETRY_SECONDS = 2.0  # of audio passed through after a failure, unless the turn ends first
STUCK_SECONDS = 5.0  # a thread that takes this long over one slice has failed

# Not the loop's default executor, where marking would hold up name lookups.
_THREADS = ThreadPoolExecutor(os.cpu_count(), "laidline-marking")


class Owner(Protocol):
    ready: bool  # until then, audio passes through
    threaded: bool
    unmarked: Unmarked

    def new_marker(self, sample_rate: int, clock: Callable[[], float]) -> Marker: ...

    def failed(self, error: Exception) -> None: ...


class SafeMarker:
    """Returns each sample once and in order: marked or, after a failure, as it came.

    Await one call at a time, and flush before the rate, type or channel count changes.
    """

    def __init__(self, owner: Owner, clock: Callable[[], float]) -> None:
        self._owner, self._clock = owner, clock
        self._now = 0.0  # read once a step, since channels dated apart would spoil a downmix
        self._markers: list[Marker] = []  # one a channel; they agree, so a downmix still reads
        self._held: Samples = np.empty((0, 1), np.int16)  # as it came
        self._rate = 1
        self._resting_seconds = 0.0
        self._discards = self._discards_done = 0

    async def feed(self, audio: Samples, sample_rate: int) -> Samples:
        if sample_rate != self._rate or audio.shape[1] != len(self._markers):
            self._markers, self._rate = [], sample_rate
        self._held = np.concatenate((self._held, audio)) if len(self._held) else audio
        if self._resting_seconds > 0 or not self._owner.ready:
            self._resting_seconds -= len(audio) / sample_rate
            return self._pass_through()
        return await self._run(lambda marker, channel: marker.feed(audio[:, channel]))

    async def flush(self) -> Samples:
        tail = await self._run(lambda marker, _: marker.flush()) if len(self._held) else self._held
        self._resting_seconds = 0.0
        return tail

    def discard(self) -> None:
        """Safe during `feed` or `flush`, which then return nothing."""
        self._held = self._held[:0]
        self._resting_seconds = 0.0
        self._discards += 1

    async def _run(self, step: Callable[[Marker, int], Any]) -> Samples:
        # The markers are out while they work, so a failure or a cancellation abandons them.
        markers, self._markers = self._markers, []
        rate, channels, discards = self._rate, self._held.shape[1], self._discards
        stale, self._discards_done = discards != self._discards_done, discards

        def work() -> Samples:
            self._now = self._clock()
            if not markers:
                markers.extend(
                    self._owner.new_marker(rate, lambda: self._now) for _ in range(channels)
                )
            elif stale:
                for marker in markers:
                    marker.discard()
            columns = [step(marker, channel) for channel, marker in enumerate(markers)]
            marked: Samples = columns[0][:, None] if channels == 1 else np.stack(columns, axis=1)
            return marked

        try:
            if self._owner.threaded:
                async with asyncio.timeout(STUCK_SECONDS):
                    marked = await asyncio.get_running_loop().run_in_executor(_THREADS, work)
            else:
                marked = work()
        except Exception as error:
            self._owner.failed(error)
            self._resting_seconds = RETRY_SECONDS
            return self._pass_through()
        self._markers = markers
        if discards != self._discards:
            return marked[:0]
        self._held = self._held[len(marked) :]
        self._owner.unmarked.marked(len(marked) / rate)
        return marked

    def _pass_through(self) -> Samples:
        audio, self._held = self._held, self._held[:0]
        self._owner.unmarked.passed(len(audio) / self._rate)
        return audio
