"""What `laidline-stream listen` costs on live G.711 calls, and how soon its events leave.

Every call is speech without a break, in 20 ms packets from its own port, and one in ten is marked.
The cost is the listening process's whole CPU time (from /proc, so Linux only), sockets and JSON
included. Latency runs from sending the packet that holds an event's `t` to reading its line.

    python benches/rtp_calls.py [--at-once] [--all-marked] [CALLS...]

All calls open together, and their marks begin 2 to 8 s in, under the steady load. With --at-once
they begin with the calls, so that every event falls in the rush of opening them. A call that is
marked from part of the way in should end `identified` or `mixed`. With --all-marked every call is
marked throughout, and should end `verified`.

With no counts it runs 100 calls, then 300, then 80 % of the calls that one core carries by the
cost at 300. The whole listening process is held to one core.
"""

import argparse
import json
import math
import os
import signal
import socket
import subprocess
import sys
import tempfile
import threading
import time
from collections import Counter
from pathlib import Path

import numpy as np
from serving import cpu_seconds, resident_bytes

from laidline_stream import Key, Marker
from laidline_stream.audiofile import read_mono
from laidline_stream.rtp.sender import packetize
from laidline_stream.samples import speech_paths
from stock import detector_cost

SECONDS = 20
RATE = 8000
PTIME = 0.02
SLOTS = 10  # the calls' packets are spread over this many moments of each 20 ms


def make_calls(key: Key, count: int, at_once: bool, all_marked: bool) -> list[list[bytes]]:
    talk = np.concatenate([read_mono(path, RATE) for path in speech_paths()])
    calls = []
    for n in range(count):
        audio = np.resize(np.roll(talk, -7919 * n), SECONDS * RATE)
        pcm = (audio * 32767).astype(np.int16)
        if all_marked or n % 10 == 0:
            marker = Marker(key, n, RATE)
            start = 0 if at_once or all_marked else int(RATE * (2 + 6 * n / count))
            pcm = np.concatenate([pcm[:start], marker.feed(pcm[start:]), marker.flush()])
        calls.append(list(packetize(pcm, ssrc=n)))
    return calls


def send(calls: list[list[bytes]], port: int) -> np.ndarray:
    """Returns when each packet of each slot left."""
    sockets = [socket.socket(type=socket.SOCK_DGRAM) for _ in calls]
    sent = np.zeros((len(calls[0]), SLOTS))
    start = time.monotonic()
    for packet, slot in np.ndindex(sent.shape):
        time.sleep(max(0, start + (packet + slot / SLOTS) * PTIME - time.monotonic()))
        sent[packet, slot] = time.monotonic()
        for n in range(slot * len(calls) // SLOTS, (slot + 1) * len(calls) // SLOTS):
            sockets[n].sendto(calls[n][packet], ("127.0.0.1", port))
    for sock in sockets:
        sock.close()
    return sent


def measure(key_file: Path, calls: list[list[bytes]]) -> tuple[float, float, list, Counter]:
    """CPU seconds and bytes a call, the events' latencies, and the verdicts."""
    command = [sys.executable, "-m", "laidline_stream", "listen", "rtp://127.0.0.1:0", "--json"]
    command += ["--key", str(key_file), "--carrier", "ripple", "--max-calls", str(len(calls))]
    lines: list[tuple[float, str]] = []
    cores = sorted(os.sched_getaffinity(0))
    os.sched_setaffinity(0, cores[-1:])  # which the child inherits
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True) as p:
        try:
            os.sched_setaffinity(0, cores[:-1] or cores)
            port = int(p.stderr.readline().rsplit(":", 1)[1])
            stamped = ((time.monotonic(), line) for line in p.stdout)
            reading = threading.Thread(target=lines.extend, args=[stamped])
            reading.start()
            before, idle = cpu_seconds(p.pid), resident_bytes(p.pid)
            sent = send(calls, port)
            time.sleep(0.3)
            used, grown = cpu_seconds(p.pid) - before, resident_bytes(p.pid) - idle
        finally:
            os.sched_setaffinity(0, cores)
            p.send_signal(signal.SIGINT)
        reading.join()
    latencies, verdicts = [], Counter()
    for at, line in lines:
        event = json.loads(line)
        if event["event"] == "summary":
            whole = math.isclose(event["t"], SECONDS) and not event["dropped_seconds"]
            verdicts[event["verdict"] if whole and not event["lost_seconds"] else "incomplete"] += 1
        else:
            slot = ((int(event["stream"][-8:], 16) + 1) * SLOTS - 1) // len(calls)
            latencies.append(at - sent[math.ceil(event["t"] / PTIME - 1e-6) - 1, slot])
    return used / (len(calls) * SECONDS), grown / len(calls), latencies, verdicts


def report(key: Key, key_file: Path, count: int, **marks: bool) -> float:
    """Prints a row, and returns the calls that a core carries."""
    cost, size, latencies, verdicts = measure(key_file, make_calls(key, count, **marks))
    cells = [
        count,
        f"{1000 * cost:.2f}",
        f"{1 / cost:.0f}",
        f"{detector_cost() / cost:.1f}x",
        f"{size / 1e6:.2f}",
        " / ".join(f"{1000 * s:.0f}" for s in np.percentile(latencies, [50, 99, 100])),
        ", ".join(f"{n} {verdict}" for verdict, n in verdicts.most_common()),
    ]
    print("|", " | ".join(map(str, cells)), "|", flush=True)
    return 1 / cost


def main(calls: list[int], **marks: bool) -> None:
    print(f"Stock AudioSeal, one pass: {1000 * detector_cost():.1f} CPU ms per audio second\n")
    print("| Calls | CPU ms per call-second | Calls a core | Against stock | MB a call ", end="")
    print("| Latency, ms: median / p99 / max | Verdicts |\n|---|---|---|---|---|---|---|")
    key = Key.generate(1)
    with tempfile.TemporaryDirectory() as folder:
        key.save(key_file := Path(folder, "bot.key"))
        capacities = [report(key, key_file, count, **marks) for count in calls or (100, 300)]
        if not calls:
            report(key, key_file, round(0.8 * capacities[-1]), **marks)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("calls", nargs="*", type=int)
    parser.add_argument("--at-once", action="store_true")
    parser.add_argument("--all-marked", action="store_true")
    main(**vars(parser.parse_args()))
