"""`serve --sip` under SIPp: are the verdicts right, is anything left behind, and what does it cost?

    python benches/siprec.py [--calls 500] [--at-once 100] [--speed 1]

Each call has two parties, who speak for 8 s. Half of all parties are marked. The second run loses
5 % of SIP datagrams each way, and a quarter of its calls end with no BYE. A `--speed` under 1 sends
their audio slower than real time, so that a busy machine can hold as many calls at once.

Then the same calls go by SIPREC and by `POST /calls` in turn, in real time, to the same process.
The cost is its whole CPU time, from the first request to the last summary.

It exits 1 if a verdict is wrong, or a call or a port is left. Linux only.
"""

import argparse
import asyncio
import json
import os
import sys
import tempfile
from collections import Counter
from pathlib import Path

import aiohttp
import serving

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))

from sip import client, sipp
from support import KEY

SECONDS = 8
IDLE_SECONDS = 4
MOST_COMPARED = 20  # calls at once: few, as a server that falls behind does less for each


class Bench:
    def __init__(self, process, http, port):
        self.pid, self.http, self.port = process.pid, http, port
        self.summaries, self.failed = [], False
        self.reading = asyncio.create_task(self._read(process.stdout))

    async def _read(self, output):
        async for line in output:
            if (event := json.loads(line))["event"] == "summary":
                self.summaries.append(event)

    async def settled(self, streams):
        """Returns the summaries since the last time."""
        async with asyncio.timeout(600):
            while len(self.summaries) < streams:  # noqa: ASYNC110
                await asyncio.sleep(0.05)
        found, self.summaries = self.summaries, []
        return found

    def udp_ports(self):
        ours = {str(path.readlink()) for path in Path(f"/proc/{self.pid}/fd").iterdir()}
        inodes = [line.split()[9] for line in Path("/proc/net/udp").read_text().splitlines()]
        return sum(f"socket:[{inode}]" in ours for inode in inodes)

    async def load(self, name, calls, at_once, **trouble):
        voices, ports = sipp.Voices(SECONDS), self.udp_ports()
        line = await sipp.run(self.port, voices, calls, at_once, **trouble)
        expected = voices.expected(range(1, calls + 1))
        summaries = await self.settled(len(expected))
        wrong = Counter(
            (s["verdict"], s.get("cause"))
            for s in summaries
            if (s["verdict"], s.get("id")) != expected.pop((s["call_id"], s["party"]), None)
        )
        await asyncio.sleep(1)
        active = (await (await self.http.get("/calls?limit=0")).json())["active"]
        left = self.udp_ports() - ports
        self.failed |= bool(wrong or expected or active or left)
        cells = [
            name,
            line.most_at_once,
            f"{len(summaries) - wrong.total()} of {2 * calls} {dict(wrong) or ''}",
            f"{line.lost} of {line.carried}",
            active,
            left,
            f"{serving.resident_bytes(self.pid) / 1e6:.0f}",
        ]
        print("|", " | ".join(map(str, cells)), "|", flush=True)

    async def cost(self, route, voices, calls):
        async def registered(call):
            await asyncio.sleep(call / 50)  # SIPp's pace
            body = {"call_id": f"call-{call}", "sdp": client.sdp()}
            reply = await (await self.http.post("/calls", json=body)).json()
            await voices.play(call, reply["ports"])
            await self.http.post(f"/calls/call-{call}/end")

        before = serving.cpu_seconds(self.pid)
        if route == "SIPREC":
            await sipp.run(self.port, voices, calls, calls)
        else:
            await asyncio.gather(*map(registered, range(1, calls + 1)))
        await self.settled(2 * calls)
        return 1000 * (serving.cpu_seconds(self.pid) - before) / calls

    async def report(self, calls, at_once, speed):
        print("| Run | At once | Right | Datagrams lost | Calls left | Ports left | MB after |")
        print("|---|---|---|---|---|---|---|")
        await self.load("Warming up", at_once, at_once, speed=speed)
        await self.load("Clean", calls, at_once, speed=speed)
        await self.load(
            "Vanishing, with loss", calls, at_once, vanishing=0.25, loss=0.05, speed=speed
        )
        costs, voices = {"registered": [], "SIPREC": []}, sipp.Voices(SECONDS)
        for route in ("registered", "SIPREC", "SIPREC", "registered") * 2:
            costs[route].append(await self.cost(route, voices, min(at_once, MOST_COMPARED)))
        for route, each in costs.items():
            print(f"\n{route}: {', '.join(f'{ms:.1f}' for ms in each)} CPU ms a call")
        print(f"\nRatio: {sum(costs['SIPREC']) / sum(costs['registered']):.2f}")


async def main(calls, at_once, speed):
    options = ("--sip=127.0.0.1:0", "--carrier=ripple", f"--idle={IDLE_SECONDS}")
    options += ("--max-age=3600",)  # a run's voices are marked once, at its start
    async with (
        serving.server(KEY, *options) as (process, url, ports),
        aiohttp.ClientSession(url) as http,
    ):
        bench = Bench(process, http, ports["sip"])
        try:
            await bench.report(calls, at_once, speed)
        finally:
            bench.reading.cancel()
            await asyncio.wait([bench.reading])
    return bench.failed


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--calls", type=int, default=500)
    parser.add_argument("--at-once", type=int, default=100)
    parser.add_argument("--speed", type=float, default=1)
    with tempfile.TemporaryDirectory() as state:
        os.environ |= {"LAIDLINE_DB": f"sqlite:///{state}/ledger.sqlite", "XDG_STATE_HOME": state}
        sys.exit(asyncio.run(main(**vars(parser.parse_args()))))
