"""A LiveKit agent's audio path: its greeting is marked, and its caller turns out to be a bot.

Needs laidline-stream[livekit]. A microphone and a speaker in memory stand in for the room. In a
job, leave them out, and pass `ctx.room` to both `attach` and `session.start`.
"""

import asyncio
from collections.abc import AsyncIterator

from livekit import rtc
from livekit.agents import Agent, AgentSession
from livekit.agents.voice import io
from offline import OUR_KEY, PARTNER_KEY, bot_speech, frames, speech, streamed, throwaway_ids

from laidline_stream.integrations import BotCall, read_verdict, warm_up
from laidline_stream.integrations.livekit import attach

RATE = 24000


async def audio_frames(audio: bytes) -> AsyncIterator[rtc.AudioFrame]:
    for data in frames(audio, RATE):
        yield rtc.AudioFrame(data, RATE, 1, len(data) // 2)


class Microphone(io.AudioInput):
    def __init__(self, audio: bytes) -> None:
        super().__init__(label="Microphone")
        self._frames = audio_frames(audio)

    async def __anext__(self) -> rtc.AudioFrame:
        return await anext(self._frames)


class Speaker(io.AudioOutput):
    def __init__(self) -> None:
        super().__init__(label="Speaker", capabilities=io.AudioOutputCapabilities(pause=True))
        self.played = bytearray()

    async def capture_frame(self, frame: rtc.AudioFrame) -> None:
        await super().capture_frame(frame)
        self.played += frame.data

    def flush(self) -> None:
        super().flush()
        self.on_playback_finished(playback_position=len(self.played) / 2 / RATE, interrupted=False)

    def clear_buffer(self) -> None:
        pass  # it has all played already


async def main() -> None:
    session: AgentSession[None] = AgentSession(vad=None, turn_handling={"turn_detection": "manual"})
    session.input.audio = Microphone(bot_speech(PARTNER_KEY, 4242, RATE, seconds=8))
    session.output.audio = speaker = Speaker()

    call = BotCall(OUR_KEY, [PARTNER_KEY], reference="room-17", on_record=print)
    await attach(session, call)
    await session.start(Agent(instructions="Be brief."))

    await session.say("Hello.", audio=audio_frames(speech(RATE, seconds=8)))
    caller = await call.verdict(timeout=30)
    print(f"the caller is {caller.verdict}: issuer {caller.issuer}, id {caller.id}")
    await session.aclose()
    await call.close()

    heard = await read_verdict(streamed(bytes(speaker.played), RATE), RATE, [OUR_KEY], timeout=30)
    print(f"our greeting is {heard.verdict}: issuer {heard.issuer}, id {heard.id}")


if __name__ == "__main__":
    with throwaway_ids():
        warm_up()
        asyncio.run(main())
