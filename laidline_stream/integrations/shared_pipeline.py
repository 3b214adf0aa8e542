"""One scoring pipeline for all the calls on an event loop that read with the same settings."""

import asyncio
import contextvars
from collections.abc import Callable, Hashable, Iterable
from typing import ClassVar

from laidline_stream.live.pipeline import Pipeline
from laidline_stream.payload.keys import Key, Keyring
from laidline_stream.streams import ReadingOptions

type OnFailure = Callable[[Exception], None]  # scoring has stopped, and no summary will come


class SharedPipeline:
    """It starts with its first call and ends with its last, so it leaves no task behind."""

    _running: ClassVar[dict[Hashable, SharedPipeline]] = {}

    @classmethod
    def join(
        cls, keys: Iterable[Key], options: ReadingOptions, on_failure: OnFailure
    ) -> SharedPipeline:
        """Pair with `leave`. `keys` is a keyring, which is not copied, or a frozen set."""
        hashable = [tuple(v) if isinstance(v, list) else v for v in options.values()]
        identity = (asyncio.get_running_loop(), keys, *options, *hashable)
        if identity not in cls._running:
            cls._running[identity] = cls(identity, Keyring.of(keys), options)
        shared = cls._running[identity]
        shared._on_failure.append(on_failure)
        return shared

    def __init__(self, identity: Hashable, keys: Keyring, options: ReadingOptions) -> None:
        self._identity = identity
        self.pipeline = Pipeline(keys, **options)
        self._on_failure: list[OnFailure] = []  # one for each call
        self._started = asyncio.Event()
        # In no call's context: it must not keep the first call's traces and log fields.
        self._task = asyncio.create_task(self._run(), context=contextvars.Context())

    async def started(self) -> None:
        await self._started.wait()

    async def leave(self, on_failure: OnFailure) -> None:
        self._on_failure.remove(on_failure)
        if not self._on_failure:
            self._retire()
            self._task.cancel()
            await asyncio.wait([self._task])

    def _retire(self) -> None:
        if self._running.get(self._identity) is self:
            del self._running[self._identity]

    async def _run(self) -> None:
        try:
            async with self.pipeline:
                self._started.set()
                await self.pipeline.wait_closed()
        except Exception as error:
            self._retire()  # the next call starts a sound one
            self._started.set()
            for tell in self._on_failure:
                tell(error)
