"""Hands each event to every reader, and waits for none of them."""

import asyncio
from collections import deque
from collections.abc import AsyncIterator, Callable, Iterator
from contextlib import contextmanager

from laidline_stream.base.events import Event


class Subscription:
    """Iterate for events, until the feed closes. Past `limit` unread, new ones are missed."""

    def __init__(self, limit: int) -> None:
        self.missed = 0
        self.closed = False
        self._limit = limit
        self._events: deque[Event] = deque()
        self._changed = asyncio.Event()

    def put(self, event: Event) -> bool:
        if len(self._events) >= self._limit:
            self.missed += 1
            return False
        self._events.append(event)
        self._changed.set()
        return True

    def close(self) -> None:
        self.closed = True
        self._changed.set()

    def __aiter__(self) -> AsyncIterator[Event]:
        return self

    async def __anext__(self) -> Event:
        while not self._events:
            if self.closed:
                raise StopAsyncIteration
            self._changed.clear()
            await self._changed.wait()
        return self._events.popleft()


class Feed:
    def __init__(self, on_missed: Callable[[], object]) -> None:
        self._on_missed = on_missed
        self._subscriptions: set[Subscription] = set()

    def __len__(self) -> int:
        return len(self._subscriptions)

    @contextmanager
    def subscribe(self, limit: int) -> Iterator[Subscription]:
        self._subscriptions.add(subscription := Subscription(limit))
        try:
            yield subscription
        finally:
            self._subscriptions.remove(subscription)

    def publish(self, event: Event) -> None:
        for subscription in self._subscriptions:
            if not subscription.put(event):
                self._on_missed()

    def close(self) -> None:
        for subscription in self._subscriptions:
            subscription.close()
