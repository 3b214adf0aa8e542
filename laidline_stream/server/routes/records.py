"""The ledger: a record by its key, exports, deletion, and webhooks that were given up."""

import json
import re
from collections.abc import Sequence

from aiohttp import web

from laidline_stream.base.errors import LaidlineError
from laidline_stream.ledger import LedgerError, outbox
from laidline_stream.ledger.tables import Row
from laidline_stream.server.export import CSV_HEAD, csv_lines
from laidline_stream.server.history import Page
from laidline_stream.server.hub import Hub
from laidline_stream.server.routes.requests import search_in, whole_number
from laidline_stream.server.webhooks import Webhook

_EXPORT_PAGE = 200
_MAX_PAGE = 1000
_TYPES = {"json": "application/json", "csv": "text/csv; charset=utf-8"}


def _format(request: web.Request) -> str:
    if (format := request.query.get("format", "json")) not in _TYPES:
        raise LaidlineError("format must be json or csv")
    return format


def _download(name: str, format: str) -> dict[str, str]:
    disposition = f'attachment; filename="{name}.{format}"'
    return {"Content-Type": _TYPES[format], "Content-Disposition": disposition}


class Records:
    def __init__(self, hub: Hub, hooks: Sequence[Webhook]) -> None:
        self._hub, self._hooks = hub, hooks

    def routes(self) -> list[web.RouteDef]:
        return [
            web.get("/records", self._export, allow_head=False),
            web.get("/records/{key:[0-9a-f]+}", self._one),
            web.delete("/records/{key:[0-9a-f]+}", self._delete),
            web.get("/webhooks/failed", self._failed),
            web.post("/webhooks/resend", self._resend),
        ]

    async def _one(self, request: web.Request) -> web.Response:
        key, format = request.match_info["key"], _format(request)
        if not (record := await self._hub.history.by_key(key)):
            raise web.HTTPNotFound(text="no such record")
        if format == "json":
            return web.json_response(record)
        return web.Response(body=CSV_HEAD + csv_lines([record]), headers=_download(key, format))

    async def _delete(self, request: web.Request) -> web.Response:
        hub, key = self._hub, request.match_info["key"]
        if key in hub.board.live_calls:
            raise web.HTTPConflict(text="the call is live; end it first")
        deleted = await hub.history.ask(hub.ledger.delete, key)
        hub.board.forget(lambda record: record.key == key)
        if not deleted:
            raise web.HTTPNotFound(text="no such record")
        return web.Response(status=204)

    async def _export(self, request: web.Request) -> web.StreamResponse:
        search, format = search_in(request), _format(request)

        async def page_after(cursor: str | None) -> Page:
            page = await self._hub.history.page(search, cursor, _EXPORT_PAGE, None)
            if page.trouble:
                raise LedgerError(page.trouble)
            return page

        page = await page_after(None)
        response = web.StreamResponse(headers=_download("calls", format))
        await response.prepare(request)
        try:
            await response.write(CSV_HEAD if format == "csv" else b"[")
            comma = ""
            while True:
                if format == "csv":
                    await response.write(csv_lines(page.calls))
                elif page.calls:
                    await response.write((comma + ",\n".join(map(json.dumps, page.calls))).encode())
                    comma = ",\n"
                if not page.next:
                    break
                page = await page_after(page.next)
            await response.write_eof(b"" if format == "csv" else b"]\n")
        except LedgerError, ConnectionError:
            if request.transport:  # a part must not look like the whole
                request.transport.abort()
        return response

    async def _failed(self, request: web.Request) -> web.Response:
        after = whole_number(request, "cursor", 0)
        most = min(max(whole_number(request, "limit", 100), 1), _MAX_PAGE)

        def listed() -> list[Row]:
            with self._hub.ledger.database.reading() as connection:
                return outbox.given_up(connection, after, most + 1)

        rows = await self._hub.history.ask_now(listed)
        following = str(rows[most - 1]["place"]) if len(rows) > most else None
        told = ("id", "host", "queued", "attempts", "cause")
        failed = [
            {name: row[name] for name in told}
            | {"key": row["call"], "event": json.loads(row["body"])}
            for row in rows[:most]
        ]
        return web.json_response({"failed": failed, "next": following})

    async def _resend(self, request: web.Request) -> web.Response:
        id, count = request.query.get("id"), 0
        if id is not None and not re.fullmatch(r"[-0-9a-f]{36}", id):
            raise LaidlineError("id must be one that GET /webhooks/failed lists")
        for hook in self._hooks:
            count += await self._hub.history.ask_now(hook.outbox.resend, id)
            hook.wake()
        if id and not count:
            raise web.HTTPNotFound(text="no such failed delivery for this server's webhooks")
        return web.json_response({"queued": count})
