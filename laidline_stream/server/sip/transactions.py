"""What makes SIP reliable (RFC 3261, 17): repeats sent on a timer, and repeats answered alike."""

import asyncio
import secrets
from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

from laidline_stream.server.sip.transport import Peer
from laidline_stream.sip import SipMessage, parameter
from laidline_stream.sip.writing import Lines, write_response

T1 = 0.5  # seconds; the first wait before a repeat
_LONGEST_WAIT, _LIFE = 8, 64  # in T1
_MOST_KEPT_BYTES = 32 << 20
_OVERHEAD_BYTES = 1000  # of each kept response


def tag_of(message: SipMessage, header: str) -> str:
    return parameter(message.header(header) or "", "tag") or ""


def _branch(message: SipMessage) -> str:
    return parameter(next(iter(message.values("via")), ""), "branch") or ""


class _Key(NamedTuple):
    call_id: str | None
    from_tag: str
    number: int
    method: str
    branch: str

    @classmethod
    def of(cls, request: SipMessage) -> _Key:
        number, method = request.cseq or (0, "")
        return cls(request.call_id, tag_of(request, "from"), number, method, _branch(request))


class _Repeats:
    """Calls `send` at doubling waits until stopped, and `expire` if that takes too long."""

    def __init__(self, send: Callable[[], object] | None, expire: Callable[[], object]) -> None:
        self.send = send
        self._loop = asyncio.get_running_loop()
        self._next = self._loop.call_later(T1, self._repeat, 2)
        self._last = self._loop.call_later(_LIFE * T1, self._expire, expire)

    def stop(self) -> None:
        self._next.cancel()
        self._last.cancel()

    def _repeat(self, wait: int) -> None:
        if self.send:
            self.send()
            self._next = self._loop.call_later(
                wait * T1, self._repeat, min(2 * wait, _LONGEST_WAIT)
            )

    def _expire(self, expire: Callable[[], object]) -> None:
        self.stop()
        expire()


@dataclass(slots=True, eq=False)
class _Kept:
    """All that stays of a request once it has been answered."""

    peer: Peer
    tag: str
    response: bytes = b""
    cancelled: bool = False
    repeats: _Repeats | None = None
    unacknowledged: Callable[[], object] | None = None

    def send(self) -> None:
        if self.response:
            self.peer.send(self.response)


class Request:
    """One that we have yet to answer."""

    def __init__(self, message: SipMessage, kept: _Kept, owner: Transactions) -> None:
        self.message = message
        self.peer, self.tag = kept.peer, kept.tag
        self.answered = False
        self._kept, self._owner = kept, owner

    @property
    def cancelled(self) -> bool:
        return self._kept.cancelled

    def respond(
        self,
        status: int,
        headers: Lines = (),
        sdp: str = "",
        unacknowledged: Callable[[], object] | None = None,
    ) -> None:
        """Only the first final response counts."""
        if not self.answered:
            kept, self.answered = self._kept, status >= 200
            kept.response = write_response(
                self.message, self.peer.source, status, self.tag, headers, sdp
            )
            kept.send()
            if self.answered:
                kept.unacknowledged = unacknowledged
                self._owner.keep(_Key.of(self.message), kept, status)


@dataclass(slots=True, eq=False)
class _Asked:
    reply: asyncio.Future[SipMessage | None]
    repeats: _Repeats
    acknowledge: Callable[[SipMessage], object] | None


class Transactions:
    def __init__(self) -> None:
        self._open: dict[_Key, _Kept] = {}
        self._answered: dict[_Key, _Kept] = {}  # oldest first
        self._unacknowledged: dict[tuple[object, ...], _Kept] = {}
        self._bytes = 0
        self._asked: dict[str, _Asked] = {}  # by branch

    def __len__(self) -> int:
        return len(self._open) + len(self._answered) + len(self._asked)

    def take(self, message: SipMessage, peer: Peer) -> Request | None:
        """None for a repeat, which gets the last response again."""
        key = _Key.of(message)
        if kept := self._find(key):
            if kept.response:
                peer.send(kept.response)
            return None
        invite = self._find(key._replace(method="INVITE")) if key.method == "CANCEL" else None
        self._open[key] = kept = _Kept(peer, invite.tag if invite else secrets.token_hex(8))
        return Request(message, kept, self)

    def cancel(self, message: SipMessage) -> bool:
        """Whether its INVITE is known. One that has been answered stays so (RFC 3261, 9.2)."""
        if invite := self._find(_Key.of(message)._replace(method="INVITE")):
            invite.cancelled = True
        return invite is not None

    def acknowledge(self, message: SipMessage) -> None:
        """A 200's ACK has a branch of its own, so it is matched without."""
        if (kept := self._unacknowledged.pop(_Key.of(message)[:3], None)) and kept.repeats:
            kept.repeats.send = kept.unacknowledged = None

    def keep(self, key: _Key, kept: _Kept, status: int) -> None:
        self._answered[key] = self._open.pop(key, kept)
        self._bytes += len(kept.response) + _OVERHEAD_BYTES
        # A 200 is repeated on a connection too, as a proxy may pass it on by UDP.
        repeated = key.method == "INVITE" and (status == 200 or kept.peer.kind == "UDP")
        if repeated:
            self._unacknowledged.setdefault(key[:3], kept)
        kept.repeats = _Repeats(kept.send if repeated else None, lambda: self._expire(key))
        while self._bytes > _MOST_KEPT_BYTES:
            self._forget(next(iter(self._answered)))

    def ask(
        self,
        peer: Peer,
        branch: str,
        request: bytes,
        acknowledge: Callable[[SipMessage], object] | None = None,
    ) -> asyncio.Future[SipMessage | None]:
        """Send a request of ours. Gives the final response, or None if none comes."""

        def expire() -> None:
            del self._asked[branch]
            if not reply.done():
                reply.set_result(None)

        reply: asyncio.Future[SipMessage | None] = asyncio.get_running_loop().create_future()
        again = (lambda: peer.send(request)) if peer.kind == "UDP" else None
        self._asked[branch] = _Asked(reply, _Repeats(again, expire), acknowledge)
        peer.send(request)
        return reply

    def hear(self, response: SipMessage) -> None:
        if not (asked := self._asked.get(_branch(response))):
            return
        if response.status >= 200 or asked.acknowledge:
            asked.repeats.send = None
        if response.status >= 200:
            if asked.acknowledge:
                asked.acknowledge(response)
            if not asked.reply.done():
                asked.reply.set_result(response)

    def close(self) -> None:
        while self._answered:
            self._forget(next(iter(self._answered)))
        while self._asked:
            self._asked.popitem()[1].repeats.stop()

    def _find(self, key: _Key) -> _Kept | None:
        return self._open.get(key) or self._answered.get(key)

    def _expire(self, key: _Key) -> None:
        if unacknowledged := self._forget(key):
            unacknowledged()

    def _forget(self, key: _Key) -> Callable[[], object] | None:
        kept = self._answered.pop(key)
        self._bytes -= len(kept.response) + _OVERHEAD_BYTES
        if kept.repeats:
            kept.repeats.stop()
        kept.repeats = None
        if self._unacknowledged.get(key[:3]) is kept:
            del self._unacknowledged[key[:3]]
        return kept.unacknowledged
