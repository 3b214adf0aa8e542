"""Real LiveKit sessions, audio chains and tracks. There is no server, so no room connects."""

import asyncio
import dataclasses
import inspect
from contextlib import asynccontextmanager
from types import SimpleNamespace

import numpy as np
import pytest
from livekit import rtc
from livekit.agents import Agent, AgentSession, llm, tts
from livekit.agents.voice import io
from livekit.agents.voice.room_io._output import _ParticipantAudioOutput
from livekit.agents.voice.transcription import TranscriptSynchronizer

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
    stream_of,
    until,
    voice,
)
from laidline_stream.integrations.livekit import MarkedAudioOutput, attach


class Speaker(io.AudioOutput):
    """Plays at once, and keeps what it was given."""

    def __init__(self):
        capabilities = io.AudioOutputCapabilities(pause=True)
        super().__init__(label="Speaker", capabilities=capabilities, sample_rate=RATE)
        self.frames, self.turns, self.cleared = [], [], 0
        self.subscribed = asyncio.Event()
        self.subscribed.set()

    async def capture_frame(self, frame):
        await self.subscribed.wait()
        await super().capture_frame(frame)
        if not self.frames:
            self.on_playback_started(created_at=0.0)
        self.frames.append(frame)

    def flush(self):
        super().flush()
        if frames := self.frames:
            self.frames, cleared = [], self.cleared
            self.turns.append(frames)
            asyncio.get_running_loop().call_soon(
                lambda: self.on_playback_finished(
                    playback_position=sum(frame.duration for frame in frames),
                    interrupted=self.cleared > cleared,
                )
            )

    def clear_buffer(self):
        self.cleared += 1


class Microphone(io.AudioInput):
    def __init__(self):
        super().__init__(label="Microphone")
        self.frames = asyncio.Queue()

    async def __anext__(self):
        return await self.frames.get()


class UnusedTts(tts.TTS):
    """Lets an agent speak from text; its own `tts_node` makes the audio."""

    def __init__(self):
        capabilities = tts.TTSCapabilities(streaming=False)
        super().__init__(capabilities=capabilities, sample_rate=RATE, num_channels=1)

    def synthesize(self, text, **options):
        raise NotImplementedError


class Realtime(llm.RealtimeModel):
    """A speech-to-speech model that says what the test emits, and ignores every request."""

    def __init__(self):
        fields = dataclasses.fields(llm.RealtimeCapabilities)
        able = {field.name: field.name == "audio_output" for field in fields}
        super().__init__(capabilities=llm.RealtimeCapabilities(**able))

    def session(self, **options):
        async def ignore(*args, **kwargs):
            pass

        members = {
            name: ignore if inspect.iscoroutinefunction(member) else lambda *_, **__: None
            for name, member in vars(llm.RealtimeSession).items()
            if name in llm.RealtimeSession.__abstractmethods__
        }
        members |= {"chat_ctx": llm.ChatContext.empty(), "tools": llm.ToolContext.empty()}
        self.live = type("Session", (llm.RealtimeSession,), members)(self)
        return self.live

    async def aclose(self):
        pass

    def say(self, audio):
        (modalities := asyncio.Future()).set_result(["audio"])
        message = llm.MessageGeneration("m", stream_of([]), stream_of(frames_of(audio)), modalities)
        created = llm.GenerationCreatedEvent(stream_of([message]), stream_of([]), False)
        self.live.emit("generation_created", created)


def frames_of(audio, size=FRAME, rate=RATE):
    chunks = enumerate(pieces(audio, size))
    return [rtc.AudioFrame(c.tobytes(), rate, 1, len(c), userdata={"n": n}) for n, c in chunks]


def audio_of(frames):
    return np.concatenate([np.frombuffer(frame.data, np.int16) for frame in frames])


async def then_nothing(frames):
    for frame in frames:
        yield frame
    await asyncio.Event().wait()


@asynccontextmanager
async def started(call, output, agent=None, source=None, room=None):
    session = AgentSession(vad=None, turn_handling={"turn_detection": "manual"})
    await attach(session, call, room)
    # As with a room, the session gets its audio only after `attach`.
    session.output.audio, session.input.audio = output, source
    async with asyncio.timeout(60), session:
        await session.start(agent or Agent(instructions=""))
        yield session
    await call.close()


async def test_a_greeting_and_prerecorded_turns_are_marked_whole():
    class Greeter(Agent):
        async def on_enter(self):
            self.session.say("hello")

        async def tts_node(self, text, model_settings):
            for frame in frames_of(voice(1)):
                yield frame

    records, speaker = [], Speaker()
    call = new_call(on_record=records.append)
    async with started(call, speaker, Greeter(instructions="", tts=UnusedTts())) as session:
        await until(lambda: speaker.turns)
        for turn in pieces(voice(12), RATE)[1:]:
            await session.say("more", audio=stream_of(frames_of(turn)))
    for frames, original in zip(speaker.turns, pieces(voice(12), RATE), strict=True):
        assert is_close(audio_of(frames), original)
        assert [frame.userdata for frame in frames] == [{"n": n} for n in range(50)]
    paused = np.concatenate([np.pad(audio_of(frames), (0, 17_777)) for frames in speaker.turns])
    assert ids_in(over_g711(paused), 8000) == [77]
    assert [(record.id, record.marked_seconds) for record in records] == [(77, 12)]


async def test_a_realtime_models_speech_is_marked():
    model = Realtime()
    async with started(new_call(), speaker := Speaker(), Agent(instructions="", llm=model)):
        model.say(voice(4))
        await until(lambda: speaker.turns)
    assert ids_in(audio_of(speaker.turns[0])) == [77]


async def test_speech_at_another_rate_is_marked_at_the_sinks():
    async with started(new_call(), speaker := Speaker()) as session:
        await session.say("", audio=stream_of(frames_of(voice(4, 0, 16_000), 3200, 16_000)))
    assert {frame.sample_rate for frame in speaker.turns[0]} == {RATE}
    assert ids_in(audio_of(speaker.turns[0])) == [77]


async def test_a_long_frame_carries_its_userdata_once():
    async with started(new_call(), speaker := Speaker()) as session:
        await session.say("", audio=stream_of(frames_of(voice(2), 2 * RATE)))
    first, *rest = [frame.userdata for frame in speaker.turns[0]]
    assert first == {"n": 0}
    assert rest
    assert not any(rest)


@pytest.mark.usefixtures("no_stalls")
async def test_a_barge_in_drops_the_tail():
    async with started(new_call(), speaker := Speaker()) as session:
        speech = session.say("", audio=then_nothing(frames_of(voice(1))))
        await until(lambda: len(speaker.frames) >= 45)
        await session.interrupt()
        await speech
        await session.say("", audio=stream_of(frames_of(np.ones(RATE // 5, np.int16))))
    cut, quiet = speaker.turns
    assert speaker.cleared
    assert (len(cut) < 50, len(quiet)) == (True, 10)
    assert np.abs(audio_of(quiet)).max() <= 2


@pytest.mark.usefixtures("no_stalls")
@pytest.mark.parametrize("seconds", [0.02, 1], ids=["all held back", "nobody subscribed"])
async def test_a_barge_in_before_any_audio_is_out_does_not_hang_the_session(seconds):
    speaker = Speaker()
    speaker.subscribed.clear()
    async with started(new_call(), speaker) as session:
        speech = session.say("", audio=then_nothing(frames_of(voice(seconds))))
        await until(lambda: session.output.audio.captured_playout_segments)
        await asyncio.sleep(0.01)
        await session.interrupt()
        await speech
        speaker.subscribed.set()
        await session.say("", audio=stream_of(frames_of(voice(0.2))))
    assert [len(frames) for frames in speaker.turns] == [10]


async def test_livekits_own_room_output_plays_and_is_interrupted(caplog):
    options = {"num_channels": 1, "track_publish_options": rtc.TrackPublishOptions()}
    sink = _ParticipantAudioOutput(rtc.Room(), sample_rate=RATE, **options)
    sink.subscribed.set_result(None)  # in place of publishing the track
    sink._forwarding_task = asyncio.create_task(sink._forward_audio())
    synchronizer = TranscriptSynchronizer(next_in_chain_audio=sink, next_in_chain_text=None)
    finished = []
    sink.on("playback_finished", finished.append)
    async with started(new_call(), synchronizer.audio_output) as session:
        session.output.transcription = synchronizer.text_output
        await session.say("one", audio=stream_of(frames_of(voice(0.3))))
        session.say("two", audio=then_nothing(frames_of(voice(10))))
        await until(lambda: session.agent_state == "speaking")
        await session.interrupt()
        await session.say("three", audio=stream_of(frames_of(voice(0.2))))
    await synchronizer.aclose()
    await sink.aclose()
    assert [event.interrupted for event in finished] == [False, True, False]
    assert [event.playback_position for event in finished[::2]] == pytest.approx([0.3, 0.2])
    assert not [record for record in caplog.records if "play" in record.message]


async def test_an_output_that_is_replaced_is_marked_too():
    async with started(new_call(), Speaker()) as session:
        session.output.audio = avatar = Speaker()
        await session.say("", audio=stream_of(frames_of(voice(1))))
        session.output.replace_audio_tail(tail := Speaker())
        await session.say("", audio=stream_of(frames_of(voice(1))))
        assert isinstance(session.output.audio, MarkedAudioOutput)
    assert is_close(audio_of(avatar.turns[0]), voice(1))
    assert is_close(audio_of(tail.turns[0]), voice(1))


async def test_a_failure_does_not_break_the_call(monkeypatch):
    break_marker(monkeypatch, range(10**9))
    async with started(call := new_call(), speaker := Speaker()) as session:
        await session.say("", audio=stream_of(frames_of(voice(1))))
    assert np.array_equal(audio_of(speaker.turns[0]), voice(1))
    assert call.failures == {"marking": 1}


async def test_a_sinks_error_reaches_the_speech_and_ends_its_segment():
    class Broken(Speaker):
        async def capture_frame(self, frame):
            raise OSError

    async with new_call() as call:
        output = MarkedAudioOutput(call, Broken())
        with pytest.raises(OSError):
            for frame in frames_of(voice(3)):
                await output.capture_frame(frame)
        output.flush()
        assert (await asyncio.wait_for(output.wait_for_playout(), 60)).interrupted
        output.close()


@pytest.mark.usefixtures("no_stalls")
async def test_turns_with_barge_ins_and_a_long_hold_end_verified():
    far, speaker = FarEnd(), Speaker()
    async with started(new_call(clock=far.clock), speaker) as session:
        for audio, barged, pause in bot_turns():
            speech = session.say(
                "", audio=(then_nothing if barged else stream_of)(frames_of(audio))
            )
            if barged:
                await until(lambda: len(speaker.frames) > 120)
                speech.interrupt()
            await speech
            await until(lambda: speaker.turns)
            far.carry(audio_of(speaker.turns.pop())[: 37_000 if barged else None], pause)
    far.assert_verified()


async def test_the_sessions_input_is_read_without_our_echo():
    call, microphone, tasks = new_call(), Microphone(), asyncio.all_tasks()
    async with started(call, speaker := Speaker(), source=microphone) as session:
        microphone.frames.put_nowait(frames_of(voice(0.02))[0])
        await session.say("", audio=stream_of(frames_of(voice(4))))
        for frame in frames_of(np.concatenate([audio_of(speaker.turns[0]) // 4, other_bot(8)])):
            microphone.frames.put_nowait(frame)
        assert (await call.verdict(60)).id == 5
    assert call.echo_heard
    *events, summary = [event async for event in call.events()]
    assert [event.event for event in events] == ["presence", "payload", "verified"]
    assert summary.verdict == "verified"
    await until(lambda: asyncio.all_tasks() == tasks)


async def test_a_participants_track_is_read_until_it_is_unsubscribed():
    call, room = new_call(), rtc.Room()
    source = rtc.AudioSource(RATE, 1, queue_size_ms=10_000)
    track = rtc.LocalAudioTrack.create_audio_track("microphone", source)
    participant = SimpleNamespace(identity="sip_+15550100")
    async with started(call, Speaker(), room=room):
        room.emit("track_subscribed", track, None, participant)
        await source.capture_frame(frames_of(other_bot(8), 8 * RATE)[0])
        verdict = await call.verdict(50)
        assert (verdict.stream, verdict.id) == (participant.identity, 5)
        room.emit("track_unsubscribed", track, None, participant)
        async for event in call.events():
            if event.event == "summary":
                break
    await source.aclose()
    assert not call.failures
