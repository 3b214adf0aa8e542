"""The RTP port that needs no registration, where each stream is a call by itself."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress

from laidline_stream.live.jobs import Site
from laidline_stream.live.postings import Posting
from laidline_stream.reading.inlet import Inlet
from laidline_stream.rtp.demux import Rtcp
from laidline_stream.server.hub import Hub
from laidline_stream.server.media import PortJob, Speaker
from laidline_stream.server.refusals import Refused
from laidline_stream.sources.rtp import RtpSource

_MOST_REMEMBERED = 4096


class SharedPort(Site["SharedPort"]):
    """Each worker has a socket on the port, and the kernel gives each sender to one of them."""

    def __init__(self, hub: Hub) -> None:
        super().__init__(hub.pipeline, "the shared RTP port")
        self._hub = hub
        self._shares: list[Posting[_Share]] = []
        self._refused: set[str] = set()  # each is offered again and again, and counted once

    @asynccontextmanager
    async def reading(self, source: RtpSource) -> AsyncIterator[None]:
        workers = self._hub.workers
        sources = [source, *filter(None, (source.twin() for _ in range(workers.count - 1)))]
        self._shares = [
            Posting(_Share(source, slot, len(sources) > 1), self, workers, slot)
            for slot, source in enumerate(sources)
        ]
        tasks = [asyncio.create_task(share.run()) for share in self._shares]
        stop_ticks = self.pipeline.on_tick(self._tell_room if workers.count else lambda: None)
        try:
            yield
        finally:
            stop_ticks()
            await asyncio.sleep(0)  # so that each has begun, and will read what has come
            for task in tasks:
                task.cancel()
            await asyncio.wait(tasks)
            for each in sources:
                each.close()

    def open(self, stream: str, call_id: str | None = None, party: str | None = None) -> Inlet:
        if not (stream in self._refused and self._hub.full):
            try:
                inlet = self._hub.open_lone(stream)
            except Refused:
                self._remember(stream)
            else:
                self._refused.discard(stream)
                return inlet
        return Inlet.refused(stream)

    def fail_for(self, cause: str) -> None:
        self.failure = cause
        for inlet in self._hub.lone_streams.values():
            inlet.fail(cause)

    def count_datagrams(self, more: dict[str, int]) -> None:
        self._hub.metrics.count_datagrams(more)

    def count_refusal(self, stream: str) -> None:
        if stream not in self._refused:
            self._remember(stream)
            with suppress(Refused):
                self._hub.check_room()

    def pass_on(self, rtcp: Rtcp, slot: int) -> None:
        for share in self._shares:
            if share.slot != slot:
                share.order(_Share.hear, rtcp)

    def _remember(self, stream: str) -> None:
        if len(self._refused) > _MOST_REMEMBERED:
            self._refused.clear()
        self._refused.add(stream)

    def _tell_room(self) -> None:
        has_room = not (self._hub.full or self._hub.draining)
        for share in self._shares:
            if share.job.has_room != has_room:
                share.order(_Share.note_room, has_room)


class _Share(PortJob[SharedPort]):
    def __init__(self, source: RtpSource, slot: int, has_twins: bool) -> None:
        super().__init__(source, SharedPort.count_datagrams, Speaker())
        self.has_room = True  # as far as it knows; the server may still refuse a stream
        self._slot, self._has_twins = slot, has_twins

    def note_room(self, has_room: bool) -> None:
        self.has_room = has_room

    def hear(self, rtcp: Rtcp) -> None:
        self.source.hear(rtcp)

    async def run(self, site: Site[SharedPort]) -> None:
        if self._has_twins:
            self.source.on_rtcp = lambda rtcp: site.tell(SharedPort.pass_on, rtcp, self._slot)
        await super().run(site)

    def open(self, stream: str, call_id: str | None = None) -> Inlet:
        if self.has_room:
            return super().open(stream, call_id)
        self.site.tell(SharedPort.count_refusal, stream)
        return Inlet.refused(stream)
