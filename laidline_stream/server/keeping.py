"""The server's care of its ledger: reporting only what is kept, retention, and its health."""

import asyncio
import logging
import time
from collections.abc import Callable
from contextlib import suppress
from typing import Self

from laidline_stream.base.errors import LaidlineError
from laidline_stream.base.events import Event
from laidline_stream.ledger import Ledger, LedgerError, outbox
from laidline_stream.ledger.counter import ALL_IDS, LOW_SHARE
from laidline_stream.ledger.threads import off_loop
from laidline_stream.server.board import Board

CHECK_SECONDS = 5.0
TIDY_SECONDS = 600.0

log = logging.getLogger(__name__)


class Keeper:
    """Call `open`, then use it as `async with`."""

    def __init__(self, ledger: Ledger, board: Board, retention_days: float | None) -> None:
        self.readers: list[Callable[[Event], object]] = []  # get each event once it is kept
        self.ids_left: dict[int, int] = {}
        self._ledger, self._board = ledger, board
        self._retention_days = retention_days
        self._held: list[Event] = []
        self._news = asyncio.Event()
        self._failure: str | None = None
        self._checking_since: float | None = None
        self._closing = False

    @property
    def trouble(self) -> str | None:
        since = self._checking_since
        hung = since is not None and time.monotonic() - since > CHECK_SECONDS
        return self._ledger.writer.trouble or self._failure or ("no answer" if hung else None)

    @property
    def ids_are_low(self) -> bool:
        return any(left < LOW_SHARE * len(ALL_IDS) for left in self.ids_left.values())

    async def open(self) -> None:
        try:
            await off_loop(self._ledger.check)
        except LedgerError as error:
            if self._ledger.database.path:  # unlike a database server, a file will not come back
                raise LaidlineError(f"{error}; name another with --db") from None
            self._failure = str(error)
            log.warning("records will wait: %s", error)

    async def __aenter__(self) -> Self:
        self._reporting = asyncio.create_task(self._report())
        self._chores = [asyncio.create_task(chore) for chore in (self._watch(), self._tidy())]
        return self

    async def __aexit__(self, *exception: object) -> None:
        for chore in self._chores:
            chore.cancel()
        self._closing = True
        self._news.set()
        await self._reporting

    def hold(self, event: Event) -> None:
        self._held.append(event)
        self._news.set()

    async def _report(self) -> None:
        while self._held or not self._closing:
            if not self._held:
                await self._news.wait()
            self._news.clear()
            events, self._held = self._held, []
            await self._ledger.kept()
            for event in events:
                for reader in self.readers:
                    reader(event)

    async def _watch(self) -> None:
        while True:
            self._checking_since = time.monotonic()
            try:
                self.ids_left, self._failure = await off_loop(self._ledger.ids_left), None
            except LaidlineError as error:
                self._failure = str(error)
            self._checking_since = None
            await asyncio.sleep(CHECK_SECONDS)

    async def _tidy(self) -> None:
        while True:
            with suppress(LaidlineError):  # `_watch` tells of it
                if self._retention_days:
                    await self._expire(time.time() - self._retention_days * 86400)
                await off_loop(self._give_up_forsaken)
            await asyncio.sleep(TIDY_SECONDS)

    async def _expire(self, moment: float) -> None:
        self._board.forget(lambda record: (record.ended or 0) < moment)
        await off_loop(self._ledger.expire, moment, set(self._board.live_calls))

    def _give_up_forsaken(self) -> None:
        with self._ledger.database.writing() as connection:
            outbox.give_up_forsaken(connection, [box.receiver for box in self._ledger.outboxes])
