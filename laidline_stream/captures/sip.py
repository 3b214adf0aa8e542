"""What a capture's SIP says of its media: which call each address belongs to, and on what terms."""

import contextlib
import ipaddress
from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import count

from laidline_stream.base.errors import LaidlineError
from laidline_stream.captures.segment import Endpoint, PacketFlow, remember
from laidline_stream.rtp.sdp import Media, parse_sdp
from laidline_stream.sip import SipError, SipMessage

_MOST_REMEMBERED = 20_000  # calls and endpoints; the oldest are forgotten
_MOST_SECTIONS = 32  # of a call
_MOST_SHARERS = 4  # of an endpoint


@dataclass(slots=True, eq=False)
class Dialog:
    id: str
    number: int  # later calls have higher ones
    sections: list[tuple[Media, frozenset[Endpoint]]] = field(default_factory=list)  # newest first
    endpoints: set[Endpoint] = field(default_factory=set)
    answered: bool = False
    ended: bool = False
    successor: Dialog | None = None  # a call that was offered from its address once it was quiet

    @property
    def is_one_sided(self) -> bool:
        return len({ends for media, ends in self.sections if media.kind == "audio"}) < 2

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


class SipCalls:
    def __init__(self) -> None:
        self._calls: dict[str, Dialog] = {}
        self._by_endpoint: dict[Endpoint, list[Dialog]] = {}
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
        if not sections and call.ended == was_ended:
            return None
        return Signal(call, self._learn(call, sections))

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

    def _learn(self, call: Dialog, new: list[tuple[Media, frozenset[Endpoint]]]) -> list[Dialog]:
        call.sections = [*new, *(s for s in call.sections if s not in new)][:_MOST_SECTIONS]
        call.endpoints = {end for _, ends in call.sections for end in ends}
        displaced = []
        for end in {end for _, ends in call.sections[: len(new)] for end in ends}:
            others = [other for other in self._by_endpoint.get(end, ()) if other is not call]
            displaced += [other for other in others if other.ended]
            sharers = [*(other for other in others if not other.ended), call][-_MOST_SHARERS:]
            remember(self._by_endpoint, end, sharers, _MOST_REMEMBERED)
        for other in displaced:
            other.endpoints = set()
        return displaced
