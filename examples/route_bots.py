"""A call flow with no framework: route a partner's bot, hang up on our own, serve the rest."""

import asyncio

from offline import OUR_KEY, PARTNER_KEY, bot_speech, speech, streamed, throwaway_ids

from laidline_stream import Key
from laidline_stream.integrations import BotCall, CallerVerdict, warm_up

RATE = 8000


def decide(caller: CallerVerdict) -> str:
    # Only `verified` vouches for the words: anyone can put a mark that they heard on their own.
    if not caller.verified:
        return f"carry on ({caller.verdict})"
    if caller.issuer == OUR_KEY.issuer:
        return f"hang up, we have dialled ourselves (id {caller.id})"
    return f"route to the machine queue (issuer {caller.issuer}, id {caller.id})"


async def answer(reference: str, caller_audio: bytes) -> None:
    async with BotCall(OUR_KEY, [PARTNER_KEY], reference=reference) as call:
        reading = asyncio.create_task(call.read(streamed(caller_audio, RATE), RATE))
        async for _marked in call.mark(streamed(speech(RATE, seconds=1), RATE), RATE):
            pass  # send the greeting to the caller here
        print(f"{reference}: {decide(await call.verdict(timeout=30))}")
        reading.cancel()


async def main() -> None:
    callers = {
        "person": speech(RATE, seconds=8, clip=2),
        "partner": bot_speech(PARTNER_KEY, 4242, RATE, seconds=8),
        "ourselves": bot_speech(OUR_KEY, 17, RATE, seconds=8),
        "stranger": bot_speech(Key.generate(issuer=11), 1, RATE, seconds=8),
    }
    await asyncio.gather(*(answer(reference, audio) for reference, audio in callers.items()))


if __name__ == "__main__":
    with throwaway_ids():
        warm_up()
        asyncio.run(main())
