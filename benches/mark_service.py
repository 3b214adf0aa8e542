"""What /mark adds to the marker's own delay, and what it costs, beside stock AudioSeal.

Each call sends 20 ms messages in real time, at a phase of its own. A piece of marked audio is due
when the message that lets a bare `Marker` give it is due to be sent, so the added delay includes
marking, both trips over loopback, and any lateness of this client.
"""

import argparse
import asyncio
import io
import os
import tempfile
import time
import wave
from itertools import accumulate

os.environ.setdefault("OMP_NUM_THREADS", "1")

import aiohttp
import numpy as np
from serving import cpu_seconds, server

from laidline_stream import Key, Marker
from laidline_stream.audio.pcm import to_int16
from laidline_stream.audiofile import read_mono
from laidline_stream.samples import speech_paths
from stock import generator_cost

KEY = Key.generate(1)
MOST_ADDED_MS = 20


def speech(rate, seconds):
    clips = np.concatenate([read_mono(path, rate) for path in speech_paths()])
    return to_int16(np.resize(clips, rate * seconds))


def bare(frames, rate):
    """The bytes that a marker has given after each frame, and its CPU seconds."""
    Marker(KEY, 1, rate).feed(b"".join(frames[:50]))
    marker, began = Marker(KEY, 1, rate), time.process_time()
    given = list(accumulate(len(marker.feed(frame)) for frame in frames))
    return given, time.process_time() - began


async def call(socket, frames, given, start, step):
    """Returns each piece's added delay."""

    async def send():
        for n, frame in enumerate(frames):
            await asyncio.sleep(start + n * step - time.monotonic())
            await socket.send_bytes(frame)
        await socket.send_json({"event": "flush"})

    sending, arrivals, got = asyncio.create_task(send()), [], 0
    while isinstance(data := (await socket.receive()).data, bytes):
        arrivals.append((time.monotonic(), got))
        got += len(data)
    await sending
    await socket.close()
    assert (data, got) == ('{"event": "flushed"}', sum(map(len, frames)))
    times, offsets = np.array(arrivals).T
    return times - start - step * np.searchsorted(given, offsets, "right").clip(max=len(frames) - 1)


async def streams(http, pid, calls, rate, seconds, frame_ms, stock):
    audio, size = speech(rate, seconds).tobytes(), 2 * rate * frame_ms // 1000
    frames = [audio[at : at + size] for at in range(0, len(audio), size)]
    given, own = bare(frames, rate)
    sockets = []
    for _ in range(calls):
        sockets.append(await http.ws_connect(f"/mark?rate={rate}"))
        assert (await sockets[-1].receive_json())["id"] is not None
    starts = time.monotonic() + 0.2 + np.random.default_rng(0).random(calls)
    before = cpu_seconds(pid)
    pairs = zip(sockets, starts, strict=True)
    added = await asyncio.gather(*(call(s, frames, given, t, frame_ms / 1000) for s, t in pairs))
    cost = (cpu_seconds(pid) - before) / calls / seconds
    median, p99 = 1000 * np.percentile(np.concatenate(added), [50, 99])
    print(
        f"| {calls} | {rate} | {frame_ms} | {median:.1f} / {p99:.1f} | {1000 * cost:.2f} "
        f"| {1000 * own / seconds:.2f} | {stock / cost:.1f}x |",
        flush=True,
    )
    return p99


async def file(http, pid, seconds, repeats, stock):
    with wave.open(body := io.BytesIO(), "wb") as writer:
        writer.setparams((1, 2, 24_000, 0, "NONE", ""))
        writer.writeframes(speech(24_000, seconds).tobytes())
    for n in range(repeats + 1):
        if n == 1:  # the first loads the decoder
            before = cpu_seconds(pid)
        async with http.post("/mark", data=io.BytesIO(body.getvalue())) as answer:
            assert answer.status == 200, await answer.text()
            await answer.read()
    cost = (cpu_seconds(pid) - before) / repeats
    print(f"| {seconds} | {1000 * cost:.0f} | {stock * seconds / cost:.0f}x |", flush=True)


async def main(args):
    stock = generator_cost()
    print(f"Stock AudioSeal's generator: {1000 * stock:.1f} CPU ms per audio second.\n")
    with tempfile.TemporaryDirectory() as folder:
        KEY.save(path := f"{folder}/bot.key")
        options = f"--mark-key={path}", f"--db=sqlite:///{folder}/db", "--carrier=ripple"
        async with (
            server(KEY, *options) as (process, url, _),
            aiohttp.ClientSession(url, connector=aiohttp.TCPConnector(limit=0)) as http,
        ):
            print(
                "| Calls | Hz | Message, ms | Added ms: median / p99 | CPU ms per call-second "
                "| A bare `Marker` | Against stock |\n|--:|--:|--:|--:|--:|--:|--:|"
            )
            p99s = [
                await streams(http, process.pid, args.calls, rate, args.seconds, frame_ms, stock)
                for rate, frame_ms in ((8000, 20), (24_000, 20), (24_000, 200))
            ]
            print("\n| File, s | CPU ms | Against stock |\n|--:|--:|--:|")
            for seconds, repeats in ((4, 10), (300, 2)):
                await file(http, process.pid, seconds, repeats, stock)
    return f"p99 is over {MOST_ADDED_MS} ms" if max(p99s) > MOST_ADDED_MS else 0


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--calls", type=int, default=100)
    parser.add_argument("--seconds", type=int, default=20)
    raise SystemExit(asyncio.run(main(parser.parse_args())))
