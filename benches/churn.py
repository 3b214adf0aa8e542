"""Whether the server's memory and descriptors stay flat while short calls come and go.

Calls take each route in turn, all on loopback, and a quarter of them vanish without ending.
Memory and descriptors are of the server and its workers. It exits 1 if a verdict is wrong or
missing, a descriptor is left open, or memory grew in the second half of the run. Linux only.

    python benches/churn.py [--minutes 30] [--workers N]
"""

import argparse
import asyncio
import json
import socket
import sys
import time
import uuid
from collections import Counter
from contextlib import closing
from pathlib import Path

import aiohttp
import numpy as np
import serving

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))

import gateways
from laidline_stream.audio.pcm import to_int16
from laidline_stream.audio.resample import Resampler
from laidline_stream.rtp.sender import packetize
from support import KEY, mark, speech

SECONDS = 5  # of audio in a call, sent a second at a time and five times too fast
CALLS_A_SECOND = 3
MOST_AT_ONCE = 100
IDLE_SECONDS = 2
ROWS = 10
MOST_GROWTH = 0.02  # of memory, over the second half
# WHIP costs the sender ten times what the others do, so it gets fewer turns.
TURNS = [*["twilio", "jambonz", "audiosocket", "rtp", "registered"] * 6, "whip"]


class Caller:
    def __init__(self, http, ports, audio):
        self.http, self.ports = http, ports
        self.packets = list(packetize(to_int16(audio)))
        self.frames = gateways.frames(audio)
        self.json = list(map(json.dumps, gateways.script("twilio", audio)[1:]))
        resampler = Resampler(8000, 48000)
        self.wide = np.concatenate([resampler.feed(audio), resampler.flush()])

    @staticmethod
    async def seconds_of(messages):
        for first in range(0, len(messages), 50):
            yield messages[first : first + 50]
            await asyncio.sleep(0.2)

    async def websocket(self, gateway, name, messages, vanish):
        async with self.http.ws_connect(f"/streams/{gateway}") as ws:
            await gateways.send(ws, gateways.script(gateway, np.zeros(160, np.float32), name)[:1])
            async for second in self.seconds_of(messages):
                await gateways.send(ws, second)
            if vanish:
                await ws.receive()

    async def twilio(self, name, vanish):
        await self.websocket("twilio", name, self.json, vanish)

    async def jambonz(self, name, vanish):
        await self.websocket("jambonz", name, self.frames, vanish)

    async def audiosocket(self, name, vanish):
        reader, writer = await asyncio.open_connection("127.0.0.1", self.ports["audiosocket"])
        with closing(writer):
            async for second in self.seconds_of(gateways.audiosocket_script(self.frames, 16, name)):
                writer.write(b"".join(second))
            if vanish:
                await reader.read()

    async def datagrams(self, port, ssrc):
        with socket.socket(type=socket.SOCK_DGRAM) as sock:
            async for second in self.seconds_of(self.packets):
                for packet in second:
                    sock.sendto(packet[:8] + ssrc + packet[12:], ("127.0.0.1", port))
            await asyncio.sleep(2 * IDLE_SECONDS)  # or the next call might get this port too soon

    async def rtp(self, name, vanish):
        await self.datagrams(self.ports["rtp"], bytes.fromhex(name[:8]))

    async def registered(self, name, vanish):
        reply = await self.http.post("/calls", json={"call_id": name, "sdp": gateways.OFFER})
        await self.datagrams((await reply.json())["port"], bytes(4))
        if not vanish:
            await (await self.http.delete(f"/calls/{name}")).read()

    async def whip(self, name, vanish):
        track = gateways.AudioTrack.of(self.wide, 48000, pause=0.004)
        async with gateways.whip(self.http, track, name) as (_, session):
            await track.sent.wait()
            if not vanish:
                await (await self.http.delete(session)).read()


def usage(pid):
    """Megabytes, descriptors and CPU seconds."""
    reads = (serving.resident_bytes, serving.descriptors, serving.cpu_seconds)
    size, descriptors, cpu = (sum(map(read, serving.family(pid))) for read in reads)
    return size / 1e6, descriptors, cpu


async def churn(args):
    plain, expected, outcomes, rows = speech(8000, SECONDS), {}, Counter(), []

    async def judge(output):
        async for line in output:
            if "verdict" in (event := json.loads(line)):
                name = (event.get("call_id") or event["stream"].rpartition("/")[2])[:8]
                right = expected.pop(name, None) == event["verdict"]
                outcomes["right" if right else "wrong"] += 1
                if not right:
                    print(line.decode(), file=sys.stderr, end="")

    def row(label):
        rows.append(now := usage(server.pid))
        print(f"| {label} | {outcomes.total()} | {now[0]:.1f} | {now[1]} |", flush=True)

    options = ["--carrier=ripple", f"--idle={IDLE_SECONDS}", f"--workers={args.workers}"]
    async with serving.server(KEY, *options) as (server, url, ports):
        judging = asyncio.create_task(judge(server.stdout))
        print("| Minute | Calls ended | Resident MB | Descriptors |\n|---|---|---|---|")
        row("0")
        calls, places = round(60 * args.minutes * CALLS_A_SECOND), asyncio.Semaphore(MOST_AT_ONCE)
        connector = aiohttp.TCPConnector(force_close=True)
        async with aiohttp.ClientSession(url, connector=connector) as http:
            callers = {"unmarked": Caller(http, ports, plain)}
            callers["verified"] = Caller(http, ports, mark(plain))
            started, own_cpu = time.monotonic(), time.process_time()
            async with asyncio.timeout(60 * args.minutes + 120), asyncio.TaskGroup() as group:
                for n in range(1, calls + 1):
                    await asyncio.sleep(started + n / CALLS_A_SECOND - time.monotonic())
                    await places.acquire()
                    name = str(uuid.UUID(int=n << 96))
                    expected[name[:8]] = verdict = "unmarked" if n % 10 else "verified"
                    dial = getattr(callers[verdict], TURNS[n % len(TURNS)])
                    group.create_task(dial(name, n % 4 == 0)).add_done_callback(
                        lambda _: places.release()
                    )
                    if n * ROWS // calls > (n - 1) * ROWS // calls:
                        row(f"{(time.monotonic() - started) / 60:.1f}")
        await asyncio.sleep(6 * IDLE_SECONDS)  # a registered call that vanished takes five
        row("idle again")
        judging.cancel()
        await asyncio.wait([judging])
    seconds = time.monotonic() - started
    growth, leaked = rows[-1][0] / rows[len(rows) // 2][0] - 1, rows[-1][1] - rows[0][1]
    print(
        f"\n{outcomes['right']} right verdicts, {outcomes['wrong']} wrong, {len(expected)} missing."
        f" Memory in the second half: {growth:+.1%}. Descriptors left open: {leaked}."
        f" Share of a core: server {(rows[-1][2] - rows[0][2]) / seconds:.0%},"
        f" callers {(time.process_time() - own_cpu) / seconds:.0%}."
    )
    return bool(outcomes["wrong"] or expected or leaked > 0 or growth > MOST_GROWTH)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--minutes", type=float, default=30)
    parser.add_argument("--workers", type=int, default=0)
    sys.exit(asyncio.run(churn(parser.parse_args())))
