"""Our end of a dialog (RFC 3261, 12): what its messages say of us, and the requests we send."""

import asyncio
import secrets

from laidline_stream.base.addresses import address
from laidline_stream.server.sip.recording import is_siprec
from laidline_stream.server.sip.requests import ABILITIES, lists
from laidline_stream.server.sip.transactions import Request, Transactions
from laidline_stream.sip import SipError, SipMessage
from laidline_stream.sip.addresses import uri_in
from laidline_stream.sip.writing import Lines, write_message


class Dialog:
    """Contact and Record-Route fill in our requests, and never decide where they are sent."""

    def __init__(self, invite: Request, transactions: Transactions, advertise: str | None) -> None:
        message = invite.message
        self.tag = invite.tag
        self.peer = invite.peer  # where its latest request came from
        self.takes_update = lists(message, "allow", "update")
        self._transactions, self._advertise = transactions, advertise
        self._names = (
            ("From", f"{message.header('to')};tag={self.tag}"),
            ("To", message.header("from")),
            ("Call-ID", message.call_id),
        )
        self._route = message.values("record-route")
        self._target = uri_in(message.header("from") or "")
        self._scheme = "sips" if message.uri.lower().startswith("sips:") else "sip"
        self._role = ";+sip.srs" if is_siprec(message) else ""
        self._theirs, self._ours = -1, 0  # CSeq
        self.follow(invite)

    def follow(self, request: Request) -> None:
        """Note a request of theirs. Raises `SipError` if a later one has overtaken it."""
        message = request.message
        assert message.cseq
        if message.cseq[0] <= self._theirs:
            raise SipError("CSeq is no higher than an earlier request's", 500)
        self._theirs, self.peer = message.cseq[0], request.peer
        host, port = self.peer.reached()
        self._address = address(self._advertise or host, port)
        if message.method in ("INVITE", "UPDATE") and (contact := message.header("contact")):
            self._target = uri_in(contact)

    def about_us(self) -> Lines:
        kind = self.peer.kind.lower()
        uri = f"{self._scheme}:laidline@{self._address}"
        transport = "" if self._scheme == "sips" or kind == "udp" else f";transport={kind}"
        return [("Contact", f"<{uri}{transport}>{self._role}"), *ABILITIES]

    def ask(
        self, method: str, headers: Lines = (), sdp: str = ""
    ) -> asyncio.Future[SipMessage | None]:
        self._ours += 1
        number, peer = self._ours, self.peer
        branch, own_branch = (f"z9hG4bK{secrets.token_hex(8)}" for _ in range(2))

        def acknowledge(response: SipMessage) -> None:
            peer.send(self._write("ACK", number, own_branch if response.status < 300 else branch))

        request = self._write(method, number, branch, headers, sdp)
        return self._transactions.ask(
            peer, branch, request, acknowledge if method == "INVITE" else None
        )

    def _write(
        self, method: str, number: int, branch: str, headers: Lines = (), sdp: str = ""
    ) -> bytes:
        lines = [
            ("Via", f"SIP/2.0/{self.peer.kind} {self._address};branch={branch};rport"),
            ("Max-Forwards", 70),
            *(("Route", hop) for hop in self._route),
            *self._names,
            ("CSeq", f"{number} {method}"),
        ]
        return write_message(f"{method} {self._target} SIP/2.0", [*lines, *headers], sdp)
