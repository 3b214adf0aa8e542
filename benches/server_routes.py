"""The server's CPU cost and event latency on each route, with calls sent in real time.

Every call is speech without a break, and one in ten is marked. Latency runs from sending the 20 ms
that decided an event to reading the event from standard output. CPU is that of all the server's
processes while audio flows; what opening and ending a call costs is given apart. Linux only.
"""

import argparse
import asyncio
import io
import json
import socket
import sys
import time
import uuid
import wave
from collections import defaultdict
from contextlib import AsyncExitStack, ExitStack
from fractions import Fraction
from functools import partial
from pathlib import Path

import aiohttp
import av
import numpy as np
import serving

from stock import detector_cost, random_weights

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))

import gateways
from laidline_stream.audio.pcm import to_int16
from laidline_stream.audio.resample import Resampler
from laidline_stream.rtp.packet import parse
from laidline_stream.rtp.sender import packetize
from laidline_stream.server.gateways import DIALECTS
from support import KEY, mark, speech

FRAME_SECONDS = 0.02
PHASES = 5  # calls are spread over the frame, as independent senders would be
WHIP_CALLS = 50  # aiortc's senders fill a core with not many more
ROUTES = [*DIALECTS, "audiosocket", "rtp", "registered rtp", "whip", "upload"]
HEADING = (
    "| Route | Right verdicts | CPU ms per call-second (event loop) | To open and end a call | "
    "Calls a core, against stock AudioSeal | Latency, ms: median / p99 / max |\n"
    "|---|---|---|---|---|---|"
)


class EncodedTrack(gateways.AudioTrack):
    """Encoded beforehand, or the senders would cost more than the server."""

    def __init__(self, audio):
        super().__init__((), 48000)
        self._packets = map(parse, opus_packets(audio))

    async def recv(self):
        if (rtp := next(self._packets, None)) is None:
            return await super().recv()
        packet = av.Packet(rtp.payload)
        packet.pts, packet.time_base = rtp.timestamp, Fraction(1, 48000)
        return packet


def opus_packets(audio):
    resampler = Resampler(8000, 48000)
    wide = np.concatenate([resampler.feed(audio), resampler.flush()])
    return list(packetize(to_int16(wide), "opus"))


class Bench:
    def __init__(self, http, ports, seconds, pid):
        self.http, self.ports, self.seconds, self.pid = http, ports, seconds, pid
        self.sent_at = defaultdict(list)  # by call, the time of each frame
        self.latencies, self.verdicts, self.to_end = [], {}, []

    async def read_events(self, output):
        async for line in output:
            now, event = time.monotonic(), json.loads(line)
            name = (event.get("call_id") or event["stream"].rpartition("/")[2])[:8]
            sent_at = self.sent_at[name]
            frame = int(np.ceil(event["t"] / FRAME_SECONDS - 1e-6)) - 1
            if event["event"] == "summary":
                self.verdicts[name] = event["verdict"]
            elif frame < min(len(sent_at), 50 * self.seconds - 1):  # not decided by the end
                self.latencies.append(now - sent_at[frame])

    def cpu_seconds(self):
        """Of the server with its workers, and of its event loop alone."""
        whole = sum(map(serving.cpu_seconds, serving.family(self.pid)))
        return np.array([whole, serving.cpu_seconds(f"{self.pid}/task/{self.pid}")])

    async def dial(self, route, call_id, audio, stack):
        """Returns the function that sends a message, and a message for each frame."""
        if route in DIALECTS:
            ws = await stack.enter_async_context(self.http.ws_connect(f"/streams/{route}"))
            opening, *messages = gateways.script(route, audio, call_id)
            await gateways.send(ws, [opening])
            if isinstance(messages[0], bytes):
                return ws.send_bytes, messages
            return ws.send_str, list(map(json.dumps, messages))
        loop = asyncio.get_running_loop()
        kind = socket.SOCK_STREAM if route == "audiosocket" else socket.SOCK_DGRAM
        sock = stack.enter_context(socket.socket(type=kind))
        port, name = self.ports.get(route), call_id
        if route == "registered rtp":
            reply = await self.http.post("/calls", json={"call_id": call_id, "sdp": gateways.OFFER})
            port = (await reply.json())["port"]
        sock.connect(("127.0.0.1", port))
        sock.setblocking(False)
        if route == "audiosocket":
            sock.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, True)
            opening, *messages = gateways.audiosocket_script(gateways.frames(audio), 16, name)
            sock.send(opening)
            return partial(loop.sock_sendall, sock), messages
        if route == "rtp":
            name = f"127.0.0.1:{sock.getsockname()[1]}/{call_id[:8]}"
        self.to_end.append(name)
        packets = packetize(to_int16(audio), ssrc=int(call_id[:8], 16))
        return partial(loop.sock_sendall, sock), list(packets)

    async def stream(self, route, audios):
        """Returns the CPU time used while the audio flowed."""
        async with AsyncExitStack() as stack:
            calls = [(n[:8], *await self.dial(route, n, a, stack)) for n, a in audios.items()]
            start, before = time.monotonic(), self.cpu_seconds()
            for step in range(PHASES * len(calls[0][2])):
                await asyncio.sleep(start + step * FRAME_SECONDS / PHASES - time.monotonic())
                for name, send, messages in calls[step % PHASES :: PHASES]:
                    self.sent_at[name].append(time.monotonic())
                    await send(messages[step // PHASES])
            await asyncio.sleep(1.2)  # for audio that waits to be scored with more
            used, names, self.to_end = self.cpu_seconds() - before, self.to_end, []
            await asyncio.gather(*(self.http.delete(f"/calls/{name}") for name in names))
            return used

    async def publish(self, call_id, track, together):
        sent_at = self.sent_at[call_id[:8]]
        next_frame = track.recv

        async def paced():
            if not sent_at:
                await together()
            else:
                await asyncio.sleep(sent_at[0] + len(sent_at) * FRAME_SECONDS - time.monotonic())
            sent_at.append(time.monotonic())
            return await next_frame()

        track.recv = paced
        async with gateways.whip(self.http, track, call_id) as (_, session):
            await track.sent.wait()
            await together()
            await self.http.delete(session)

    async def publish_all(self, audios):
        """Returns the CPU time used while the audio flowed."""
        everyone, readings = asyncio.Barrier(len(audios)), []

        async def together():
            if await everyone.wait() == 0:
                await asyncio.sleep(0.2)
                readings.append(self.cpu_seconds())
            await everyone.wait()

        tracks = {call_id: EncodedTrack(audio) for call_id, audio in audios.items()}
        await asyncio.gather(*(self.publish(*call, together) for call in tracks.items()))
        return readings[1] - readings[0]

    async def upload(self, call_id, audio):
        with wave.open(file := io.BytesIO(), "wb") as wav:
            wav.setparams((1, 2, 8000, 0, "NONE", ""))
            wav.writeframes(to_int16(audio).tobytes())
        await (await self.http.post(f"/detect?call_id={call_id}", data=file.getvalue())).read()

    async def row(self, route, talk, marked, stock):
        self.latencies, self.verdicts = [], {}
        audios = {str(uuid.uuid4()): audio for audio in talk}
        before, flowing = self.cpu_seconds(), None
        if route == "whip":
            flowing = await self.publish_all(audios)
        elif route == "upload":
            for call in audios.items():
                await self.upload(*call)
        else:
            flowing = await self.stream(route, audios)
        async with asyncio.timeout(120):
            while len(self.verdicts) < len(talk):  # noqa: ASYNC110
                await asyncio.sleep(0.02)
        used = self.cpu_seconds() - before
        cost, loop = (used if flowing is None else flowing) / (len(talk) * self.seconds)
        shares = 1000 * np.percentile(self.latencies, [50, 99, 100]) if self.latencies else ()
        right = sum(
            self.verdicts[name[:8]] == ("verified" if n in marked else "unmarked")
            for n, name in enumerate(audios)
        )
        cells = [
            route,
            f"{right} of {len(talk)}",
            f"{1000 * cost:.2f} ({1000 * loop:.2f})",
            "-" if flowing is None else f"{1000 * (used - flowing)[0] / len(talk):.1f} ms",
            f"{stock / cost:.1f}x",
            " / ".join(f"{ms:.0f}" for ms in shares) or "-",
        ]
        print("|", " | ".join(cells), "|", flush=True)


async def measure(args):
    talk = [np.roll(speech(8000, args.seconds, n), 7919 * n) for n in range(args.calls)]
    marked = range(0, 0 if args.unreadable else args.calls, 10)
    for n in marked:
        talk[n] = mark(talk[n], carrier=args.carrier, weights=args.weights)
    stock = detector_cost()
    options = [f"--carrier={args.carrier}", f"--workers={args.workers}"]
    options += [f"--max-calls={args.calls}"] + [f"--weights={args.weights}"] * bool(args.weights)
    async with (
        serving.server(KEY, *options) as (server, url, ports),
        aiohttp.ClientSession(url, connector=aiohttp.TCPConnector(limit=0)) as http,
    ):
        bench = Bench(http, ports, args.seconds, server.pid)
        reading = asyncio.create_task(bench.read_events(server.stdout))
        print(f"Stock AudioSeal, one pass: {1000 * stock:.1f} CPU ms per audio second\n")
        idle = sum(map(serving.resident_bytes, serving.family(server.pid)))
        print(f"The idle server: {idle / 1e6:.0f} MB\n\n{HEADING}")
        for route in args.route or ROUTES:
            await bench.row(route, talk[:WHIP_CALLS] if route == "whip" else talk, marked, stock)
        reading.cancel()
        await asyncio.wait([reading])


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--calls", type=int, default=100, help="at once, on each route")
    parser.add_argument("--seconds", type=int, default=7, help="of each call")
    parser.add_argument("--route", action="append", choices=ROUTES, help="repeatable")
    parser.add_argument("--workers", type=int, default=0)
    parser.add_argument("--carrier", default="ripple")
    parser.add_argument(
        "--weights", help="for audioseal; by default random ones, which read no mark"
    )
    args = parser.parse_args(namespace=argparse.Namespace(unreadable=False))
    with ExitStack() as stack:
        if args.carrier == "audioseal" and not args.weights:
            args.weights, args.unreadable = stack.enter_context(random_weights()), True
        asyncio.run(measure(args))
