"""The RTP ports of calls that were set up by SDP, over HTTP or SIP."""

import asyncio
import itertools
import time
from collections.abc import Callable
from dataclasses import dataclass, fields

from laidline_stream.base.errors import LaidlineError
from laidline_stream.reading.inlet import Inlet
from laidline_stream.rtp import RtpCounts, RtpOptions
from laidline_stream.server.calls import Call, on_fault
from laidline_stream.server.hub import Hub
from laidline_stream.server.shared_port import SharedPort
from laidline_stream.sources.rtp import RtpSource

_STREAMS_A_PORT = 8
_PORT_TRIES = 64
_COUNTED = [field.name for field in fields(RtpCounts)]

_turns = itertools.count(1)  # ports go in rotation, so that stragglers reach no new call


@dataclass(slots=True)
class Speaker:
    """Opens one port's streams in a call, and says whose they are."""

    call: Call
    party: str | None = None
    call_id: str | None = None  # if not the call's own
    name: str | None = None  # if not after the sender's address

    def open(self, stream: str, call_id: str | None = None) -> Inlet:
        inlet = self.call.open(self.name or stream, self.call_id, self.party)
        inlet.party = self.party
        return inlet

    def on_tick(self, callback: Callable[[], object]) -> Callable[[], None]:
        return self.call.on_tick(callback)

    async def room(self, inlet: Inlet) -> None:
        await self.call.room(inlet)

    def fail(self, error: Exception) -> None:
        self.call.fail(error)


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


async def run_counted(source: RtpSource, hub: Hub, speaker: Speaker | None = None) -> None:
    """Run `source`, keeping the metrics and the call's idle clock up to date."""
    seen, call = RtpCounts(), speaker.call if speaker else None

    def count() -> None:
        counts = source.counts
        if call and counts.datagrams - counts.refused > seen.datagrams - seen.refused:
            call.heard_at = time.monotonic()
        for kind in _COUNTED:
            if more := getattr(counts, kind) - getattr(seen, kind):
                hub.metrics.datagrams.labels("all" if kind == "datagrams" else kind).inc(more)
                setattr(seen, kind, getattr(counts, kind))

    intake = speaker or SharedPort(hub)
    on_fault.set(intake.fail)
    running = asyncio.create_task(source.run(intake))
    stop_ticks = hub.pipeline.on_tick(count)
    try:
        await asyncio.wait([running])
    finally:
        stop_ticks()
        source.stop()
        await running
        count()
