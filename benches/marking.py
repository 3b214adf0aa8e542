"""What marking costs and delays, through each interface, beside stock AudioSeal's generator.

Audio is 24 kHz int16. "Live" gives each 20 ms frame its own turn of the event loop, as a
real-time source does; "burst" queues them all at once, as a fast speech service does. An
adapter's cost is what it adds to the same framework path without it. AudioSeal runs with
random weights of the published size, which changes no timing.
"""

import asyncio
import os
import time
from collections.abc import AsyncIterator, Awaitable, Callable
from dataclasses import dataclass

os.environ.setdefault("OMP_NUM_THREADS", "1")

import numpy as np
from livekit import rtc
from livekit.agents.voice import io
from loguru import logger
from pipecat.frames.frames import EndFrame, Frame, TTSAudioRawFrame, TTSStoppedFrame
from pipecat.pipeline.pipeline import Pipeline
from pipecat.pipeline.worker import PipelineWorker
from pipecat.processors.frame_processor import FrameDirection, FrameProcessor
from pipecat.workers.runner import WorkerRunner

from laidline_stream import Key, Marker
from laidline_stream.audio.pcm import to_int16
from laidline_stream.audiofile import read_mono
from laidline_stream.carriers import load_carrier
from laidline_stream.carriers.base import Carrier
from laidline_stream.integrations import BotCall
from laidline_stream.integrations.livekit import MarkedAudioOutput
from laidline_stream.integrations.pipecat import BotMarker
from laidline_stream.samples import speech_paths
from stock import generator_cost, random_weights

RATE = 24_000
FRAME_BYTES = 2 * RATE // 50
KEY = Key.generate(1)


@dataclass
class Run:
    """One turn through one interface. Without a carrier, nothing is marked."""

    carrier: Carrier | None
    frames: list[bytes]
    live: bool
    fed: int = 0
    out: int = 0
    most_held: int = 0
    started: float = 0.0
    cpu: float = 0.0

    async def source(self) -> AsyncIterator[bytes]:
        self.started = time.process_time()
        for frame in self.frames:
            self.fed += len(frame)
            yield frame
            if self.live:
                await self._settle()
                self.most_held = max(self.most_held, self.fed - self.out)

    async def _settle(self) -> None:
        """Let the frame go as far as it can, as it would in the 20 ms before the next."""
        for _ in range(8):
            await asyncio.sleep(0)
        while IN_THREADS:
            await asyncio.wait(IN_THREADS)
            for _ in range(8):
                await asyncio.sleep(0)

    def finish(self) -> None:
        self.cpu = time.process_time() - self.started
        assert self.out == self.fed

    def call(self) -> BotCall:
        return BotCall(KEY, id=1, carrier=self.carrier, on_failure=FAILURES.append)


IN_THREADS: set[asyncio.Future] = set()
FAILURES: list[Exception] = []


class WatchedLoop(asyncio.SelectorEventLoop):
    def run_in_executor(self, *args):
        IN_THREADS.add(future := super().run_in_executor(*args))
        future.add_done_callback(IN_THREADS.discard)
        return future


async def plain(run: Run) -> None:
    marker = run.carrier and Marker(KEY, 1, RATE, carrier=run.carrier)
    async for frame in run.source():
        run.out += len(marker.feed(frame) if marker else frame)
    run.out += len(marker.flush()) if marker else 0
    run.finish()


async def iterator(run: Run) -> None:
    call = run.call()
    await call.start_marking()
    async for frame in call.mark(run.source(), RATE) if run.carrier else run.source():
        run.out += len(frame)
    run.finish()


async def pipecat(run: Run) -> None:
    class Output(FrameProcessor):
        async def process_frame(self, frame: Frame, direction: FrameDirection) -> None:
            await super().process_frame(frame, direction)
            if isinstance(frame, TTSAudioRawFrame):
                run.out += len(frame.audio)
                return
            if isinstance(frame, TTSStoppedFrame):
                run.finish()
            await self.push_frame(frame, direction)

    processors = [BotMarker(run.call())] if run.carrier else []
    processors.append(Output(enable_direct_mode=True))
    worker = PipelineWorker(Pipeline(processors), enable_rtvi=False, enable_turn_tracking=False)

    @worker.event_handler("on_pipeline_started")
    async def speak(*_: object) -> None:
        async for frame in run.source():
            await processors[0].queue_frame(TTSAudioRawFrame(frame, RATE, 1))
        await processors[0].queue_frame(TTSStoppedFrame())
        await worker.queue_frame(EndFrame())

    runner = WorkerRunner(handle_sigint=False)
    await runner.add_workers(worker)
    await runner.run()


async def livekit(run: Run) -> None:
    class Sink(io.AudioOutput):
        async def capture_frame(self, frame: rtc.AudioFrame) -> None:
            await super().capture_frame(frame)
            run.out += frame.data.nbytes

        def flush(self) -> None:
            super().flush()
            self.on_playback_finished(playback_position=0, interrupted=False)

        def clear_buffer(self) -> None:
            pass

    call = run.call()
    await call.start_marking()
    sink = Sink(label="sink", capabilities=io.AudioOutputCapabilities(pause=False))
    output = MarkedAudioOutput(call, sink) if run.carrier else sink
    async for frame in run.source():
        await output.capture_frame(rtc.AudioFrame(frame, RATE, 1, len(frame) // 2))
    output.flush()
    await output.wait_for_playout()
    run.finish()
    if isinstance(output, MarkedAudioOutput):
        output.close()


Interface = Callable[[Run], Awaitable[None]]
INTERFACES: dict[str, Interface] = {
    "`Marker`": plain,
    "`BotCall.mark`": iterator,
    "Pipecat": pipecat,
    "LiveKit": livekit,
}


async def measure(
    interface: Interface, carrier: Carrier, frames: list[bytes], live: bool, repeats: int
) -> tuple[float, float]:
    """CPU seconds added per audio second, and the most seconds held back."""
    bare = [Run(None, frames, live) for _ in range(repeats)]
    marked = [Run(carrier, frames, live) for _ in range(repeats)]
    for run in bare + marked:
        await interface(run)
    added = min(run.cpu for run in marked) - min(run.cpu for run in bare)
    return added / (marked[0].fed / 2 / RATE), marked[0].most_held / 2 / RATE


async def table(carriers: list[tuple[Carrier, int, int]], stock: float) -> None:
    speech = to_int16(np.concatenate([read_mono(path, RATE) for path in speech_paths()])).tobytes()
    print("| Carrier | Through | Input | CPU ms per audio s | Stock's cost over ours | Delay, ms |")
    print("|---|---|---|---|---|---|")
    for carrier, long, repeats in carriers:
        for name, interface in INTERFACES.items():
            for seconds, feed in [
                (1, "live"),
                (long, "live"),
                (long, "burst"),
                (long, "one frame"),
            ]:
                audio = speech[: 2 * RATE * seconds]
                size = len(audio) if feed == "one frame" else FRAME_BYTES
                frames = [audio[start : start + size] for start in range(0, len(audio), size)]
                cost, held = await measure(interface, carrier, frames, feed == "live", repeats)
                delay = f"{1000 * held:.0f}" if feed == "live" else ""
                cells = f"{seconds} s, {feed} | {1000 * cost:.2f} | {stock / cost:.1f}x | {delay}"
                print(f"| {carrier.name} | {name} | {cells} |", flush=True)
    assert not FAILURES, FAILURES


def main() -> None:
    logger.disable("pipecat")
    stock = generator_cost()
    print(f"Stock AudioSeal's generator: {1000 * stock:.1f} CPU ms per audio second.\n")
    with random_weights() as folder, asyncio.Runner(loop_factory=WatchedLoop) as runner:
        audioseal = load_carrier("audioseal", folder, "cpu")
        runner.run(table([(load_carrier("ripple"), 30, 7), (audioseal, 6, 1)], stock))


if __name__ == "__main__":
    main()
