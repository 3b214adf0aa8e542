"""The RTP ports of calls that were set up by SDP, over HTTP or SIP."""

import asyncio
import copy
import itertools
from collections.abc import Callable
from dataclasses import fields
from typing import NamedTuple

from laidline_stream.base.errors import LaidlineError
from laidline_stream.live.jobs import Site, on_fault
from laidline_stream.live.postings import Posting
from laidline_stream.reading.inlet import Inlet
from laidline_stream.rtp import RtpCounts, RtpOptions
from laidline_stream.server.calls import Call
from laidline_stream.server.hub import Hub
from laidline_stream.sources.rtp import RtpSource

_STREAMS_A_PORT = 8
_PORT_TRIES = 64
_COUNTED = [field.name for field in fields(RtpCounts)]

_turns = itertools.count(1)  # ports go in rotation, so that stragglers reach no new call


class Speaker(NamedTuple):
    """Whose a port's streams are."""

    party: str | None = None
    call_id: str | None = None  # if not the call's own
    name: str | None = None  # if not after the sender's address


class PortJob[Owner]:
    """Reads one RTP port. `count` is the owner's method that takes the latest `RtpCounts`."""

    site: Site[Owner]

    def __init__(
        self, source: RtpSource, count: Callable[[Owner, dict[str, int]], object], speaker: Speaker
    ) -> None:
        self.source, self.speaker = source, speaker
        self._count = count

    def update(self, options: RtpOptions) -> None:
        self.source.update(options)

    def hand_over(self, speaker: Speaker) -> None:
        self.source.hand_over()
        self.speaker = speaker

    def stop(self) -> None:
        self.source.stop()

    def resume(self, owner: Owner) -> bool:
        return True

    async def run(self, site: Site[Owner]) -> None:
        self.site, self._counted = site, RtpCounts()
        on_fault.set(site.fail)
        running = asyncio.create_task(self.source.run(self), eager_start=True)
        stop_reports = site.on_report(self._report)
        try:
            await asyncio.wait([running])
        finally:
            stop_reports()
            self.source.stop()
            await running
            self._report()

    def _report(self) -> None:
        counts, counted = self.source.counts, self._counted
        if counts != counted:
            more = {k: n for k in _COUNTED if (n := getattr(counts, k) - getattr(counted, k))}
            self._counted = copy.copy(counts)
            self.site.tell(self._count, more)

    # As the source's `Intake`.

    def open(self, stream: str, call_id: str | None = None) -> Inlet:
        party, call_id, name = self.speaker
        return self.site.open(name or stream, call_id, party)

    def on_tick(self, callback: Callable[[], object]) -> Callable[[], None]:
        return self.site.on_tick(callback)

    async def room(self, inlet: Inlet) -> None:
        await self.site.room(inlet)


def post(hub: Hub, call: Call, source: RtpSource, speaker: Speaker) -> Posting[PortJob[Call]]:
    return Posting(PortJob(source, Call.count_datagrams, speaker), call, hub.workers)


async def open_port(
    hub: Hub, call: Call, host: str, options: RtpOptions, *, one_party: bool
) -> RtpSource:
    """Raises `Refused` if none is free."""
    ports = hub.settings.rtp_ports
    first = next(_turns)
    for step in range(min(len(ports), _PORT_TRIES)):
        source = RtpSource(
            host,
            ports[(first + step) % len(ports)],
            options=options,
            allow=hub.settings.allow,
            call_id=call.call_id,
            max_streams=_STREAMS_A_PORT,
            idle_seconds=call.idle_seconds,
            one_party=one_party,
        )
        try:
            await source.bind()
        except LaidlineError:
            next(_turns)
            continue
        return source
    raise hub.refusal("ports", "no RTP port is free")
