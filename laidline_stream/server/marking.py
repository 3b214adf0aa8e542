"""One /mark connection's speech, marked by the same means as a Python bot's."""

import asyncio
import json
from collections.abc import Awaitable, Callable
from contextlib import suppress
from dataclasses import dataclass

import numpy as np

from laidline_codecs import open_decoder, open_encoder
from laidline_stream.base.events import Event
from laidline_stream.carriers import Models
from laidline_stream.carriers.ripple.embedder import MOST_HELD_SECONDS
from laidline_stream.integrations.failures import Failures
from laidline_stream.integrations.outlet import SLICE_SECONDS
from laidline_stream.integrations.safe_marker import SafeMarker, Samples
from laidline_stream.integrations.voice import Voice
from laidline_stream.ledger import MarkingFailed
from laidline_stream.ledger.unmarked import Unmarked
from laidline_stream.payload.keys import Key
from laidline_stream.server.hub import Hub
from laidline_stream.sources.wire import WireFormat

ROUTE = "mark"

_LAWS = {"PCMU": "g711u", "PCMA": "g711a"}


@dataclass(frozen=True, slots=True)
class Order:
    """What a request wants marked into its speech."""

    key: Key
    reference: str | None
    strength: float
    models: Models


class Speech:
    """Bytes in, and as many out: marked or, after a failure, as they came."""

    def __init__(
        self,
        hub: Hub,
        order: Order,
        wire: WireFormat,
        send_audio: Callable[[bytes], Awaitable[None]],
        send_text: Callable[[str], Awaitable[None]],
    ) -> None:
        self._hub, self._order = hub, order
        self._send_audio, self._send_text = send_audio, send_text
        self._record = hub.ledger.record(ROUTE, reference=order.reference)
        self._record.name = name = f"{ROUTE}/{self._record.key}"
        unmarked, failures = Unmarked(self._record, self._report, name), Failures(name, None)
        failures.on_marking = unmarked.failed
        self._voice = Voice(hub.ledger, self._record, unmarked, failures, self._announce)
        self._marker = SafeMarker(self._voice, hub.streams.scorer.settings.clock)
        self._rate, self._width = wire.sample_rate, wire.frame_bytes
        law = _LAWS.get(wire.encoding)
        self._codec = (open_decoder(law), open_encoder(law)) if law else None
        self._slice_bytes = round(SLICE_SECONDS * self._rate) * self._width
        self._most_held_bytes = int(MOST_HELD_SECONDS * self._rate) * self._width
        self._unfed = bytearray()
        self._held_bytes = 0
        self._wanted_bytes = self._width  # unfed, before the marker has anything to give
        self._marking: asyncio.Task[None] | None = None
        self._in_order = asyncio.Lock()
        self._notices: list[dict[str, object]] = []

    async def start(self) -> None:
        """If the ledger gives no id in time, `start` has none, and comes again when it has."""
        await self._voice.load(self._order.key, None, self._order.models, self._order.strength)
        if not self._voice.ready:
            self._notices.insert(0, self._start_event())
        await self.tell()

    async def feed(self, data: bytes) -> None:
        """Most messages only gather here, as they would in the marker at several times the cost."""
        self._unfed += data
        if len(self._unfed) >= self._slice_bytes:
            await self._mark_due()
        elif len(self._unfed) >= self._wanted_bytes and not self._marking:
            # It runs once the messages that are here have been read. Marking them in one step
            # costs far less, so a server that has fallen behind catches up.
            self._marking = asyncio.create_task(self._mark_soon())

    async def flush(self) -> None:
        async with self._in_order:
            await self._mark_unfed()
            tail = self._encoded(await self._marker.flush()) + self._unfed  # half a sample, if any
            self._end_turn()
            await self._send(tail)

    async def clear(self) -> None:
        await self._mark_due()
        self._marker.discard()
        self._end_turn()

    async def tell(self, *events: dict[str, object]) -> None:
        """Send these, after any that are waiting."""
        self._notices += events
        while self._notices:
            await self._send_text(json.dumps(self._notices.pop(0)))

    def end(self) -> None:
        if self._marking:
            self._marking.cancel()
        self._voice.stop()
        self._record.end(**self._voice.unmarked.totals())

    async def _mark_soon(self) -> None:
        with suppress(ConnectionError):  # the reader of the socket sees it too
            await self._mark_due()
        self._marking = None

    async def _mark_due(self) -> None:
        async with self._in_order:
            if len(self._unfed) >= self._wanted_bytes:
                await self._mark_unfed()

    async def _mark_unfed(self) -> None:
        while size := min(len(self._unfed) // self._width * self._width, self._slice_bytes):
            data = bytes(self._unfed[:size])
            del self._unfed[:size]
            samples = self._codec[0].decode(data) if self._codec else np.frombuffer(data, "<i2")
            marked = self._encoded(await self._marker.feed(samples[:, None], self._rate))
            self._held_bytes += size - len(marked)
            gathers = marked and self._held_bytes  # not as a turn starts, nor while passing through
            room = self._most_held_bytes - self._held_bytes if gathers else 0
            self._wanted_bytes = max(room, self._width)
            await self._send(marked)
            if size == self._slice_bytes:
                await asyncio.sleep(0)  # a long message must not hold up other calls

    def _encoded(self, audio: Samples) -> bytes:
        return self._codec[1].encode(audio[:, 0]) if self._codec else audio.tobytes()

    async def _send(self, audio: bytes) -> None:
        if self._notices:
            await self.tell()
        if audio:
            await self._send_audio(audio)

    def _end_turn(self) -> None:
        self._unfed.clear()
        self._held_bytes, self._wanted_bytes = 0, self._width

    def _start_event(self) -> dict[str, object]:
        issuer, id = self._voice.payload() or (self._order.key.issuer, None)
        return {"event": "start", "issuer": issuer, "id": id}

    def _announce(self) -> None:
        self._notices.append(self._start_event())

    def _report(self, event: Event) -> None:
        assert isinstance(event, MarkingFailed)
        self._hub.marking_failed(self._record, event)
        self._notices.append(event.to_dict())
