"""Takes a framework's frames in order, and gives the same frames back with their audio marked."""

import asyncio
from collections import deque
from collections.abc import Awaitable, Callable
from dataclasses import dataclass

import numpy as np

from laidline_stream.integrations.safe_marker import SafeMarker, Samples

SLICE_SECONDS = 0.5  # marked in one step; the loop runs between two of them
BACKLOG_SECONDS = 1.0  # past this, `put` waits
# A frame stays whole unless that holds back more than this; then its ready part goes ahead.
MOST_HELD_SECONDS = 0.1
ALWAYS_WHOLE_SECONDS = 0.02
STALL_SECONDS = 0.05  # how late audio may be before the tail is sent without it

_WATCH_SECONDS = 0.1
_NO_AUDIO: Samples = np.empty((0, 1), np.int16)


class Deinterleaver:
    """s16le bytes to samples. Bytes of a sample that was cut in two wait for the rest."""

    def __init__(self) -> None:
        self._cut = b""

    def samples(self, data: bytes, channels: int) -> Samples:
        data = self._cut + data
        count = len(data) // (2 * channels) * channels
        self._cut = data[2 * count :]
        return np.frombuffer(data, "<i2", count).reshape(-1, channels)


@dataclass(slots=True, eq=False)
class Part[T]:
    """A frame, or a stretch of its audio."""

    frame: T
    audio: Samples
    sample_rate: int = 1
    offset: int = 0  # samples of the frame that come before
    ends_turn: bool = False

    @property
    def seconds(self) -> float:
        return len(self.audio) / self.sample_rate

    @property
    def format(self) -> tuple[object, ...]:
        return self.sample_rate, self.audio.shape[1], self.audio.dtype

    def cut(self, count: int) -> Part[T]:
        """Remove the first `count` samples, and return them as a part of their own."""
        head = Part(self.frame, self.audio[:count], self.sample_rate, self.offset)
        self.audio, self.offset = self.audio[count:], self.offset + count
        return head

    def absorb(self, later: Part[T]) -> bool:
        """Undo a cut, if `later` is what follows in the same frame."""
        joins = later.frame is self.frame and later.offset == self.offset + len(self.audio) > 0
        if joins:
            self.audio = np.concatenate((self.audio, later.audio))
        return joins


class Outlet[T]:
    """One task marks and sends, so the framework may cancel its own tasks at any await.

    `send` must not raise.
    """

    def __init__(self, marker: SafeMarker, send: Callable[[Part[T]], Awaitable[None]]) -> None:
        self._marker = marker
        self._send = send
        self._unfed: deque[Part[T]] = deque()
        self._held: deque[Part[T]] = deque()  # fed; their audio is still as it came
        self._marked = _NO_AUDIO  # for the start of `_held`
        self._ready: deque[Part[T]] = deque()
        self._sending: Part[T] | None = None
        self._unfed_seconds = 0.0
        self._runs_dry_at = 0.0  # when what was sent will have played, by the loop's clock
        self._idle_since: float | None = None
        self._timer: asyncio.TimerHandle | None = None
        self._loop = asyncio.get_running_loop()
        self._wake, self._room, self._empty = asyncio.Event(), asyncio.Event(), asyncio.Event()
        self._empty.set()
        self._task = asyncio.create_task(self._run())

    async def put(self, frame: T, audio: Samples, sample_rate: int) -> None:
        """Queue a frame's audio. Cancelling the wait for room does not take the frame back."""
        self._queue(Part(frame, audio, sample_rate))
        while self._unfed_seconds > BACKLOG_SECONDS and not self._task.done():
            self._room.clear()
            await self._room.wait()

    def put_silent(self, frame: T, *, ends_turn: bool = False) -> None:
        """Queue a frame that has no audio. It keeps its place in the order."""
        self._queue(Part(frame, _NO_AUDIO, ends_turn=ends_turn))

    def discard(self, keep: Callable[[T], bool] = lambda _: False) -> list[T]:
        """Barge-in: drop all that is unsent, but for the frames to `keep`. Returns the dropped."""
        ready, rest = list(self._ready), [*self._held, *self._unfed]
        self._ready = deque(part for part in ready if keep(part.frame))
        self._unfed = deque(part for part in rest if keep(part.frame))
        self._unfed_seconds = sum(part.seconds for part in self._unfed)
        self._held.clear()
        self._marked = _NO_AUDIO
        self._marker.discard()
        self._runs_dry_at = 0.0
        if self._sending and not keep(self._sending.frame):
            self._sending = None
            self._task.cancel()
            self._task = asyncio.create_task(self._run())
        self._wake.set()
        return [part.frame for part in ready + rest if not keep(part.frame)]

    async def drained(self) -> None:
        await self._empty.wait()

    def close(self) -> None:
        """Stop at once, dropping what is unsent."""
        self._sending = None
        self.discard()
        self._task.cancel()
        if self._timer:
            self._timer.cancel()
        self._room.set()
        self._empty.set()

    def _queue(self, part: Part[T]) -> None:
        if not (self._task.done() or self._task.cancelling()):
            self._unfed.append(part)
            self._unfed_seconds += part.seconds
            self._empty.clear()
            self._wake.set()

    async def _run(self) -> None:
        while True:
            if self._ready:
                self._sending = part = self._ready.popleft()
                self._runs_dry_at = max(self._runs_dry_at, self._loop.time()) + part.seconds
                await self._send(part)
                self._sending = None
            elif self._unfed:
                await self._mark_next()
            else:
                await self._wait()

    async def _mark_next(self) -> None:
        first = self._unfed[0]
        if self._held and (
            first.ends_turn or (len(first.audio) and first.format != self._held[0].format)
        ):
            self._release(await self._marker.flush())
        elif not len(first.audio):
            (self._held if self._held else self._ready).append(self._unfed.popleft())
        else:
            self._release(await self._marker.feed(self._take_slice(), first.sample_rate))
            self._room.set()
            if self._unfed:
                await asyncio.sleep(0)

    def _take_slice(self) -> Samples:
        """A burst of small frames is marked in one step, which costs less than one step each."""
        first = self._unfed[0]
        format = first.format
        room = max(1, round(SLICE_SECONDS * first.sample_rate))
        taken: list[Samples] = []
        while room and self._unfed and self._unfed[0].format == format:
            part = self._unfed[0]
            part = part.cut(room) if len(part.audio) > room else self._unfed.popleft()
            room -= len(part.audio)
            self._unfed_seconds -= part.seconds
            taken.append(part.audio)
            if not (self._held and self._held[-1].absorb(part)):
                self._held.append(part)
        return taken[0] if len(taken) == 1 else np.concatenate(taken)

    def _release(self, more: Samples) -> None:
        marked = np.concatenate((self._marked, more)) if len(self._marked) else more
        while self._held and len(self._held[0].audio) <= len(marked):
            part = self._held.popleft()
            part.audio, marked = marked[: len(part.audio)], marked[len(part.audio) :]
            self._ready.append(part)
        if (
            len(marked)
            and self._held[0].seconds > ALWAYS_WHOLE_SECONDS
            and self._held_seconds() > MOST_HELD_SECONDS + 1e-9
        ):
            self._ready.append(part := self._held[0].cut(len(marked)))
            part.audio, marked = marked, _NO_AUDIO
        self._marked = marked

    async def _wait(self) -> None:
        """Wait for frames. Speech that stops without ending its turn still gets its tail sent."""
        self._room.set()
        self._idle_since = self._loop.time()
        if not self._held:
            self._empty.set()
        elif not self._timer:
            self._watch_for_stall()
        self._wake.clear()
        await self._wake.wait()
        self._idle_since = None
        if self._held and not self._unfed:
            self._release(await self._marker.flush())

    def _watch_for_stall(self) -> None:
        """It looks again when it fires, which costs less than a new timer for each frame."""
        self._timer = None
        if self._idle_since is None or not self._held:
            return
        now = self._loop.time()
        due = self._idle_since + self._held_seconds() + STALL_SECONDS
        if all(len(part.audio) for part in self._held):  # nothing else waits behind the audio
            due = max(due, self._runs_dry_at - STALL_SECONDS)
        if now >= due:
            self._wake.set()
        else:
            self._timer = self._loop.call_at(min(due, now + _WATCH_SECONDS), self._watch_for_stall)

    def _held_seconds(self) -> float:
        return sum(part.seconds for part in self._held)
