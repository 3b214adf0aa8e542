"""Calls as one list: live ones from the board, and the rest from the ledger."""

import asyncio
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace

from laidline_stream.ledger import Ledger, LedgerError, Search
from laidline_stream.ledger.record import Kind
from laidline_stream.ledger.tables import Row
from laidline_stream.ledger.threads import off_loop
from laidline_stream.server.board import LATEST_EVENTS, UPLOAD, Board, CallRecord

ANSWER_SECONDS = 5.0

_AMONG_LIVE = "live-"  # starts a cursor that has not reached the ledger yet


@dataclass(frozen=True, slots=True)
class Page:
    calls: list[Row]
    next: str | None
    trouble: str | None  # why only the calls still in memory were searched


class History:
    def __init__(self, ledger: Ledger, board: Board) -> None:
        self._ledger, self._board = ledger, board

    async def ask[*Args, T](self, question: Callable[[*Args], T], *args: *Args) -> T:
        """Of the ledger, once it holds all that has happened. Raises `LedgerError`."""
        if not await self._ledger.kept():
            raise LedgerError(self._ledger.writer.trouble or "the ledger is slow to answer")
        return await self.ask_now(question, *args)

    @staticmethod
    async def ask_now[*Args, T](question: Callable[[*Args], T], *args: *Args) -> T:
        with suppress(TimeoutError):
            return await asyncio.wait_for(off_loop(question, *args), ANSWER_SECONDS)
        raise LedgerError("the ledger is slow to answer")

    async def page(
        self, search: Search, cursor: str | None, most: int, last_events: int | None = LATEST_EVENTS
    ) -> Page:
        """Live calls, then ended ones, each newest first."""
        live = dict(self._board.live_calls)

        def matching(calls: Sequence[CallRecord], search: Search, most: int) -> list[Row]:
            found: list[Row] = []
            for call in sorted(calls, key=lambda call: call.record.key, reverse=True):
                if len(found) == most:
                    break
                if (call.entries or call.names) and search.matches(
                    view := call.to_dict(last_events)
                ):
                    found.append(view)
            return found

        calls, trouble = [], None
        if not cursor or cursor.startswith(_AMONG_LIVE):
            among = replace(search, before=cursor and cursor.removeprefix(_AMONG_LIVE))
            calls, cursor = matching(list(live.values()), among, most + 1), None
        if (room := most + 1 - len(calls)) > 0:
            search = replace(search, before=cursor)
            try:
                calls += await self.ask(self._ledger.find, search, room, last_events, live)
            except LedgerError as error:
                ended = [c for c in self._board.ended_calls() if c.record.key not in live]
                calls, trouble = calls + matching(ended, search, room), str(error)
        if len(calls) <= most or not most:
            return Page(calls[:most], None, trouble)
        last = calls[most - 1]
        return Page(calls[:most], (_AMONG_LIVE if last["live"] else "") + last["key"], trouble)

    async def by_key(self, key: str) -> Row | None:
        if call := self._board.live_calls.get(key):
            return call.to_dict(None)
        ended = next((c for c in self._board.ended_calls() if c.record.key == key), None)
        return await self._or_remembered(lambda: self._ledger.get(key), ended)

    async def by_id(self, call_id: str, uploads: bool = False) -> Row | None:
        """The latest call with this id. An upload answers only if asked for, and for no call."""
        if (call := self._board.latest(call_id)) and call.live:
            return call.to_dict(None)
        upload = self._board.latest(call_id, upload=True) if uploads else None
        kinds: list[Kind] = ["call", UPLOAD] if uploads else ["call"]
        found = await self._or_remembered(
            lambda: self._ledger.latest(call_id, kinds), call or upload
        )
        if upload and upload.live and not (found and found["kind"] == "call"):
            return upload.to_dict(None)
        return found

    async def _or_remembered(
        self, question: Callable[[], Row | None], remembered: CallRecord | None
    ) -> Row | None:
        try:
            return await self.ask(question)
        except LedgerError:
            if not remembered:
                raise
            return remembered.to_dict(None)
