"""How much more audio the server reads with each worker.

Live senders would need a core of their own, so these AudioSocket calls send their audio at once.
One in ten is marked. The rate is audio seconds for each second by the clock, to the last summary.

    python benches/workers.py [WORKERS...]
"""

import asyncio
import json
import sys
import time
import uuid
from collections import Counter
from pathlib import Path

import serving

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))

import gateways
from support import KEY, mark, speech

CALLS, SECONDS, ROUNDS = 40, 40, 6  # no more in a round than the server will queue


async def rate(workers, scripts):
    options = ("--carrier=ripple", f"--workers={workers}", "--max-age=off")
    async with serving.server(KEY, *options) as (server, _, ports):
        times, verdicts = [], Counter()
        for _ in range(ROUNDS):
            writers, start = [], time.perf_counter()
            for script in scripts:
                _, writer = await asyncio.open_connection("127.0.0.1", ports["audiosocket"])
                writer.write(gateways.audiosocket_frame(1, uuid.uuid4().bytes) + script)
                writers.append(writer)
            while verdicts.total() < CALLS * (len(times) + 1):
                if (event := json.loads(await server.stdout.readline()))["event"] == "summary":
                    verdicts["dropped" if event["dropped_seconds"] else event["verdict"]] += 1
            times.append(time.perf_counter() - start)
            for writer in writers:
                writer.close()
    return CALLS * SECONDS * (ROUNDS - 1) / sum(times[1:]), verdicts


async def main(counts):
    scripts = []
    for n in range(CALLS):
        audio = speech(8000, SECONDS, n)
        # Both of two workers get marked calls, since calls go to them in turn.
        frames = gateways.frames(mark(audio) if n % 20 in (0, 11) else audio)
        scripts.append(b"".join(gateways.audiosocket_script(frames)[1:]) + bytes(3))
    print("| Workers | Times real time | Against the first row | Verdicts |\n|---|---|---|---|")
    first = None
    for workers in counts:
        speed, verdicts = await rate(workers, scripts)
        first = first or speed
        print(f"| {workers} | {speed:.0f} | {speed / first:.2f} | {dict(verdicts)} |", flush=True)


if __name__ == "__main__":
    asyncio.run(main([int(count) for count in sys.argv[1:]] or [1, 2]))
