"""The reading side of one call: the other party's streams, their events and a verdict."""

import asyncio
import time
from collections.abc import AsyncIterator, Callable, Iterable
from contextlib import suppress
from dataclasses import dataclass, replace

import numpy as np

from laidline_stream.base.arrays import Pcm
from laidline_stream.base.events import Event, Summary, Verdict
from laidline_stream.carriers.base import Evidence
from laidline_stream.integrations.failures import Failures
from laidline_stream.integrations.shared_pipeline import SharedPipeline
from laidline_stream.live.pipeline import ReadingOptions
from laidline_stream.payload.keys import Key
from laidline_stream.reading.echo import ECHO_SECONDS, EchoFilter

CALLER = "caller"
BEHIND_SECONDS = 1.0  # with more audio than this still unread, "unmarked" would be a guess

_RANKS: tuple[Verdict, ...] = ("insufficient", "undecodable", "unmarked", "present", "verified")


@dataclass(frozen=True, slots=True, kw_only=True)
class CallerVerdict:
    """What is known of the other party so far. Our own echo never counts."""

    verdict: Verdict
    stream: str | None = None
    carrier: str | None = None
    issuer: int | None = None  # with `id`, only when verified
    id: int | None = None
    foreign_issuer: int | None = None  # outside the keyring, so unauthenticated
    speech_seconds: float = 0.0
    cause: str | None = None  # why it is insufficient

    @property
    def verified(self) -> bool:
        return self.verdict == "verified"


class _Leg:
    """One stream of the other party's audio."""

    def __init__(self, listener: Listener, name: str, shared: SharedPipeline) -> None:
        self.name = name
        self.echo = EchoFilter(listener.is_own)
        self.inlet = shared.open(self, listener.reference)
        self.ended = asyncio.Event()
        self._listener = listener
        self._summary: Summary | None = None

    def trace(self, carrier: str, t: float, evidence: Evidence) -> None:
        self._listener.publish(self.name, self.echo.trace(carrier, t, evidence))

    def deliver(self, event: Event) -> None:
        events = self.echo.filter(event)
        if events and isinstance(events[-1], Summary):
            self._summary = events[-1]
            del self.inlet  # with its buffers: participants may come and go for hours
            self.ended.set()
        self._listener.publish(self.name, events)

    def fail(self, error: Exception) -> None:
        self.inlet.close()
        self.ended.set()
        self._listener.fail(error)

    def verdict(self) -> CallerVerdict:
        echo, summary = self.echo, self._summary
        verdict, cause = (summary.verdict, summary.cause) if summary else echo.verdict()
        if verdict == "unmarked" and not summary and self.inlet.pending_seconds > BEHIND_SECONDS:
            verdict, cause = "insufficient", "reading has fallen behind"
        found = echo.payload or echo.presence
        return CallerVerdict(
            verdict=verdict,
            stream=self.name,
            carrier=found.carrier if found else None,
            issuer=echo.payload.issuer if echo.payload else None,
            id=echo.payload.id if echo.payload else None,
            foreign_issuer=echo.foreign.issuer if echo.foreign else None,
            speech_seconds=echo.speech_seconds,
            cause=cause,
        )


class Listener:
    def __init__(
        self, reference: str | None, failures: Failures, is_own: Callable[[int, int | None], bool]
    ) -> None:
        self.reference = reference
        self.is_own = is_own
        self._failures = failures
        self._shared: SharedPipeline | None = None
        self._legs: list[_Leg] = []
        self._open: dict[str, _Leg] = {}
        self._events: list[Event] = []
        self._changed = asyncio.Event()  # replaced at each change
        self._reading = self._failed = self._hung_up = self._closed = False
        self._playing = False
        self._quiet_at = -ECHO_SECONDS  # by the clock, for streams that open while we speak

    async def load(self, keys: Iterable[Key], options: ReadingOptions) -> None:
        try:
            self._shared = SharedPipeline.join(keys, options)
            await self._shared.started()
            self._reading = True
        except Exception as error:
            self.fail(error)

    def hear(self, pcm: Pcm, sample_rate: int, stream: str) -> None:
        if not (self._reading and self._shared):
            return
        if self._shared.error:
            self.fail(self._shared.error)
            return
        leg = self._open.get(stream) or self._open_leg(stream, self._shared)
        leg.inlet.write(pcm, sample_rate)
        samples = len(pcm) if isinstance(pcm, np.ndarray) else memoryview(pcm).nbytes / 2
        if self._playing:
            leg.echo.we_speak(0.0)
        leg.echo.heard_seconds += samples / sample_rate

    def _open_leg(self, stream: str, shared: SharedPipeline) -> _Leg:
        self._open[stream] = leg = _Leg(self, stream, shared)
        self._legs.append(leg)
        if (to_play := self._quiet_at - time.monotonic()) > -ECHO_SECONDS:
            leg.echo.we_speak(max(0.0, to_play))
        return leg

    async def room(self, stream: str) -> None:
        """Wait while `stream` is far ahead of its scoring."""
        if self._shared and (leg := self._open.get(stream)):
            await self._shared.pipeline.room(leg.inlet)

    def end(self, stream: str) -> None:
        if leg := self._open.pop(stream, None):
            leg.inlet.close()

    def we_speak(self, seconds: float) -> None:
        self._quiet_at = max(self._quiet_at, time.monotonic()) + seconds
        for leg in self._open.values():
            leg.echo.we_speak(seconds)

    def we_stop(self) -> None:
        self._quiet_at = min(self._quiet_at, time.monotonic())
        for leg in self._open.values():
            leg.echo.we_stop()

    def set_playing(self, playing: bool) -> None:
        """The transport's own word, which covers playback that starts late or is paused."""
        self._playing = playing

    def publish(self, stream: str, events: list[Event]) -> None:
        if events:
            self._events += (replace(event, stream=stream) for event in events)
            self._notify()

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
        for leg in self._legs:
            await leg.ended.wait()
        if self._shared:
            await self._shared.leave()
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
                    await self._changed.wait()
        found = max(
            (leg.verdict() for leg in self._legs_of(stream)),
            key=lambda found: _RANKS.index(found.verdict),
            default=CallerVerdict(verdict="insufficient", stream=stream, cause="no audio"),
        )
        if self._failed and not found.carrier:
            return replace(found, verdict="insufficient", cause="reading failed")
        return found

    @property
    def echo_heard(self) -> bool:
        return any(leg.echo.echo_heard for leg in self._legs)

    def _legs_of(self, stream: str | None) -> list[_Leg]:
        return [leg for leg in self._legs if stream in (None, leg.name)]

    def _is_settled(self, stream: str | None) -> bool:
        legs = self._legs_of(stream)
        if any(leg.echo.payload or leg.echo.foreign for leg in legs):
            return True
        return (self._hung_up or bool(legs)) and all(leg.ended.is_set() for leg in legs)

    def _notify(self) -> None:
        self._changed.set()
        self._changed = asyncio.Event()
