"""What a capture's SIP says of its media: which call each address belongs to, and on what terms."""

import contextlib
import ipaddress
import math
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from itertools import count

from laidline_stream.base.errors import LaidlineError
from laidline_stream.captures.segment import Endpoint, PacketFlow, remember
from laidline_stream.rtp.sdp import Media, parse_sdp
from laidline_stream.sip import SipError, SipMessage, parameter
from laidline_stream.sip.addresses import address_of_record

_MOST_REMEMBERED = 20_000  # calls and endpoints; the oldest are forgotten
_MOST_OVER = 1000  # calls, kept for late packets and retries
_GONE_SECONDS = 600  # with no stream and no SIP, a call is taken to have lost its BYE
_REVIEW_SECONDS = 30
_MOST_SECTIONS = 32  # of a call
_MOST_SHARERS = 4  # of an endpoint
_NO_ONE = (None, None)

type Parties = tuple[str | None, str | None]  # whose SDP named an endpoint, and who it was told to


@dataclass(slots=True, eq=False)
class Dialog:
    id: str
    number: int  # later calls have higher ones
    sections: list[tuple[Media, frozenset[Endpoint]]] = field(default_factory=list)  # newest first
    endpoints: set[Endpoint] = field(default_factory=set)
    parties: dict[Endpoint, Parties] = field(default_factory=dict)
    answered: bool = False
    ended: bool = False
    quiet_since: float | None = None
    successor: Dialog | None = None  # a call that was offered from its address once it was quiet

    @property
    def is_one_sided(self) -> bool:
        return len({ends for media, ends in self.sections if media.kind == "audio"}) < 2

    def speaker_of(self, flow: PacketFlow) -> str | None:
        """None if its two ends disagree."""
        told = (self.parties.get(flow[:2], _NO_ONE)[0], self.parties.get(flow[2:], _NO_ONE)[1])
        return names.pop() if len(names := set(told) - {None}) == 1 else None

    def audio_for(self, flow: PacketFlow) -> list[Media] | None:
        """The receiver's sections first, as their numbers apply. None for a flow of video."""
        sender, receiver = flow[:2], flow[2:]
        own = [media for media, ends in self.sections if sender in ends or receiver in ends]
        if own and not any(media.kind == "audio" for media in own):
            return None
        ranked = sorted(self.sections, key=lambda s: (receiver not in s[1], sender in s[1]))
        return [media for media, _ in ranked if media.kind == "audio"]


@dataclass(frozen=True, slots=True)
class Signal:
    """A message that described a call's media, or ended it."""

    call: Dialog
    displaced: list[Dialog]  # ended calls whose address it has taken over


def _described(message: SipMessage) -> Iterator[tuple[Media, frozenset[Endpoint]]]:
    try:
        bodies = [p.body for p in message.parts() if p.content_type in ("application/sdp", "")]
    except SipError:
        bodies = []
    for body in bodies or [message.body]:
        with contextlib.suppress(LaidlineError):  # its streams are still read, without its help
            for media in parse_sdp(body.decode(errors="replace")):
                ends = set()
                for host, port in ((media.host or "", media.port), *media.candidates):
                    with contextlib.suppress(ValueError):
                        ends.add((ipaddress.ip_address(host).packed, port))
                if media.port:
                    yield media, frozenset(ends)


def _parties(message: SipMessage) -> Parties:
    contact = message.header("contact") or ""
    if any(parameter(contact, role) is not None for role in ("+sip.src", "+sip.srs")):
        return _NO_ONE  # SIPREC's two ends carry other people's speech
    asker, asked = (address_of_record(message.header(name) or "") for name in ("from", "to"))
    return (asked, asker) if message.status else (asker, asked)


class SipCalls:
    def __init__(self) -> None:
        self._calls: dict[str, Dialog] = {}
        self._by_endpoint: dict[Endpoint, list[Dialog]] = {}
        self._over: dict[Dialog, None] = {}  # ended or gone, the earliest first
        self._reviewed_at = -math.inf
        self._numbers = count()

    def feed(self, message: SipMessage) -> Signal | None:
        method = message.method or (message.cseq or (0, ""))[1]
        if not (call_id := message.call_id) or method == "OPTIONS":  # its SDP sets nothing up
            return None
        call = self._calls.get(call_id) or Dialog(call_id, next(self._numbers))
        sections = list(_described(message)) if message.status < 300 else []
        if not (sections or call.sections):
            return None
        was_ended = call.ended
        if method == "INVITE" and not call.answered:
            call.answered = 200 <= message.status < 300
            call.ended = message.status >= 300  # it may be tried again, with a password
        if method == "BYE" and message.status < 300:
            call.ended = call.answered = True
        remember(self._calls, call.id, call, _MOST_REMEMBERED)
        call.quiet_since = None
        self._set_over(call, call.ended)
        if not sections and call.ended == was_ended:
            return None
        return Signal(call, self._learn(call, sections, _parties(message)))

    def review(self, now: float, streaming: Iterable[str | None]) -> None:
        """Call often, with the id of each call that has a stream."""
        if abs(now - self._reviewed_at) < _REVIEW_SECONDS:
            return
        self._reviewed_at, heard = now, set(streaming)
        for call in [call for call in self._calls.values() if not call.ended]:
            if call.id in heard or call.quiet_since is None:
                call.quiet_since = now
            self._set_over(call, now - call.quiet_since > _GONE_SECONDS)

    def find(self, flow: PacketFlow) -> Dialog | None:
        """Behind NAT only one end matches its SDP. Of calls that match as well, the latest wins."""
        ends = (flow[2:], flow[:2])
        calls = [call for end in ends for call in self._by_endpoint.get(end, ())]
        replaced = [
            c for c in calls if c.successor in calls and c.successor and c.successor.is_one_sided
        ]
        return max(
            (call for call in calls if call not in replaced),
            key=lambda call: (len(call.endpoints.intersection(ends)), not call.ended, call.number),
            default=None,
        )

    def _set_over(self, call: Dialog, over: bool) -> None:
        if not over:
            self._over.pop(call, None)
        elif self._calls.get(call.id) is call:
            self._over[call] = None
            if len(self._over) > _MOST_OVER:
                self._forget(next(iter(self._over)))

    def _forget(self, call: Dialog) -> None:
        del self._over[call]
        if self._calls.get(call.id) is call:
            del self._calls[call.id]
        for end in call.parties:
            if call in (sharers := self._by_endpoint.get(end, [])):
                sharers.remove(call)
                if not sharers:
                    del self._by_endpoint[end]

    def _learn(
        self, call: Dialog, new: list[tuple[Media, frozenset[Endpoint]]], parties: Parties
    ) -> list[Dialog]:
        call.sections = [*new, *(s for s in call.sections if s not in new)][:_MOST_SECTIONS]
        call.endpoints = {end for _, ends in call.sections for end in ends}
        named = {end for _, ends in call.sections[: len(new)] for end in ends}
        call.parties = {e: parties if e in named else call.parties[e] for e in call.endpoints}
        displaced = []
        for end in named:
            others = [other for other in self._by_endpoint.get(end, ()) if other is not call]
            displaced += [other for other in others if other.ended]
            sharers = [*(other for other in others if not other.ended), call][-_MOST_SHARERS:]
            remember(self._by_endpoint, end, sharers, _MOST_REMEMBERED)
        for other in displaced:
            other.endpoints = set()
        return displaced
