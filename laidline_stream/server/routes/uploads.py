"""Files sent to /detect. They are read as `detect` reads them, and never kept."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial

from aiohttp import web

from laidline_stream.audio.headerless import Headerless
from laidline_stream.base.errors import LaidlineError
from laidline_stream.base.events import Event, Summary
from laidline_stream.captures.files import read_file
from laidline_stream.server.calls import Call
from laidline_stream.server.hub import Hub
from laidline_stream.server.routes.files import Files
from laidline_stream.server.routes.requests import checked_call_id, headerless_in
from laidline_stream.streams import StreamSet


class Uploads:
    def __init__(self, hub: Hub) -> None:
        self._hub = hub
        self._files = Files(hub, "upload")

    def routes(self) -> list[web.RouteDef]:
        return [web.post("/detect", self._detect)]

    async def _detect(self, request: web.Request) -> web.Response:
        async with self._files.place(request) as call:
            if "call_id" in request.query:
                call.call_id = checked_call_id(request.query["call_id"])
            work = partial(self._score, headerless_in(request))
            events, error = await self._files.work_on(request, call, work)
            reply = {"events": [event.to_dict() for event in self._publish(events, call)]}
            if error:
                return web.json_response({**reply, "error": error}, status=400)
            return web.json_response(reply)

    def _score(
        self, told: Headerless, path: str, name: str, watch: Callable[[float], None]
    ) -> tuple[list[Event], str | None]:
        """The events, and the error that came after them if the file is damaged."""
        live = self._hub.streams
        age, clock = self._hub.upload_max_age, live.scorer.settings.clock
        trust = live.scorer.settings.trust
        streams = StreamSet(
            live.keyring, carrier=live.carriers, max_age=age, clock=clock, trust=trust
        )

        def progress(_: float) -> None:
            watch(max((inlet.findings.t for inlet in streams.inlets.values()), default=0))

        rtp = self._hub.settings.rtp_options
        events: list[Event] = []
        try:
            for event in read_file(
                path, streams, name=name, rtp=rtp, headerless=told, progress=progress
            ):
                events.append(event)
        except LaidlineError as error:
            ended = {event.stream for event in events if isinstance(event, Summary)}
            if not ended:
                raise
            return [event for event in events if event.stream in ended], str(error)
        return events, None

    def _publish(self, events: list[Event], call: Call) -> list[Event]:
        board, names, published = self._hub.board, dict[str, str](), []
        for event in events:
            call_id = event.call_id or call.call_id
            if event.stream not in names:
                names[event.stream] = board.unused_name(event.stream)
                board.add(names[event.stream], "upload", call.record_for(call_id))
            published.append(replace(event, stream=names[event.stream], call_id=call_id))
            self._hub.publish(published[-1])
            if isinstance(event, Summary):  # a capture may use the name again
                del names[event.stream]
        return published
