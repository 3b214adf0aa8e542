"""One SIP call from its INVITE to its end: offers and answers, and the timers that watch it."""

import asyncio
import math
import secrets
import time
from contextlib import ExitStack, suppress

from laidline_stream.live.jobs import on_fault
from laidline_stream.server.calls import Call
from laidline_stream.server.gateways.offer import Offer
from laidline_stream.server.hub import Hub
from laidline_stream.server.refusals import Refused
from laidline_stream.server.sip.dialog import Dialog
from laidline_stream.server.sip.recording import USUAL_OFFER, Recording
from laidline_stream.server.sip.requests import Body, Rejection, SessionTimer, lists
from laidline_stream.server.sip.transactions import Request, Transactions
from laidline_stream.sip import SipError, SipMessage
from laidline_stream.sip.writing import warning

SILENT_IDLES = 60  # how long a call lasts on answers to OPTIONS alone, which some give for any call

_MOST_WAITING = 16  # requests
_PROBE_SECONDS = 8.0  # for five tries over UDP
_GONE = (408, 481)


def reject(request: Request, error: SipError | Refused) -> None:
    headers = error.headers if isinstance(error, Rejection) else ()
    request.respond(error.status, [*headers, warning(error)])


class Session:
    """Raises `SipError` for an INVITE that cannot be taken, before it holds a place or a port."""

    def __init__(self, hub: Hub, transactions: Transactions, invite: Request) -> None:
        self._hub, self._transactions = hub, transactions
        SessionTimer.of(invite.message)
        self._first: Body | None = Body.of(invite.message, None, later=False)
        self.dialog = Dialog(invite, transactions, hub.settings.sip_advertise)
        self._waiting = asyncio.Queue[Request | SipMessage](_MOST_WAITING)  # the latter are ACKs
        self._current = invite
        self._call: Call | None = None
        self._timing: asyncio.Task[None] | None = None
        self._unacknowledged: SipMessage | None = None  # the INVITE that we last accepted
        self._answer_due = False  # in its ACK
        self._inviting = self._they_left = False
        self._connection = ExitStack()

    def take(self, request: Request) -> None:
        """A request within the dialog. Raises `SipError`."""
        if not (self._call and self._call.accepted) or self._call.ended_by:
            raise SipError("the call has ended", 481)
        self.dialog.follow(request)
        self._hold_connection()
        self._call.heard_at = time.monotonic()
        if request.message.method == "BYE":
            request.respond(200)
            self._they_left = True
            self._call.end("BYE")
        elif request.message.method in ("OPTIONS", "INFO"):
            request.respond(200, self.dialog.about_us())
        elif self._waiting.full():
            raise Rejection("earlier requests are waiting", 500, [("Retry-After", 1)])
        else:
            self._waiting.put_nowait(request)

    def acknowledge(self, ack: SipMessage) -> None:
        invite = self._unacknowledged
        if invite and invite.cseq and ack.cseq and invite.cseq[0] == ack.cseq[0]:
            self._unacknowledged = None
            if self._answer_due and not self._waiting.full():
                self._waiting.put_nowait(ack)

    async def run(self) -> None:
        call = None
        try:
            async with self._hub.call("sip") as call:
                self._call = call
                on_fault.set(call.fail)
                call.idle_seconds = math.inf  # `_watch` asks before it hangs up
                self._hold_connection()
                await self._live(call)
        except (SipError, Refused) as error:
            reject(self._current, error)
        finally:
            self._connection.close()
            accepted = call and call.accepted
            self._current.respond(487 if accepted else 503)
            while not self._waiting.empty():
                if isinstance(request := self._waiting.get_nowait(), Request):
                    request.respond(487)
            if call and accepted and not self._they_left:
                self.dialog.ask("BYE", [warning(call.ended_by)])

    async def _live(self, call: Call) -> None:
        invite, self._group = self._current, asyncio.TaskGroup()
        host = invite.peer.reached()[0]
        self._recording = Recording(self._hub, call, self._group, invite.message, host)
        try:
            async with self._group:
                while True:
                    try:
                        await self._negotiate(call, self._current)
                    except (SipError, Refused) as error:
                        reject(self._current, error)
                        if not call.accepted:
                            return
                    while isinstance(item := await self._waiting.get(), SipMessage):
                        self._take_answer(call, item)
                    self._current = item
        finally:
            self._recording.close()

    async def _negotiate(self, call: Call, request: Request) -> None:
        """An INVITE or UPDATE that is refused changes nothing."""
        message, recording = request.message, self._recording
        is_invite, timer = message.method == "INVITE", SessionTimer.of(message)
        body = self._first or Body.of(message, recording.metadata, later=True)
        if (self._inviting or self._answer_due) and (is_invite or body.offer):
            raise SipError("an offer of ours is unanswered", 491)
        offer = body.offer or (Offer(USUAL_OFFER) if self._first else None)
        new = await recording.open_ports(offer) if offer else {}
        if request.cancelled:
            recording.discard(new)
            raise SipError("it was cancelled", 487)
        recording.apply(offer, body.metadata, new)
        await recording.settled()
        sdp = recording.answer(offer) if offer else recording.offer_again() if is_invite else ""
        headers = [("Record-Route", hop) for hop in message.values("record-route")]
        if timer:
            headers += [("Session-Expires", f"{timer.seconds};refresher={timer.refresher}")]
            headers += [("Require", "timer")] if lists(message, "supported", "timer") else []
        if is_invite:
            if self._unacknowledged:  # they have our 200, or they would not have gone on
                self._transactions.acknowledge(self._unacknowledged)
            self._unacknowledged, self._answer_due = message, not body.offer
        no_ack = (lambda: call.end("no ACK came")) if is_invite else None
        request.respond(200, [*headers, *self.dialog.about_us()], sdp, no_ack)
        if self._first:
            call.accepted, self._first = True, None
            self._group.create_task(self._watch(call))
        if self._timing:
            self._timing.cancel()
        self._timing = self._group.create_task(self._keep_time(call, timer)) if timer else None

    def _take_answer(self, call: Call, message: SipMessage) -> None:
        """To an offer of ours. There is no way to refuse it but to hang up."""
        self._answer_due = False
        try:
            body = Body.of(message, self._recording.metadata, later=True)
        except SipError as error:
            call.end(str(error))
        else:
            self._recording.apply(body.offer, body.metadata, {})

    def _hold_connection(self) -> None:
        self._connection.close()
        self._connection.enter_context(self.dialog.peer.in_call())

    async def _watch(self, call: Call) -> None:
        """Silence may be a hold or a BYE that was lost, and only the peer knows which."""
        idle, probed_at = self._hub.settings.idle_seconds, 0.0
        while True:
            if (wait := max(call.heard_at, probed_at) + idle - time.monotonic()) > 0:
                await asyncio.sleep(wait)
                continue
            heard_at, reply = call.heard_at, None
            if (silent := time.monotonic() - heard_at) < SILENT_IDLES * idle:
                with suppress(TimeoutError):
                    probe = self.dialog.ask("OPTIONS")
                    reply = await asyncio.wait_for(probe, min(2 * idle, _PROBE_SECONDS))
            if not reply or reply.status in _GONE:
                await self._hub.catch_up()
                if call.heard_at == heard_at:
                    call.end(f"nothing came for {silent:.0f} s")
            probed_at = time.monotonic()

    async def _keep_time(self, call: Call, timer: SessionTimer | None) -> None:
        """Each request of theirs starts this afresh (RFC 4028, 10)."""
        with suppress(TimeoutError, SipError):
            while timer:
                async with asyncio.timeout(timer.seconds - min(32, timer.seconds / 3)):
                    await asyncio.sleep(timer.seconds / 2 if timer.ours else math.inf)
                    reply = await self._refresh(call, timer)
                timer = SessionTimer.of(reply) or timer
        call.end("the session was not refreshed")

    async def _refresh(self, call: Call, timer: SessionTimer) -> SipMessage:
        dialog = self.dialog
        headers = [("Session-Expires", f"{timer.seconds};refresher=uac"), *dialog.about_us()]
        while True:
            if dialog.takes_update:
                reply = await dialog.ask("UPDATE", headers)
            else:
                self._inviting = True
                try:
                    reply = await dialog.ask("INVITE", headers, self._recording.sdp)
                finally:
                    self._inviting = False
            if not reply or reply.status in _GONE:
                raise TimeoutError
            if reply.status < 300:
                if reply.body:
                    self._take_answer(call, reply)
                call.heard_at = time.monotonic()
                return reply
            dialog.takes_update &= reply.status not in (405, 501)
            await asyncio.sleep(1 + secrets.randbelow(100) / 100)  # as after a 491 (RFC 3261, 14.1)
