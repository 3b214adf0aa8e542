"""WebRTC ingest by WHIP (RFC 9725)."""

import asyncio
import re
import secrets
from collections.abc import Callable
from typing import Any

from aiohttp import web
from aiortc import RTCConfiguration, RTCPeerConnection, RTCSessionDescription

from laidline_stream.base.errors import LaidlineError
from laidline_stream.live.jobs import Site
from laidline_stream.live.postings import Posting
from laidline_stream.server.calls import Call
from laidline_stream.server.hub import Hub
from laidline_stream.server.line import Line
from laidline_stream.server.routes.requests import body_text, checked_call_id, local_host
from laidline_stream.sources.webrtc import ReceiverSource, gather_only_on

MAX_SECTIONS = 4

_SDP = "application/sdp"
# We learn the client's address from its own checks, so an offer cannot aim our packets anywhere.
_CANDIDATE_LINES = re.compile(r"^a=(?:candidate:|end-of-candidates).*\n?", re.MULTILINE)
_WATCH_SECONDS = 0.25


async def _answer(peer: RTCPeerConnection, offer: str, host: str) -> str:
    if not 0 < offer.count("\nm=") <= MAX_SECTIONS:
        raise LaidlineError(f"the body must be an SDP offer with 1 to {MAX_SECTIONS} `m=` lines")
    if "\nm=application" in offer:
        raise LaidlineError("WHIP carries media only; leave the data channel out of the offer")
    try:
        offer = _CANDIDATE_LINES.sub("", "\r\n".join([*offer.splitlines(), ""]))
        await peer.setRemoteDescription(RTCSessionDescription(offer, "offer"))
        for transceiver in peer.getTransceivers():
            if transceiver.kind != "audio" and not transceiver.stopped:
                transceiver.direction = "inactive"
        gather_only_on(peer, host)
        await peer.setLocalDescription(await peer.createAnswer())
    except Exception as error:  # aiortc's parser raises all kinds
        raise LaidlineError(f"the SDP offer cannot be used: {error!r}") from None
    return peer.localDescription.sdp


def _guard_packets(site: Site[Call], transport: Any) -> None:
    """aiortc would take a fault in handling a packet for the end of the connection."""
    handle = transport._handle_rtp_data

    async def guarded(data: bytes, arrival_time_ms: int) -> None:
        with site.guard():
            await handle(data, arrival_time_ms)

    transport._handle_rtp_data = guarded


class _NoPort(LaidlineError):
    pass


class _Job:
    def __init__(self, line: Line, offer: str, host: str) -> None:
        self._line, self._offer, self._host = line, offer, host

    def resume(self, call: Call) -> bool:
        return False  # its keys died with its worker

    async def run(self, site: Site[Call]) -> None:
        peer = RTCPeerConnection(RTCConfiguration(iceServers=[]))  # the default is Google's
        try:
            with self._line.at(site):
                await self._receive(site, peer, await _answer(peer, self._offer, self._host))
        finally:
            await peer.close()

    async def _receive(self, site: Site[Call], peer: RTCPeerConnection, answer: str) -> None:
        audio = [t for t in peer.getTransceivers() if t.currentDirection == "recvonly"]
        if not audio:
            raise LaidlineError("the offer sends no audio in Opus, G.722, PCMU or PCMA")
        if "a=candidate:" not in answer:
            raise _NoPort("no WebRTC port could be opened; check --webrtc-host")
        for transport in {t.receiver.transport for t in audio}:
            _guard_packets(site, transport)
        line = self._line
        name, alone = line.stream_name(), len(audio) == 1
        sources = [
            ReceiverSource(
                t.receiver, answer, name if alone else f"{name}/{t.mid}", line.call_id, alone=alone
            )
            for t in audio
        ]
        async with asyncio.TaskGroup() as group:
            tasks = [group.create_task(source.run(site)) for source in sources]
            site.tell(Call.answer, answer)
            while peer.connectionState not in ("closed", "failed"):
                await asyncio.sleep(_WATCH_SECONDS)
                line.heard_at = max(source.heard_at for source in sources)
            for task in tasks:
                task.cancel()


class Whip:
    def __init__(self, hub: Hub) -> None:
        self._hub = hub
        self._sessions: dict[str, Call] = {}

    def routes(self) -> list[web.RouteDef]:
        return [
            web.post("/whip", self._publish),
            web.get("/whip", self._describe),
            web.get("/whip/{session}", self._describe),
            web.patch("/whip/{session}", self._trickle),
            web.delete("/whip/{session}", self._end),
        ]

    async def _publish(self, request: web.Request) -> web.Response:
        if request.content_type != _SDP:
            raise web.HTTPUnsupportedMediaType(text=f"send the offer as {_SDP}")
        call_id = checked_call_id(request.query.get("call_id", secrets.token_hex(4)))
        host = self._hub.settings.webrtc_host or local_host(request)
        offer, session = await body_text(request), secrets.token_urlsafe(16)

        async def live(call: Call, reply: Callable[[str], None]) -> None:
            call.call_id, call.on_answer, self._sessions[session] = call_id, reply, call
            try:
                await Posting(_Job(Line(call), offer, host), call, self._hub.workers).run()
            except _NoPort as error:
                raise self._hub.refusal("ports", str(error)) from None
            finally:
                del self._sessions[session]

        answer = await self._hub.start_call("whip", live)
        headers = {"Location": f"/whip/{session}"}
        return web.Response(status=201, body=answer.encode(), content_type=_SDP, headers=headers)

    def _session(self, request: web.Request) -> Call:
        if call := self._sessions.get(request.match_info["session"]):
            return call
        raise web.HTTPNotFound(text="no such WHIP session")

    async def _describe(self, request: web.Request) -> web.Response:
        """Neither the endpoint nor a session has any content (RFC 9725, 4.1)."""
        if "session" in request.match_info:
            self._session(request)
        return web.Response(status=204)

    async def _trickle(self, request: web.Request) -> web.Response:
        self._session(request)
        if request.headers.get("If-Match", "").strip('"') == "*":
            raise web.HTTPUnprocessableEntity(text="ICE restarts are not supported")
        return web.Response(status=204)  # late candidates are not needed either

    async def _end(self, request: web.Request) -> web.Response:
        await self._hub.end_calls([self._session(request)], "the client ended it")
        return web.Response()
