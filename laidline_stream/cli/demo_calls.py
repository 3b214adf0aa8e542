"""Two real RTP calls over loopback, one marked and one not, read as they arrive."""

import asyncio
import random
import socket
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from laidline_stream.audio.pcm import to_int16
from laidline_stream.audio.resample import Resampler
from laidline_stream.audiofile import read_mono
from laidline_stream.base.arrays import Floats
from laidline_stream.base.events import Event, Summary
from laidline_stream.carriers.base import Carrier
from laidline_stream.live.pipeline import Pipeline
from laidline_stream.marking.marker import Marker
from laidline_stream.payload.keys import Key
from laidline_stream.rtp.sender import packetize
from laidline_stream.samples import speech_paths
from laidline_stream.sources.rtp import RtpSource

ISSUER, ID = 42, 1234
BOT_RATE, LINE_RATE = 16_000, 8000
SECONDS, PACKET_SECONDS, LOSS = 10, 0.02, 0.05
BOT_SSRC, OTHER_SSRC = 0xB07B07, 0xCA11E2


async def _call(audio: Floats, ssrc: int, address: tuple[str, int]) -> None:
    """Send in real time, losing some packets on the way."""
    loop, luck = asyncio.get_running_loop(), random.Random(ssrc)
    line = to_int16(Resampler(BOT_RATE, LINE_RATE).feed(audio))
    with socket.socket(type=socket.SOCK_DGRAM) as sender:
        start = loop.time()
        for n, packet in enumerate(packetize(line, "g711u", ssrc)):
            await asyncio.sleep(start + n * PACKET_SECONDS - loop.time())
            if luck.random() >= LOSS:
                sender.sendto(packet, address)


async def run_demo(
    carrier: Carrier[Any], show: Callable[[Event], None], say: Callable[[str], None]
) -> bool:
    """Returns whether both calls got the right verdict."""
    key = Key.generate(ISSUER)
    bot, other = (read_mono(path, BOT_RATE)[: SECONDS * BOT_RATE] for path in speech_paths()[:2])
    marker = Marker(key, ID, BOT_RATE, carrier=carrier)
    marked = np.concatenate((marker.feed(bot), np.asarray(marker.flush())))
    source = RtpSource()
    verdicts = {}

    async def place_calls(address: tuple[str, int]) -> None:
        try:
            await asyncio.gather(
                _call(marked, BOT_SSRC, address), _call(other, OTHER_SSRC, address)
            )
        finally:
            source.stop()

    async with Pipeline([key], carrier=carrier) as pipeline:
        host, port = address = await source.bind()
        say(f"Marked {SECONDS} s of speech as issuer {ISSUER}, id {ID}, under a new key.")
        say(f"listening on rtp://{host}:{port} to two G.711 calls that lose {LOSS:.0%} of packets:")
        say("one from the bot, and one in the same voice with no mark.\n")
        calls = asyncio.create_task(place_calls(address))
        async for event in pipeline.events_of(source):
            name = "bot call" if f"{BOT_SSRC:x}" in event.stream.lower() else "other call"
            show(replace(event, stream=name))
            if isinstance(event, Summary):
                verdicts[name] = event.verdict
        await calls
    return verdicts == {"bot call": "verified", "other call": "unmarked"}
