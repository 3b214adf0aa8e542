"""Real RTP calls over loopback, one genuine and the rest not, read as they arrive."""

import asyncio
import random
import socket
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from laidline_stream.audio.pcm import to_int16
from laidline_stream.audiofile import read_mono
from laidline_stream.base.arrays import Floats
from laidline_stream.base.events import Event, Summary
from laidline_stream.carriers.base import Carrier
from laidline_stream.carriers.ripple import copying
from laidline_stream.live.pipeline import Pipeline
from laidline_stream.marking.marker import Marker
from laidline_stream.payload.keys import Key
from laidline_stream.reading.settings import LIVE_MAX_AGE
from laidline_stream.rtp.sender import packetize
from laidline_stream.samples import speech_paths
from laidline_stream.sources.rtp import RtpSource

ISSUER, ID = 42, 1234
LINE_RATE = 8000
# A copy takes 6 to 15 s to show on this line, as the key and the time fall.
SECONDS, TAKEOVER_SECONDS, PACKET_SECONDS, LOSS = 20, 10, 0.02, 0.05
STORIES = {
    "genuine": "the bot",
    "copied": "another voice, with the bot's mark copied onto it",
    "takeover": f"the bot, and from {TAKEOVER_SECONDS} s on another voice",
    "no mark": "that voice alone",
}


async def _call(audio: Floats, ssrc: int, address: tuple[str, int]) -> None:
    """Send in real time, losing some packets on the way."""
    loop, luck = asyncio.get_running_loop(), random.Random(ssrc)
    line = to_int16(audio)
    with socket.socket(type=socket.SOCK_DGRAM) as sender:
        start = loop.time()
        for n, packet in enumerate(packetize(line, "g711u", ssrc)):
            await asyncio.sleep(start + n * PACKET_SECONDS - loop.time())
            if luck.random() >= LOSS:
                sender.sendto(packet, address)


def _calls(key: Key, carrier: Carrier[Any]) -> dict[str, tuple[Floats, str]]:
    """Each call's audio, and the verdict that it should get."""
    clips = [read_mono(path, LINE_RATE) for path in speech_paths()]
    bot, other = (np.concatenate(clips[n : n + 2])[: SECONDS * LINE_RATE] for n in (0, 2))
    marker = Marker(key, ID, LINE_RATE, carrier=carrier)
    marked = np.concatenate((marker.feed(bot), np.asarray(marker.flush())))
    if carrier.name != "ripple":  # its mark binds no words
        return {"genuine": (marked, "identified"), "no mark": (other, "unmarked")}
    copied = copying.write_chips(carrier, other, copying.read_chips(carrier, marked))
    cut = TAKEOVER_SECONDS * LINE_RATE
    return {
        "genuine": (marked, "verified"),
        "copied": (copied, "copied"),
        "takeover": (np.concatenate((marked[:cut], other[cut:])), "mixed"),
        "no mark": (other, "unmarked"),
    }


async def run_demo(
    carrier: Carrier[Any], show: Callable[[Event], None], say: Callable[[str], None]
) -> bool:
    """Returns whether every call got the right verdict."""
    key = Key.generate(ISSUER, "demo bot")
    calls, source, verdicts = _calls(key, carrier), RtpSource(), {}
    names = list(calls)

    async def place_calls(address: tuple[str, int]) -> None:
        try:
            await asyncio.gather(*(_call(calls[n][0], names.index(n), address) for n in names))
        finally:
            source.stop()

    async with Pipeline([key], carrier=carrier, max_age=LIVE_MAX_AGE) as pipeline:
        host, port = address = await source.bind()
        say(f"Marked {SECONDS} s of speech as issuer {ISSUER}, id {ID}, under a new key.")
        say(f"listening on rtp://{host}:{port} to G.711 calls that lose {LOSS:.0%} of packets:")
        say("".join(f"  {name:<10}{STORIES[name]}\n" for name in names))
        placing = asyncio.create_task(place_calls(address))
        async for event in pipeline.events_of(source):
            name = names[int(event.stream.rpartition("/")[2], 16)]
            show(replace(event, stream=name))
            if isinstance(event, Summary):
                verdicts[name] = event.verdict
        await placing
    return verdicts == {name: verdict for name, (_, verdict) in calls.items()}
