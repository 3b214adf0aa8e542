"""Real Pipecat workers, with its own TTS service and output transport base classes."""

import asyncio
from contextlib import asynccontextmanager

import numpy as np
import pytest
from pipecat.frames.frames import (
    EndFrame,
    InputAudioRawFrame,
    InterruptionFrame,
    OutputAudioRawFrame,
    SpeechOutputAudioRawFrame,
    StartFrame,
    TextFrame,
    TTSAudioRawFrame,
    TTSSpeakFrame,
    TTSStoppedFrame,
    UserAudioRawFrame,
)
from pipecat.pipeline.pipeline import Pipeline
from pipecat.pipeline.worker import PipelineWorker
from pipecat.processors.frame_processor import FrameDirection, FrameProcessor
from pipecat.services.settings import TTSSettings
from pipecat.services.tts_service import TTSService
from pipecat.transports.base_output import BaseOutputTransport
from pipecat.transports.base_transport import TransportParams
from pipecat.workers.runner import WorkerRunner

from integrations.talk import (
    FRAME,
    RATE,
    FarEnd,
    bot_turns,
    break_marker,
    ids_in,
    is_close,
    new_call,
    other_bot,
    over_g711,
    pieces,
    until,
    voice,
)
from laidline_stream.integrations.pipecat import BotMarker, CallerReader, MarkEventFrame


class Tap(FrameProcessor):
    def __init__(self):
        super().__init__(enable_direct_mode=True)
        self.frames = []

    async def process_frame(self, frame, direction):
        await super().process_frame(frame, direction)
        if direction == FrameDirection.DOWNSTREAM:
            self.frames.append(frame)
        await self.push_frame(frame, direction)

    def of(self, kind):
        return [frame for frame in self.frames if isinstance(frame, kind)]


class ClipTts(TTSService):
    """The text is the number of the second of speech to say."""

    def __init__(self):
        settings = TTSSettings(model=None, voice=None, language=None)
        super().__init__(push_start_frame=True, push_stop_frames=True, settings=settings)

    async def run_tts(self, text, context_id):
        for chunk in pieces(pieces(voice(12), RATE)[int(text)], 7000):
            yield TTSAudioRawFrame(chunk.tobytes(), RATE, 1, context_id=context_id)


class Line(BaseOutputTransport):
    def __init__(self):
        super().__init__(TransportParams(audio_out_enabled=True, audio_out_end_silence_secs=0))

    async def start(self, frame):
        await super().start(frame)
        await self.set_transport_ready(frame)

    async def write_audio_frame(self, frame):
        return True


@asynccontextmanager
async def running(*processors):
    pipeline = Pipeline([*processors, tap := Tap()])
    worker = PipelineWorker(pipeline, cancel_on_idle_timeout=False, enable_rtvi=False)
    runner = WorkerRunner(handle_sigint=False)
    await runner.add_workers(worker)
    run = asyncio.create_task(runner.run())
    await until(lambda: tap.of(StartFrame))
    try:
        yield worker, tap
    finally:
        await worker.queue_frame(EndFrame())
        await asyncio.wait_for(run, 60)


def frames_of(audio, kind=TTSAudioRawFrame, size=FRAME, rate=RATE, **fields):
    channels = audio.shape[1] if audio.ndim == 2 else 1
    frames = [kind(chunk.tobytes(), rate, channels) for chunk in pieces(audio, size)]
    for frame in frames:
        vars(frame).update(fields)
    return frames


def audio_of(frames):
    return np.frombuffer(b"".join(frame.audio for frame in frames), "<i2")


async def test_twelve_short_turns_leave_the_transport_marked():
    records = []
    call = new_call(reference="CA1", on_record=records.append)
    async with running(ClipTts(), BotMarker(call), Line()) as (worker, tap):
        for turn in range(12):
            await worker.queue_frame(TTSSpeakFrame(str(turn)))
            await until(lambda turn=turn: len(tap.of(TTSStoppedFrame)) > turn)
            assert len(audio_of(tap.of(TTSAudioRawFrame))) == (turn + 1) * RATE
    sent = audio_of(tap.of(TTSAudioRawFrame))
    assert is_close(sent, voice(12))
    paused = np.pad(sent.reshape(12, RATE), ((0, 0), (0, 17_777))).ravel()
    assert ids_in(over_g711(paused), 8000) == [77]
    assert [(r.id, r.reference, r.marked_seconds) for r in records] == [(77, "CA1", 12)]


@pytest.mark.usefixtures("no_stalls")
async def test_turns_with_barge_ins_and_a_long_hold_end_verified():
    far = FarEnd()
    async with running(BotMarker(new_call(clock=far.clock))) as (worker, tap):

        def sent():
            return audio_of(tap.of(TTSAudioRawFrame))

        for audio, barged, pause in bot_turns():
            tap.frames.clear()
            await worker.queue_frames(frames_of(audio))
            await until(lambda audio=audio: len(sent()) >= len(audio) - RATE // 10)
            await worker.queue_frame(end := InterruptionFrame() if barged else TTSStoppedFrame())
            await until(lambda end=end: tap.of(type(end)))
            far.carry(sent()[: 37_000 if barged else None], pause)
    far.assert_verified()


@pytest.mark.parametrize("kind", [TTSAudioRawFrame, SpeechOutputAudioRawFrame, OutputAudioRawFrame])
async def test_frames_keep_their_type_fields_and_order(kind):
    frames = frames_of(voice(1), kind, transport_destination="side", interruptible=False)
    for number, frame in enumerate(frames):
        frame.pts, frame.metadata = number * 20_000_000, {"number": number}
    frames.insert(20, text := TextFrame("in between"))
    text.transport_destination = "side"
    async with running(BotMarker(new_call())) as (worker, tap):
        await worker.queue_frames(frames)
    out = tap.of(kind | TextFrame)
    assert [(type(f), vars(f) | {"audio": 0}) for f in out] == [
        (type(f), vars(f) | {"audio": 0}) for f in frames
    ]
    assert is_close(audio_of(tap.of(kind)), voice(1))
    assert frames[30].audio == pieces(voice(1))[29].tobytes()  # the caller's frame is untouched
    assert isinstance(tap.frames[-1], EndFrame)


async def test_a_long_frame_is_cut_with_true_timestamps():
    (frame,) = frames_of(voice(2), size=2 * RATE, pts=10**9, context_id="c", metadata={"a": 1})
    async with running(BotMarker(new_call())) as (worker, tap):
        await worker.queue_frame(frame)
    parts = tap.of(TTSAudioRawFrame)
    starts = np.cumsum([0] + [part.num_frames for part in parts[:-1]])
    assert len(parts) == len({part.id for part in parts}) > 1
    assert [part.pts for part in parts] == [10**9 + start * 10**9 // RATE for start in starts]
    assert all((part.context_id, part.metadata) == ("c", {"a": 1}) for part in parts)
    assert is_close(audio_of(parts), voice(2))


async def test_a_sound_without_a_stop_frame_is_sent_whole():
    async with running(BotMarker(new_call())) as (worker, tap):
        await worker.queue_frames([*frames_of(voice(0.2), OutputAudioRawFrame), TextFrame("next")])
        await until(lambda: tap.of(TextFrame))
        assert len(tap.of(OutputAudioRawFrame)) == 10


@pytest.mark.usefixtures("no_stalls")
@pytest.mark.parametrize("interruptible", [True, False])
async def test_a_barge_in_drops_the_tail_unless_it_is_uninterruptible(interruptible):
    async with running(before := Tap(), BotMarker(new_call())) as (worker, tap):
        await worker.queue_frames(frames_of(voice(1), interruptible=interruptible))
        await until(lambda: len(tap.of(TTSAudioRawFrame)) >= 45)
        await before.push_frame(InterruptionFrame())
        await until(lambda: tap.of(InterruptionFrame))
        spoken = len(tap.of(TTSAudioRawFrame))
        await worker.queue_frames(frames_of(np.ones(RATE // 5, np.int16), OutputAudioRawFrame))
    assert spoken < 50
    assert len(tap.of(TTSAudioRawFrame)) == (spoken if interruptible else 50)
    if interruptible:
        assert np.abs(audio_of(tap.of(OutputAudioRawFrame)[spoken:])).max() <= 2


async def test_rates_stereo_and_destinations_are_each_marked():
    stereo = np.stack([voice(4, 0, 48_000), voice(4, 0, 48_000) // 2], axis=1)
    main = frames_of(voice(4, 0, 16_000), rate=16_000) + frames_of(stereo, rate=48_000)
    side = frames_of(voice(4, 2), transport_destination="side")
    async with running(BotMarker(new_call())) as (worker, tap):
        await worker.queue_frames([*main[:50], *side[:50], *main[50:], *side[50:]])
    for rate, channels in [(16_000, 1), (48_000, 2), (RATE, 1)]:
        audio = audio_of(f for f in tap.of(TTSAudioRawFrame) if f.sample_rate == rate)
        assert len(audio) == 4 * rate * channels
        assert ids_in(audio.reshape(-1, channels).mean(axis=1) / 32768, rate) == [77]


async def test_frames_cut_within_a_sample_stay_speech():
    frames = [TTSAudioRawFrame(data, RATE, 1) for data in pieces(voice(1).tobytes(), 999)]
    async with running(BotMarker(new_call())) as (worker, tap):
        await worker.queue_frames(frames)
    assert is_close(audio_of(tap.of(TTSAudioRawFrame)), voice(1))


async def test_failures_do_not_break_the_call(monkeypatch):
    call = new_call()
    break_marker(monkeypatch, range(10**9))
    async with running(CallerReader(call), BotMarker(call)) as (worker, tap):
        await worker.queue_frames(frames_of(voice(1), InputAudioRawFrame, rate=100))
        await worker.queue_frames(frames_of(voice(1)))
    assert np.array_equal(audio_of(tap.of(TTSAudioRawFrame)), voice(1))
    assert np.array_equal(audio_of(tap.of(InputAudioRawFrame)), voice(1))
    assert call.failures == {"marking": 1, "reading": 1}


async def test_events_are_pushed_as_frames_before_the_end():
    reader, handled = CallerReader(call := new_call(reference="CA1")), []
    reader.add_event_handler("on_mark_event", lambda _, event: handled.append(event))
    bot = frames_of(other_bot(8), UserAudioRawFrame, user_id="bot")
    person = frames_of(voice(8), InputAudioRawFrame)
    async with running(reader) as (worker, tap):
        await worker.queue_frames(
            sent := [f for pair in zip(bot, person, strict=True) for f in pair]
        )
        assert (await call.verdict(60)).id == 5
        await until(lambda: len(tap.of(InputAudioRawFrame)) == len(sent))
    assert tap.of(InputAudioRawFrame) == sent
    events = [frame.event for frame in tap.of(MarkEventFrame)]
    assert events == handled
    assert [(e.stream, getattr(e, "verdict", e.event)) for e in events] == [
        ("bot", "presence"),
        ("bot", "payload"),
        ("bot", "verified"),
        ("bot", "verified"),  # the summary
        ("caller", "unmarked"),
    ]
    assert isinstance(tap.frames[-1], EndFrame)


async def test_our_own_echo_pushes_no_event():
    call = new_call()
    async with running(CallerReader(call), BotMarker(call), Line()) as (worker, tap):
        await worker.queue_frames(frames_of(voice(0.1), InputAudioRawFrame))
        await worker.queue_frames([*frames_of(voice(4)), TTSStoppedFrame()])
        await until(lambda: tap.of(TTSStoppedFrame))
        echo = over_g711(audio_of(tap.of(TTSAudioRawFrame)) // 4)
        await worker.queue_frames(frames_of(echo, InputAudioRawFrame, 160, 8000))
        await until(lambda: call.echo_heard)
    assert [frame.event.verdict for frame in tap.of(MarkEventFrame)] == ["insufficient"]


async def test_a_cancelled_call_gives_its_record_and_leaves_no_task():
    records, tasks = [], asyncio.all_tasks()
    call = new_call(on_record=records.append)
    async with running(CallerReader(call), BotMarker(call)) as (worker, tap):
        await worker.queue_frames(frames_of(voice(1), InputAudioRawFrame) + frames_of(voice(1)))
        await until(lambda: tap.of(TTSAudioRawFrame))
        await worker.cancel()
    assert records[0].marked_seconds > 0
    await until(lambda: asyncio.all_tasks() == tasks)
