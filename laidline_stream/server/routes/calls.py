"""Calls by their id: the list, one call, its verdict, and ending it."""

import asyncio
from contextlib import suppress

from aiohttp import web

from laidline_stream.base.errors import LaidlineError
from laidline_stream.ledger import LedgerError
from laidline_stream.ledger.tables import Row
from laidline_stream.reading.verdict import PRECEDENCE, Findings, judge
from laidline_stream.server.board import CallRecord
from laidline_stream.server.hub import Hub
from laidline_stream.server.routes.requests import cursor_in, search_in, whole_number

MAX_PAGE = 2000
MAX_WAIT_SECONDS = 300

_LOOK_SECONDS = 1.0  # a wait wakes at each event, and this often to see if its client has left
_CUT_OFF = "this stream has no summary: another server is reading it, or was killed"


def verdict_of(call: Row, party: str | None) -> Row:
    """The first verdict by precedence, of all streams or of one party's."""
    streams = [stream for stream in call["streams"] if party in (None, stream["party"])]
    unfinished = {"verdict": judge(Findings(abandoned=True))[0], "cause": _CUT_OFF}
    chosen = min(
        (stream if stream["verdict"] else stream | unfinished for stream in streams),
        key=lambda stream: PRECEDENCE.index(stream["verdict"]),
        default=dict(zip(("verdict", "cause"), judge(Findings()), strict=True)),
    )
    told = ("verdict", "issuer", "id", "cause", "stream", "party")
    return {**{name: chosen.get(name) for name in told}, "live": call["live"], "key": call["key"]}


def _wait_seconds(request: web.Request) -> float:
    with suppress(ValueError):
        if 0 <= (seconds := float(request.query.get("wait") or 0)) <= MAX_WAIT_SECONDS:
            return seconds
    raise LaidlineError(f"wait must be a number of seconds, from 0 to {MAX_WAIT_SECONDS}")


def _found(call: Row | None) -> Row:
    if not call:
        raise web.HTTPNotFound(text="no such call")
    return call


class Calls:
    def __init__(self, hub: Hub) -> None:
        self._hub = hub

    def routes(self) -> list[web.RouteDef]:
        return [
            web.get("/calls", self._list),
            web.get("/calls/{call_id:.+}/verdict", self._verdict),
            web.get("/calls/{call_id:.+}", self._one),
            web.delete("/calls/{call_id:.+}", self._end),
        ]

    async def _list(self, request: web.Request) -> web.Response:
        hub, most = self._hub, min(whole_number(request, "limit", 100), MAX_PAGE)
        page = await hub.history.page(search_in(request), cursor_in(request), most)
        return web.json_response(
            {
                "run": hub.ledger.run,
                "active": hub.active,
                "carriers": [carrier.name for carrier in hub.streams.carriers],
                "issuers": hub.streams.keyring.issuers,
                "calls": page.calls,
                "next": page.next,
                "ledger_trouble": page.trouble,
            }
        )

    async def _one(self, request: web.Request) -> web.Response:
        call = await self._hub.history.by_id(request.match_info["call_id"], uploads=True)
        return web.json_response(_found(call))

    async def _end(self, request: web.Request) -> web.Response:
        """Answers once the verdicts are in."""
        hub, call_id = self._hub, request.match_info["call_id"]
        call = hub.board.latest(call_id)
        if not (call and call.live):
            upload = hub.board.latest(call_id, upload=True)
            call = upload if upload and upload.live else None
        if not call:
            return await self._one(request)
        await hub.read_kept_back(call.entries)
        await hub.end_calls((c for c in hub.calls if c.call_id == call_id), "ended by request")
        for entry in list(call.entries):
            if entry.inlet:
                entry.inlet.close()
            await entry.ended.wait()
        return web.json_response(call.to_dict(None))

    async def _verdict(self, request: web.Request) -> web.Response:
        hub, call_id = self._hub, request.match_info["call_id"]
        party, loop = request.query.get("party") or None, asyncio.get_running_loop()
        deadline = loop.time() + _wait_seconds(request)

        async def change() -> bool:
            if (left := deadline - loop.time()) <= 0 or request.transport is None:
                return False
            with suppress(TimeoutError):
                await asyncio.wait_for(hub.board.changed.wait(), min(left, _LOOK_SECONDS))
            return True

        call: CallRecord | None = hub.board.latest(call_id)
        if not (call and call.live):
            failure = None
            try:
                stored = await hub.history.by_id(call_id)
            except LedgerError as error:
                stored, failure = None, error
            call = hub.board.latest(call_id)  # it may have begun meanwhile
            if stored and not (call and call.live):
                return web.json_response(verdict_of(stored, party))
            # A call flow may ask just before its audio is sent here.
            while not (call := hub.board.latest(call_id)):
                if hub.draining or not await change():
                    raise failure or web.HTTPNotFound(text="no such call")
        while call.live and not any(e.is_decided for e in call.entries if party in (None, e.party)):
            if not await change():
                break
        return web.json_response(verdict_of(call.to_dict(), party))
