"""Pipecat processors: `BotMarker` goes before the output, and `CallerReader` after the input."""

import asyncio
import copy
from collections import defaultdict
from dataclasses import dataclass
from typing import Any

from pipecat.frames.frames import (
    BotStartedSpeakingFrame,
    BotStoppedSpeakingFrame,
    EndFrame,
    Frame,
    InputAudioRawFrame,
    InterruptionFrame,
    OutputAudioRawFrame,
    PipelineFlushFrame,
    StopFrame,
    SystemFrame,
    TTSStoppedFrame,
)
from pipecat.processors.frame_processor import FrameDirection, FrameProcessor, FrameProcessorSetup
from pipecat.utils.utils import obj_id

from laidline_stream.base.events import Event
from laidline_stream.integrations.call import BotCall
from laidline_stream.integrations.listener import CALLER
from laidline_stream.integrations.outlet import Deinterleaver, Outlet, Part

_BARRIERS = (EndFrame, StopFrame, PipelineFlushFrame)  # they follow every destination's audio


@dataclass
class MarkEventFrame(SystemFrame):
    """An event about the other party. As a system frame, it outlives interruptions."""

    event: Event


class BotMarker(FrameProcessor):
    """Marks all audio on its way to the output transport."""

    def __init__(self, call: BotCall, **options: Any) -> None:
        super().__init__(**options)
        self._call = call
        self._outlets: dict[str | None, Outlet[Frame | None]] = {}  # by destination
        self._inputs: defaultdict[str | None, Deinterleaver] = defaultdict(Deinterleaver)

    async def setup(self, setup: FrameProcessorSetup) -> None:  # type: ignore[override]
        await super().setup(setup)
        await self._call.start_marking()

    async def cleanup(self) -> None:
        await super().cleanup()  # type: ignore[no-untyped-call]
        for outlet in self._outlets.values():
            outlet.close()
        await self._call.stop_marking()

    async def process_frame(self, frame: Frame, direction: FrameDirection) -> None:
        await super().process_frame(frame, direction)
        if isinstance(frame, SystemFrame) or direction == FrameDirection.UPSTREAM:
            self._observe(frame)
            await self.push_frame(frame, direction)
            return
        destination = frame.transport_destination
        outlet = self._outlets.get(destination) or self._open(destination)
        if isinstance(frame, OutputAudioRawFrame):
            audio = self._inputs[destination].samples(frame.audio, frame.num_channels)
            await outlet.put(frame, audio, frame.sample_rate)
        elif isinstance(frame, _BARRIERS):
            for other in self._outlets.values():
                other.put_silent(None, ends_turn=True)
            await asyncio.gather(*(other.drained() for other in self._outlets.values()))
            await self.push_frame(frame)
        elif isinstance(frame, TTSStoppedFrame):
            self._inputs.pop(destination, None)
            outlet.put_silent(frame, ends_turn=True)
        else:
            outlet.put_silent(frame)

    def _open(self, destination: str | None) -> Outlet[Frame | None]:
        self._outlets[destination] = outlet = Outlet(self._call.new_marker(), self._send)
        return outlet

    def _observe(self, frame: Frame) -> None:
        if isinstance(frame, InterruptionFrame):
            self._inputs.clear()
            for outlet in self._outlets.values():
                outlet.discard(keep=lambda queued: not (queued and queued.interruptible))
            self._call.listener.we_stop()
        elif isinstance(frame, BotStartedSpeakingFrame | BotStoppedSpeakingFrame):
            self._call.listener.set_playing(isinstance(frame, BotStartedSpeakingFrame))

    async def _send(self, part: Part[Frame | None]) -> None:
        frame = part.frame
        if isinstance(frame, OutputAudioRawFrame):
            self._call.listener.we_speak(part.seconds)
            frame = _with_audio(frame, part)
        if frame is not None:
            await self.push_frame(frame)


def _with_audio(frame: OutputAudioRawFrame, part: Part[Frame | None]) -> OutputAudioRawFrame:
    """A copy keeps the subclass and every field, and leaves a frame that is replayed unmarked."""
    marked = copy.copy(frame)
    marked.audio, marked.num_frames = part.audio.tobytes(), len(part.audio)
    if part.offset:
        marked.id, marked.metadata = obj_id(), dict(frame.metadata)
        if frame.pts is not None:
            marked.pts = frame.pts + part.offset * 10**9 // frame.sample_rate
    return marked


class CallerReader(FrameProcessor):
    """Reads the other party's audio, and pushes each event downstream as a `MarkEventFrame`.

    Handlers of `on_mark_event` get the processor and the event.
    """

    def __init__(self, call: BotCall, **options: Any) -> None:
        super().__init__(**options)
        self._call = call
        self._inputs: defaultdict[str, Deinterleaver] = defaultdict(Deinterleaver)
        self._pushing: asyncio.Task[None] | None = None
        self._register_event_handler("on_mark_event")

    async def setup(self, setup: FrameProcessorSetup) -> None:  # type: ignore[override]
        await super().setup(setup)
        await self._call.start_reading()
        self._pushing = self.create_task(self._push_events())

    async def cleanup(self) -> None:
        await self._finish()
        await super().cleanup()  # type: ignore[no-untyped-call]

    async def process_frame(self, frame: Frame, direction: FrameDirection) -> None:
        await super().process_frame(frame, direction)
        if isinstance(frame, InputAudioRawFrame):
            stream = getattr(frame, "user_id", "") or frame.transport_source or CALLER
            audio = self._inputs[stream].samples(frame.audio, frame.num_channels)
            self._call.hear_frame(audio, frame.sample_rate, stream)
        elif isinstance(frame, EndFrame):
            await self._finish()
        await self.push_frame(frame, direction)

    async def _finish(self) -> None:
        await self._call.stop_reading()
        if self._pushing:
            await asyncio.wait([self._pushing])

    async def _push_events(self) -> None:
        async for event in self._call.events():
            await self.push_frame(MarkEventFrame(event))
            await self._call_event_handler("on_mark_event", event)
