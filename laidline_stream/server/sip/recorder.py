"""Opens the SIP listeners, and hands each message to its transaction or its call."""

import asyncio
import ipaddress
import logging
import secrets
import socket
from functools import partial

from laidline_stream.base.errors import LaidlineError
from laidline_stream.net import udp
from laidline_stream.net.allow import AllowList
from laidline_stream.server.hub import Hub
from laidline_stream.server.refusals import Seldom
from laidline_stream.server.settings import Address
from laidline_stream.server.sip.requests import ABILITIES, check_basics, check_wishes
from laidline_stream.server.sip.session import Session, reject
from laidline_stream.server.sip.transactions import Request, Transactions, tag_of
from laidline_stream.server.sip.transport import Connection, Peer, read_datagrams
from laidline_stream.sip import SipError, SipMessage
from laidline_stream.sip.writing import warning, write_response
from laidline_stream.system.waiting import unwatch, watch

_PORT_TRIES = 8  # for port 0, which must be free for both UDP and TCP

log = logging.getLogger(__name__)


class Recorder:
    def __init__(self, hub: Hub, allow: AllowList) -> None:
        self._hub, self._allow = hub, allow
        self._transactions = Transactions()
        self._sessions: dict[tuple[str | None, str], Session] = {}  # by Call-ID and their tag
        self._tasks: set[asyncio.Task[None]] = set()
        self._socket: socket.socket | None = None
        self._seldom = Seldom()
        self._tag = secrets.token_hex(8)  # for what is too broken to have a transaction

    async def listen(self) -> dict[str, str]:
        """Returns the URL of each listener, by its scheme."""
        settings, urls = self._hub.settings, {}
        try:
            ipaddress.ip_address(settings.sip_advertise or "::")
        except ValueError as error:
            raise LaidlineError(f"--sip-advertise: {error}") from None
        if settings.sip:
            urls["sip"] = f"sip://{await self._listen_on_both(settings.sip)}"
        if settings.sip_tls:
            connect = partial(self._connection, "TLS")
            where = self._hub.connections.listen(settings.sip_tls, connect, settings.tls)
            urls["sips"] = f"sips://{where}"
        return urls

    def close(self) -> None:
        self._transactions.close()
        if self._socket:
            unwatch(self._socket)
            self._socket.close()

    async def _listen_on_both(self, where: Address, tries: int = _PORT_TRIES) -> str:
        sock = await udp.bind(*where, self._allow)
        try:
            connect = partial(self._connection, "TCP")
            bound = self._hub.connections.listen(sock.getsockname()[:2], connect)
        except LaidlineError:
            sock.close()
            if where[1] or not tries:
                raise
            return await self._listen_on_both(where, tries - 1)
        self._socket = sock
        watch(sock, read_datagrams, sock, self._admit, self.receive)
        return bound

    def _connection(self, kind: str) -> Connection:
        return Connection(kind, self._hub.connections, self._admit, self.receive)

    def _admit(self, host: str) -> bool:
        if not (allowed := self._allow.allows(host)):
            self._hub.refusal("sender", f"SIP from {host}: not in --allow")
        return allowed

    def receive(self, found: SipMessage | SipError, peer: Peer) -> None:
        if isinstance(found, SipError):
            self._refuse_broken(found.message, found, peer)
        elif found.status:
            self._transactions.hear(found)
        else:
            try:
                check_basics(found)
            except SipError as error:
                self._refuse_broken(found, error, peer)
            else:
                self._take(found, peer)

    def _refuse_broken(self, message: SipMessage | None, error: SipError, peer: Peer) -> None:
        self._hub.metrics.malformed.labels("sip").inc()
        if message and message.method not in ("", "ACK") and message.values("via"):
            why = [warning(error)]
            peer.send(write_response(message, peer.source, error.status, self._tag, why))

    def _take(self, message: SipMessage, peer: Peer) -> None:
        session = self._sessions.get((message.call_id, tag_of(message, "from")))
        if session and tag_of(message, "to") not in ("", session.dialog.tag):
            session = None
        if message.method == "ACK":
            self._transactions.acknowledge(message)
            if session and tag_of(message, "to"):
                session.acknowledge(message)
        elif request := self._transactions.take(message, peer):
            try:
                self._serve(request, session)
            except SipError as error:
                if error.status in (400, 413):
                    self._hub.metrics.malformed.labels("sip").inc()
                reject(request, error)
            except Exception:
                request.respond(500)
                if self._seldom.is_due("fault"):
                    log.exception("a SIP request could not be served")

    def _serve(self, request: Request, session: Session | None) -> None:
        hub, message = self._hub, request.message
        if message.method == "CANCEL":
            request.respond(200 if self._transactions.cancel(message) else 481)
            return
        check_wishes(message)
        in_dialog = bool(tag_of(message, "to"))
        if session and in_dialog:
            session.take(request)
        elif in_dialog or message.method not in ("INVITE", "OPTIONS"):
            raise SipError("no such call", 481)
        elif message.method == "OPTIONS":  # as an INVITE would fare, so that an SBC can fail over
            request.respond(503 if hub.draining or hub.full else 200, ABILITIES)
        elif session:
            raise SipError("this call has reached us already", 482)
        else:
            key = message.call_id, tag_of(message, "from")
            self._sessions[key] = session = Session(hub, self._transactions, request)
            request.respond(100)
            self._tasks.add(task := asyncio.create_task(self._run(key, session)))
            task.add_done_callback(self._tasks.discard)

    async def _run(self, key: tuple[str | None, str], session: Session) -> None:
        try:
            await session.run()
        finally:
            del self._sessions[key]
