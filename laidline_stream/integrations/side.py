"""The start and end of a call's marking or reading: each runs once, whoever asks for it first."""

import asyncio
from collections.abc import Awaitable, Callable

from laidline_stream.base.errors import LaidlineError
from laidline_stream.integrations.failures import Failures, Stage

# A call waits no longer for its models: Pipecat gives up on a pipeline's setup after 20 s.
START_SECONDS = 15.0


class Side:
    def __init__(
        self,
        stage: Stage,
        load: Callable[[], Awaitable[None]],
        finish: Callable[[], Awaitable[None]],
        failures: Failures,
    ) -> None:
        self._stage = stage
        self._load, self._finish = load, finish
        self._failures = failures
        self._loading: asyncio.Future[None] | None = None
        self._starting: asyncio.Task[None] | None = None
        self._stopping: asyncio.Task[None] | None = None

    @property
    def begun(self) -> bool:
        return self._starting is not None

    @property
    def running(self) -> bool:
        return self.begun and not (self._stopping and self._stopping.done())

    async def start(self) -> None:
        if self._stopping:
            raise LaidlineError("this call is closed; make a new BotCall for each call")
        if not self._starting:
            self._loading = asyncio.ensure_future(self._load())
            self._starting = asyncio.create_task(self._wait_for(self._loading))
        await asyncio.shield(self._starting)

    async def stop(self) -> None:
        self._stopping = self._stopping or asyncio.create_task(self._stop())
        await asyncio.shield(self._stopping)

    async def _wait_for(self, loading: asyncio.Future[None]) -> None:
        await asyncio.wait([loading], timeout=START_SECONDS)
        if not loading.done():
            late = f"not ready after {START_SECONDS:g} s, so it begins late; call warm_up() first"
            self._failures.report(self._stage, TimeoutError(late))

    async def _stop(self) -> None:
        if self._loading:
            self._loading.cancel()
            await asyncio.wait([self._loading])
        await self._finish()
