"""Two bots take turns over G.711 RTP on loopback, and each learns who the other is."""

import asyncio
import socket
from contextlib import aclosing

import numpy as np
from offline import OUR_KEY, PARTNER_KEY, speech, streamed, throwaway_ids

from laidline_stream import Key, Verified, listen
from laidline_stream.integrations import BotCall, warm_up
from laidline_stream.rtp.sender import packetize
from laidline_stream.sources.rtp import RtpSource

RATE = 8000
TURN_BYTES = 2 * 2 * RATE  # 2 s
PACKET_SECONDS = 0.002  # ten times real time; a real call sends one every 20 ms


async def speak(name: str, key: Key, to: tuple[str, int], goes_first: bool) -> None:
    script, silence, line = speech(RATE, 8, clip=0 if goes_first else 2), bytes(TURN_BYTES), b""
    async with BotCall(key, reference=name, on_record=print) as call:
        for start in range(0, len(script), TURN_BYTES):
            turn = streamed(script[start : start + TURN_BYTES], RATE)
            marked = b"".join([chunk async for chunk in call.mark(turn, RATE)])
            line += marked + silence if goes_first else silence + marked
    with socket.socket(socket.AF_INET, socket.SOCK_DGRAM) as sender:
        for packet in packetize(np.frombuffer(line, np.int16), "g711u", ssrc=key.issuer):
            sender.sendto(packet, to)
            await asyncio.sleep(PACKET_SECONDS)


async def identify(name: str, source: RtpSource, key: Key) -> None:
    async with aclosing(listen(source, [key])) as events:
        async for event in events:
            if isinstance(event, Verified):
                print(f"{name} hears issuer {event.issuer}, id {event.id}, at {event.t:.1f} s")
                return


async def main() -> None:
    ours, partners = RtpSource("127.0.0.1", 0), RtpSource("127.0.0.1", 0)
    async with asyncio.timeout(60):
        await asyncio.gather(
            speak("our bot", OUR_KEY, await partners.bind(), goes_first=True),
            speak("the partner", PARTNER_KEY, await ours.bind(), goes_first=False),
            identify("our bot", ours, PARTNER_KEY),
            identify("the partner", partners, OUR_KEY),
        )


if __name__ == "__main__":
    with throwaway_ids():
        warm_up()
        asyncio.run(main())
