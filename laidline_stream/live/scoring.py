"""Where a pipeline's rounds are scored: by default, on one thread."""

import asyncio
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Protocol

from laidline_stream.reading.scorer import Outcome
from laidline_stream.streams import StreamSet

type Report = Callable[[list[Outcome], bool], None]  # with True, the next round starts at once


class Scoring(Protocol):
    async def start(self, streams: StreamSet, report: Report) -> None: ...

    async def score(self) -> None:
        """Take a round from the streams. Its report may come after this returns."""

    async def stop(self) -> None: ...


class ScoringThread:
    async def start(self, streams: StreamSet, report: Report) -> None:
        self._streams, self._report = streams, report
        self._thread = ThreadPoolExecutor(1, "laidline-scoring")

    async def score(self) -> None:
        portions, more = self._streams.take(live=True)
        batches, loop = self._streams.scorer.score(portions), asyncio.get_running_loop()
        left = len(portions)
        while left:
            outcomes = await loop.run_in_executor(self._thread, next, batches)
            left -= len(outcomes)
            self._report(outcomes, more)

    async def stop(self) -> None:
        self._thread.shutdown(wait=False)
