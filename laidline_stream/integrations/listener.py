"""The reading side of one call: the other party's streams, their events and a verdict."""

import asyncio
import time
from collections.abc import AsyncIterator, Callable, Iterable
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial

from laidline_stream.base.arrays import Pcm
from laidline_stream.base.errors import LaidlineError
from laidline_stream.base.events import Event, Summary, Verdict
from laidline_stream.integrations.failures import Failures
from laidline_stream.integrations.shared_pipeline import SharedPipeline
from laidline_stream.payload.keys import Key
from laidline_stream.reading.echo import ECHO_SECONDS
from laidline_stream.reading.inlet import Inlet
from laidline_stream.reading.verdict import PRECEDENCE, Findings, is_decided, judge
from laidline_stream.streams import ReadingOptions

CALLER = "caller"

_LOOK_SECONDS = 0.2  # a verdict can also firm up with no event, as verified speech goes on


@dataclass(frozen=True, slots=True, kw_only=True)
class CallerVerdict:
    """What is known of the other party so far. Our own echo never counts."""

    verdict: Verdict
    stream: str | None = None
    carrier: str | None = None
    issuer: int | None = None  # with `id`, whenever a payload verified, whatever the verdict
    id: int | None = None
    foreign_issuer: int | None = None  # outside the keyring, so unauthenticated
    speech_seconds: float = 0.0
    cause: str | None = None  # why the verdict is no firmer

    @property
    def verified(self) -> bool:
        return self.verdict == "verified"


class Listener:
    def __init__(
        self,
        reference: str | None,
        failures: Failures,
        own_payload: Callable[[], tuple[int, int] | None],
    ) -> None:
        self._reference = reference
        self._own_payload = own_payload
        self._failures = failures
        self._shared: SharedPipeline | None = None
        self._inlets: list[Inlet] = []
        self._open: dict[str, Inlet] = {}
        self._unfinished: set[Inlet] = set()  # whose summary is still to come
        self._events: list[Event] = []
        self._changed = asyncio.Event()  # replaced at each change
        self._reading = self._failed = self._hung_up = self._closed = False
        self._playing = False
        self._quiet_at = -ECHO_SECONDS  # by the clock, for streams that open while we speak

    async def load(self, keys: Iterable[Key], options: ReadingOptions) -> None:
        self._shared = SharedPipeline.join(keys, options, self._on_scoring_failure)
        await self._shared.started()
        self._reading = not self._failed

    def hear(self, pcm: Pcm, sample_rate: int, stream: str) -> None:
        if not (self._reading and self._shared):
            return
        inlet = self._open.get(stream) or self._open_stream(stream, self._shared)
        inlet.own_payload = inlet.own_payload or self._own_payload()
        if self._playing:
            inlet.own_speech(0.0)
        inlet.write(pcm, sample_rate)

    def _open_stream(self, stream: str, shared: SharedPipeline) -> Inlet:
        self._open[stream] = inlet = shared.pipeline.open(stream, self._reference)
        inlet.on_event = partial(self._on_event, inlet)
        self._inlets.append(inlet)
        self._unfinished.add(inlet)
        if (to_play := self._quiet_at - time.monotonic()) > -ECHO_SECONDS:
            inlet.own_speech(max(0.0, to_play))
        return inlet

    async def room(self, stream: str) -> None:
        """Wait while `stream` is far ahead of its scoring."""
        if self._shared and (inlet := self._open.get(stream)):
            await self._shared.pipeline.room(inlet)

    def end(self, stream: str) -> None:
        if inlet := self._open.pop(stream, None):
            inlet.close()

    def we_speak(self, seconds: float) -> None:
        self._quiet_at = max(self._quiet_at, time.monotonic()) + seconds
        for inlet in self._open.values():
            inlet.own_speech(seconds)

    def we_stop(self) -> None:
        self._quiet_at = min(self._quiet_at, time.monotonic())
        for inlet in self._open.values():
            inlet.own_speech(None)

    def set_playing(self, playing: bool) -> None:
        """The transport's own word, which covers playback that starts late or is paused."""
        self._playing = playing

    def _on_event(self, inlet: Inlet, event: Event) -> None:
        self._events.append(event)
        if isinstance(event, Summary):
            self._unfinished.remove(inlet)
            if failure := inlet.findings.failure:
                self._failures.report("reading", LaidlineError(failure))
        self._notify()

    def _on_scoring_failure(self, error: Exception) -> None:
        self._unfinished.clear()
        self.fail(error)

    def fail(self, error: Exception) -> None:
        self._failed, self._reading = True, False
        self._failures.report("reading", error)
        self._notify()

    def hang_up(self) -> None:
        """No more audio will come."""
        self._reading, self._hung_up = False, True
        for stream in tuple(self._open):
            self.end(stream)
        self._notify()

    async def close(self) -> None:
        self.hang_up()
        while self._unfinished:
            await self._changed.wait()
        if self._shared:
            await self._shared.leave(self._on_scoring_failure)
        self._closed = True
        self._notify()

    async def events(self) -> AsyncIterator[Event]:
        seen = 0
        while seen < len(self._events) or not self._closed:
            if seen < len(self._events):
                seen += 1
                yield self._events[seen - 1]
            else:
                await self._changed.wait()

    async def verdict(self, seconds: float | None, stream: str | None) -> CallerVerdict:
        with suppress(TimeoutError):
            async with asyncio.timeout(seconds):
                while not (self._failed or self._is_settled(stream)):
                    with suppress(TimeoutError):
                        await asyncio.wait_for(self._changed.wait(), _LOOK_SECONDS)
        return min(
            map(self._verdict_of, self._inlets_of(stream)),
            key=lambda found: PRECEDENCE.index(found.verdict),
            default=replace(self._verdict_of(None), stream=stream),
        )

    def _verdict_of(self, inlet: Inlet | None) -> CallerVerdict:
        found = inlet.findings if inlet else Findings()
        found = found._replace(
            unread_seconds=inlet.pending_seconds if inlet else 0, abandoned=self._failed
        )
        verdict, cause = judge(found)
        return CallerVerdict(
            verdict=verdict,
            stream=inlet.stream if inlet else None,
            carrier=found.carrier,
            issuer=found.payload.issuer if found.payload else None,
            id=found.payload.id if found.payload else None,
            foreign_issuer=found.foreign.issuer if found.foreign else None,
            speech_seconds=round(found.speech_seconds, 1),
            cause=cause,
        )

    @property
    def echo_heard(self) -> bool:
        return any(inlet.findings.echo_heard for inlet in self._inlets)

    def _inlets_of(self, stream: str | None) -> list[Inlet]:
        return [inlet for inlet in self._inlets if stream in (None, inlet.stream)]

    def _is_settled(self, stream: str | None) -> bool:
        inlets = self._inlets_of(stream)
        if any(is_decided(inlet.findings) for inlet in inlets):
            return True
        return (self._hung_up or bool(inlets)) and self._unfinished.isdisjoint(inlets)

    def _notify(self) -> None:
        self._changed.set()
        self._changed = asyncio.Event()
