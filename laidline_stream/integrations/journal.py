"""A bot's events about one call: kept in the ledger, and handed to whoever iterates."""

import asyncio
from collections.abc import AsyncIterator

from laidline_stream.base.events import Event
from laidline_stream.ledger import Record


class Journal:
    def __init__(self, record: Record) -> None:
        self._record = record
        self._events: list[Event] = []
        self._changed = asyncio.Event()  # replaced at each change
        self._following: asyncio.Task[None] | None = None
        self._closed = False

    def add(self, event: Event) -> None:
        self._record.add(event)
        self._events.append(event)
        self._notify()

    def follow(self, events: AsyncIterator[Event]) -> None:
        async def copy() -> None:
            async for event in events:
                self.add(event)

        self._following = asyncio.create_task(copy())

    async def close(self) -> None:
        """Call it once what is followed has ended. Later events reach only the ledger."""
        if self._following:
            await self._following
        self._closed = True
        self._notify()

    async def events(self) -> AsyncIterator[Event]:
        seen = 0
        while seen < len(self._events) or not self._closed:
            if seen < len(self._events):
                seen += 1
                yield self._events[seen - 1]
            else:
                await self._changed.wait()

    def _notify(self) -> None:
        self._changed.set()
        self._changed = asyncio.Event()
