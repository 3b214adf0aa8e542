"""One call of a voice bot: mark what it says, and learn whether the other party is a bot."""

import asyncio
import logging
import time
from collections.abc import AsyncGenerator, AsyncIterable, AsyncIterator, Callable, Iterable
from functools import partial
from typing import Self, cast

import numpy as np
from numpy.typing import NDArray

from laidline_stream.audio.pcm import PcmInput, checked_rate, like
from laidline_stream.base.arrays import Floats, Pcm
from laidline_stream.base.errors import LaidlineError
from laidline_stream.base.events import Event
from laidline_stream.carriers import CarrierChoice, CarrierChoices, Models, Weights
from laidline_stream.integrations.failures import Failures, Stage
from laidline_stream.integrations.journal import Journal
from laidline_stream.integrations.listener import CALLER, CallerVerdict, Listener
from laidline_stream.integrations.outlet import Outlet, Part
from laidline_stream.integrations.safe_marker import SafeMarker, Samples
from laidline_stream.integrations.side import Side
from laidline_stream.integrations.voice import IdSource, MarkedCall, Voice, warm_carrier
from laidline_stream.ledger import IdCounter, Ledger, LedgerError
from laidline_stream.ledger.unmarked import Unmarked
from laidline_stream.marking import checked_strength
from laidline_stream.payload.keys import Key, Keyring
from laidline_stream.reading.questions import Issuers
from laidline_stream.reading.settings import LIVE_MAX_AGE, checked_max_age, checked_trust
from laidline_stream.reading.warmup import warm_reading
from laidline_stream.streams import ReadingOptions

RECORD_SECONDS = 10.0  # that closing waits for async record callbacks

log = logging.getLogger(__name__)


def warm_up(
    *,
    db: str | None = None,
    id: int | IdSource | None = None,
    carrier: CarrierChoice = None,
    read_carriers: CarrierChoices = None,
    weights: Weights = None,
    device: str = "auto",
) -> None:
    """Load and compile as a worker starts. This blocks, and it raises where a call would not."""
    ledger = Ledger.shared(db)
    if id is None or isinstance(id, IdCounter):
        ledger.check()
        if counter := id or ledger.counter():
            counter.check()
    else:
        try:
            ledger.check()
        except LedgerError as error:  # calls that bring their own ids are marked all the same
            log.warning("calls will not be recorded: %s", error)
    warm_carrier(Models(carrier, weights, device, shares_weights=True))
    warm_reading(Models(read_carriers, weights, device, shares_weights=True).for_reading())


class BotCall:
    """Hand it to a framework's adapters, or use it as `async with`. It belongs to one loop.

    `key` marks, and `keys` are the other issuers to verify. Without `key` it only reads.
    Callbacks may be plain or async. `clock` gives Unix time, to date our speech and judge theirs.
    """

    def __init__(
        self,
        key: Key | None = None,
        keys: Iterable[Key] = (),
        *,
        reference: str | None = None,
        id: int | IdSource | None = None,
        db: str | None = None,
        on_start: Callable[[MarkedCall], object] | None = None,
        on_record: Callable[[MarkedCall], object] | None = None,
        on_failure: Callable[[Exception], object] | None = None,
        carrier: CarrierChoice = None,
        read_carriers: CarrierChoices = None,
        weights: Weights = None,
        device: str = "auto",
        strength: float = 1.0,
        max_age: float | None = LIVE_MAX_AGE,
        clock: Callable[[], float] = time.time,
        trust: Issuers | None = None,
    ) -> None:
        own = Keyring([] if key is None else [key])
        if key and id is not None and not callable(id):
            key.seal(id)  # refuses an id out of range now, and not in the middle of the call
        self._key, self._id = key, id
        self._strength, self._clock = checked_strength(strength), clock
        held_keys = keys if isinstance(keys, Keyring) else frozenset([*own, *Keyring(keys)])
        self._models = Models(carrier, weights, device, shares_weights=True)
        reading = ReadingOptions(
            carrier=read_carriers,
            weights=weights,
            device=device,
            shares_weights=key is not None,
            max_age=checked_max_age(max_age),
            clock=clock,
            trust=checked_trust(trust),
        )
        self._on_start, self._on_record = on_start, on_record
        self._failures = Failures(reference, on_failure)
        self._ledger = Ledger.shared(db)
        self._kept = self._ledger.record("bot", kind="bot", reference=reference)
        self._journal = Journal(self._kept)
        unmarked = Unmarked(self._kept, self._journal.add)
        self._failures.on_marking = unmarked.failed
        self._voice = Voice(self._ledger, self._kept, unmarked, self._failures, self._announce)
        self.listener = Listener(reference, self._failures, self._voice.payload)
        self._spare_markers: list[SafeMarker] = []
        self._marking = Side("marking", self._load_voice, self._hand_over_record, self._failures)
        load_reading = partial(self._load_reading, held_keys, reading)
        self._reading = Side("reading", load_reading, self._finish_reading, self._failures)
        self._announcing: asyncio.Task[None] | None = None

    async def __aenter__(self) -> Self:
        await self.start()
        return self

    async def __aexit__(self, *exception: object) -> None:
        await self.close()

    async def start(self) -> None:
        """Take an id, and load and warm the models, off the loop."""
        sides = [self._reading, self._marking] if self.marks else [self._reading]
        try:
            await asyncio.gather(*(side.start() for side in sides))
        except asyncio.CancelledError:
            await self.close()
            raise

    @property
    def marks(self) -> bool:
        return self._key is not None

    @property
    def record(self) -> MarkedCall | None:
        """So far. None until the call has its id, and for good if it got none."""
        return self._voice.record

    @property
    def failures(self) -> dict[Stage, int]:
        return dict(self._failures.counts)

    @property
    def echo_heard(self) -> bool:
        """Whether our own payload came back on the other party's leg."""
        return self.listener.echo_heard

    async def mark[Kind: (Floats, NDArray[np.int16], bytes)](
        self, chunks: AsyncIterable[Kind], sample_rate: int
    ) -> AsyncGenerator[Kind]:
        """Mark one turn of mono audio. To barge in, stop iterating and close this generator."""
        checked_rate(sample_rate)
        await self.start_marking()
        marked: asyncio.Queue[Part[Pcm | None]] = asyncio.Queue(1)
        marker = self._spare_markers.pop() if self._spare_markers else self.new_marker()
        outlet = Outlet(marker, marked.put)

        async def feed() -> None:
            pcm = PcmInput()
            try:
                async for chunk in chunks:
                    # The marker judges floats, so that a bad sample fails the marking alone.
                    floats = isinstance(chunk, np.ndarray) and chunk.dtype.kind == "f"
                    audio = np.array(chunk) if floats and np.ndim(chunk) == 1 else pcm.floats(chunk)
                    await outlet.put(chunk, audio[:, None], sample_rate)
            finally:
                outlet.put_silent(None, ends_turn=True)

        feeding = asyncio.create_task(feed())
        try:
            while (part := await marked.get()).frame is not None:
                if len(part.audio):
                    self.listener.we_speak(part.seconds)
                    yield cast(Kind, like(part.audio[:, 0], part.frame))
            await feeding  # the source's own error follows the audio that came before it
        except GeneratorExit, asyncio.CancelledError:
            self.listener.we_stop()
            raise
        finally:
            outlet.close()
            feeding.cancel()
            await asyncio.gather(feeding, return_exceptions=True)
            self._spare_markers.append(marker)  # the pattern runs on, so short turns add up

    def hear(self, pcm: Pcm, sample_rate: int, stream: str = CALLER) -> None:
        """Queue the other party's mono audio for reading. It never waits."""
        if not self._reading.begun:
            raise LaidlineError("hear() came before the call's start; use `async with BotCall()`")
        self.listener.hear(pcm, sample_rate, stream)

    async def read(
        self, chunks: AsyncIterable[Pcm], sample_rate: int, stream: str = CALLER
    ) -> None:
        """`hear` all of a source that can wait, then end its stream."""
        await self.start_reading()
        try:
            async for chunk in chunks:
                self.hear(chunk, sample_rate, stream)
                await self.listener.room(stream)
        finally:
            self.listener.end(stream)

    def events(self) -> AsyncIterator[Event]:
        """Every event about the other party, and each marking failure, until reading ends."""
        return self._journal.events()

    async def verdict(
        self,
        timeout: float | None,  # noqa: ASYNC109 - running out of time gives a verdict too
        stream: str | None = None,
    ) -> CallerVerdict:
        """Wait for a decision or the end of the audio, `timeout` s at most.

        It covers `stream`, or is the first by precedence of all streams' verdicts.
        """
        return await self.listener.verdict(timeout, stream)

    async def close(self) -> None:
        """End reading, with its summaries, and hand over the record. It may be called again."""
        await asyncio.gather(self.stop_marking(), self.stop_reading())

    # What adapters build on.

    async def start_marking(self) -> None:
        if not self.marks:
            raise LaidlineError("this call has no key to mark with; use BotCall(key)")
        await self._marking.start()

    async def start_reading(self) -> None:
        await self._reading.start()

    async def stop_marking(self) -> None:
        await self._stop(self._marking)

    async def stop_reading(self) -> None:
        await self._stop(self._reading)

    def new_marker(self) -> SafeMarker:
        return SafeMarker(self._voice, self._clock)

    def hear_frame(self, audio: Samples, sample_rate: int, stream: str) -> None:
        """`hear` for int16 of any channel count. An error ends reading, and not the call."""
        try:
            mono = audio[:, 0] if audio.shape[1] == 1 else audio.mean(axis=1).astype(np.int16)
            self.listener.hear(mono, sample_rate, stream)
        except Exception as error:
            self.listener.fail(error)

    async def _load_voice(self) -> None:
        assert self._key
        with self._failures.caught("marking"):
            await self._voice.load(self._key, self._id, self._models, self._strength)

    async def _load_reading(self, keys: Iterable[Key], options: ReadingOptions) -> None:
        self._journal.follow(self.listener.events())
        await self.listener.load(keys, options)

    async def _finish_reading(self) -> None:
        await self.listener.close()
        await self._journal.close()

    async def _stop(self, side: Side) -> None:
        await side.stop()
        if not (self._marking.running or self._reading.running):
            self._kept.end(**self._voice.unmarked.totals())
            await self._ledger.kept()

    def _announce(self) -> None:
        if record := self.record:
            self._announcing = self._failures.call(self._on_start, record)

    async def _hand_over_record(self) -> None:
        self._voice.stop()
        if not (record := self.record):
            return
        log.info("marked call: %s", record.to_dict())
        if self._announcing:  # a store must not get the first record after the last
            await asyncio.wait([self._announcing], timeout=RECORD_SECONDS)
        if storing := self._failures.call(self._on_record, record):
            await asyncio.wait([storing], timeout=RECORD_SECONDS)


async def read_verdict(
    chunks: AsyncIterable[Pcm],
    sample_rate: int,
    keys: Iterable[Key] = (),
    *,
    timeout: float | None,  # noqa: ASYNC109 - running out of time gives a verdict too
    carrier: CarrierChoices = None,
    weights: Weights = None,
    device: str = "auto",
    max_age: float | None = LIVE_MAX_AGE,
    trust: Issuers | None = None,
) -> CallerVerdict:
    """Read mono audio until its verdict is known, it ends, or `timeout` seconds have passed."""
    async with BotCall(
        None,
        keys,
        read_carriers=carrier,
        weights=weights,
        device=device,
        max_age=max_age,
        trust=trust,
    ) as call:
        reading = asyncio.create_task(call.read(chunks, sample_rate))
        reading.add_done_callback(lambda _: call.listener.hang_up())
        try:
            return await call.verdict(timeout)
        finally:
            reading.cancel()
            await asyncio.wait([reading])
            if not reading.cancelled():
                reading.result()
