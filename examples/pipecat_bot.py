"""A Pipecat bot that marks its speech and learns that its caller is a bot.

Needs laidline-stream[pipecat]. The transport and the speech service are left out, so frames
are queued by the script: put `transport.input()`, your services and `transport.output()`
where the comments say.
"""

import asyncio

from loguru import logger
from offline import OUR_KEY, PARTNER_KEY, bot_speech, frames, speech, throwaway_ids
from pipecat.frames.frames import EndFrame, InputAudioRawFrame, TTSAudioRawFrame, TTSStoppedFrame
from pipecat.pipeline.pipeline import Pipeline
from pipecat.pipeline.worker import PipelineWorker
from pipecat.workers.runner import WorkerRunner

from laidline_stream import Event
from laidline_stream.integrations import BotCall, warm_up
from laidline_stream.integrations.pipecat import BotMarker, CallerReader


async def main() -> None:
    call = BotCall(OUR_KEY, [PARTNER_KEY], reference="CA0123", on_record=print)
    pipeline = Pipeline(
        [
            # transport.input(),
            reader := CallerReader(call),
            # stt, user_aggregator, llm, tts,
            BotMarker(call),
            # transport.output(), assistant_aggregator,
        ]
    )
    worker = PipelineWorker(pipeline, enable_rtvi=False)

    @reader.event_handler("on_mark_event")
    async def on_mark_event(_: CallerReader, event: Event) -> None:
        print(event.to_dict())

    @worker.event_handler("on_pipeline_started")
    async def converse(*_: object) -> None:
        for audio in frames(bot_speech(PARTNER_KEY, 4242, 8000, seconds=8), 8000):
            await worker.queue_frame(InputAudioRawFrame(audio, 8000, 1))
        caller = await call.verdict(timeout=30)
        print(f"the caller is {caller.verdict}: issuer {caller.issuer}, id {caller.id}")
        for audio in frames(speech(24000, seconds=3), 24000):
            await worker.queue_frame(TTSAudioRawFrame(audio, 24000, 1))
        await worker.queue_frames([TTSStoppedFrame(), EndFrame()])

    runner = WorkerRunner()
    await runner.add_workers(worker)
    await runner.run()


if __name__ == "__main__":
    logger.disable("pipecat")
    with throwaway_ids():
        warm_up()
        asyncio.run(main())
