"""The media of one SIP call: a port for each audio stream, and whose speech it carries."""

import asyncio
import re
import secrets
from dataclasses import dataclass

from laidline_stream.live.postings import Posting
from laidline_stream.server.calls import MAX_ID_CHARS, Call
from laidline_stream.server.gateways.offer import Offer
from laidline_stream.server.hub import Hub
from laidline_stream.server.media import PortJob, Speaker, open_port, post
from laidline_stream.server.sip.requests import lists
from laidline_stream.sip import SipMessage, parameter
from laidline_stream.sip.addresses import address_of_record
from laidline_stream.sip.metadata import Metadata
from laidline_stream.sources.rtp import RtpSource

# For an INVITE that makes no offer, ours is the answer to this one.
USUAL_OFFER = (
    "m=audio 9 RTP/AVP 9 0 8 111 101\n"
    "a=rtpmap:111 opus/48000/2\n"
    "a=rtpmap:101 telephone-event/8000\n"
)

_VERSION = re.compile(r"(?<=\no=- )(\d+) \d+")


def is_siprec(invite: SipMessage) -> bool:
    from_client = parameter(invite.header("contact") or "", "+sip.src") is not None
    return from_client or lists(invite, "require", "siprec")


@dataclass(slots=True)
class _Leg:
    source: RtpSource
    port: int
    posting: Posting[PortJob[Call]]
    label: str | None = None


class Recording:
    """Its ports are read by tasks in `group`. Call `close` once those have ended."""

    def __init__(
        self, hub: Hub, call: Call, group: asyncio.TaskGroup, invite: SipMessage, host: str
    ) -> None:
        self.metadata: Metadata | None = None
        self.sdp = ""  # the last that we sent
        self._hub, self._call, self._group, self._host = hub, call, group, host
        self._legs: dict[int, _Leg] = {}  # by the place of the `m=` line
        self._running: dict[RtpSource, Posting[PortJob[Call]]] = {}
        self._secret, self._version = secrets.token_bytes(), 0
        self._own_id = invite.call_id
        self._stated_id = (invite.header("x-original-call-id") or "")[:MAX_ID_CHARS]
        self._caller = None if is_siprec(invite) else address_of_record(invite.header("from") or "")

    async def open_ports(self, offer: Offer) -> dict[int, _Leg]:
        """For the offer's new streams. Raises `Refused`, and then nothing has changed."""
        new: dict[int, _Leg] = {}
        try:
            for place, options in offer.accepted.items():
                if place not in self._legs:
                    hub, call = self._hub, self._call
                    source = await open_port(hub, call, self._host, options, one_party=True)
                    port = (await source.bind())[1]
                    new[place] = _Leg(source, port, post(hub, call, source, Speaker()))
        except BaseException:
            self.discard(new)
            raise
        return new

    @staticmethod
    def discard(new: dict[int, _Leg]) -> None:
        for leg in new.values():
            leg.source.close()

    def apply(self, offer: Offer | None, metadata: Metadata | None, new: dict[int, _Leg]) -> None:
        self.metadata = metadata
        if offer:
            for place in self._legs.keys() - offer.accepted.keys():
                posting = self._legs.pop(place).posting
                posting.order(PortJob.hand_over, posting.job.speaker)
                posting.order(PortJob.stop)
            self._legs = dict(sorted((self._legs | new).items()))
            for place, leg in self._legs.items():
                leg.posting.order(PortJob.update, offer.accepted[place])
                leg.label = offer.accepted[place].sections[0].label
        self._name_speakers()
        for leg in new.values():
            self._running[leg.source] = leg.posting
            self._group.create_task(self._read(leg))

    async def settled(self) -> None:
        """Answer only after this, or a new party's first packets might pass for the last one's."""
        for posting in list(self._running.values()):
            await posting.settled()
        self._call.carry_only({leg.posting.job.speaker.call_id for leg in self._legs.values()})

    def answer(self, offer: Offer) -> str:
        host = self._hub.settings.sip_advertise or self._host
        ports = [leg.port for leg in self._legs.values()]
        return self._versioned(offer.answer(host, ports, self._secret))

    def offer_again(self) -> str:
        """For a re-INVITE with no SDP, which is one way to come off hold."""
        return self._versioned(self.sdp.replace("\na=inactive\r", "\na=recvonly\r"))

    def close(self) -> None:
        for source in self._running:
            source.close()

    async def _read(self, leg: _Leg) -> None:
        await leg.posting.run()
        leg.source.close()
        del self._running[leg.source]

    def _versioned(self, sdp: str) -> str:
        """The version goes up only with a change (RFC 3264, 8)."""
        if _VERSION.sub(rf"\1 {self._version}", sdp) != self.sdp:
            self._version += 1
            self.sdp = _VERSION.sub(rf"\1 {self._version}", sdp)
        return self.sdp

    def _name_speakers(self) -> None:
        """A stream is one party's in one call, so a change of either starts another."""
        metadata, call = self.metadata, self._call
        for place, leg in self._legs.items():
            speaker = leg.posting.job.speaker
            told = metadata.call_id(leg.label) if metadata else None
            call_id = self._stated_id or told or speaker.call_id or self._own_id
            if not metadata:
                party = self._caller
            elif senders := metadata.senders(leg.label):
                party = senders.pop() if len(senders) == 1 else None
            else:  # as on hold
                party = speaker.party if call_id == speaker.call_id else None
            if (party, call_id) != (speaker.party, speaker.call_id):
                name = call.stream_name(f"{call_id}/{leg.label or place + 1!s:.64}")
                leg.posting.order(PortJob.hand_over, Speaker(party, call_id, name))
        if self._legs:
            call.call_id = next(iter(self._legs.values())).posting.job.speaker.call_id
