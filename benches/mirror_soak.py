"""Whether `listen -` keeps flat memory while a capture of many short calls goes through it.

    python benches/mirror_soak.py [--calls 16000]

Each call has its own Call-ID and addresses, and a quarter of them have no BYE. The capture's clock
gives ten new calls a second, and it is written as fast as it is read. It exits 1 if a summary is
missing, or memory grew in the second half of the run. Linux only.
"""

import argparse
import ipaddress
import struct
import subprocess
import sys
import tempfile
import threading
from pathlib import Path

import serving

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))

from sip import client
from support import COMMAND, KEY, speech

CALLS_A_SECOND = 10
SECONDS = 0.24  # of each party's audio
ROWS = 10
MOST_GROWTH = 0.02
PCAP_OF_RAW_IP = struct.pack("<IHHiIII", 0xA1B2C3D4, 2, 4, 0, 0, 65535, 101)


def record(at, source, to, port, payload):
    size = 28 + len(payload)
    head = struct.pack("<4I", int(at), int(at % 1 * 1e6), size, size)
    ip = struct.pack("!BxH4xBB2x4s4s", 0x45, size, 64, 17, source.packed, to.packed)
    return head + ip + struct.pack("!3H2x", port, port, size - 20) + payload


def call(n, voice):
    at, ends = n / CALLS_A_SECOND, [ipaddress.ip_address("10.0.0.0") + 2 * n + k for k in (0, 1)]
    offer, answer = (
        client.sdp(client.audio(1, "sendrecv")).replace("127.0.0.1", str(end)) for end in ends
    )
    yield record(at, *ends, 5060, client.request("INVITE", offer, Call_ID=n))
    headers = client.request("INVITE", answer, Call_ID=n).partition(b"\r\n")[2]
    yield record(at, *ends[::-1], 5060, b"SIP/2.0 200 OK\r\n" + headers)
    for k, packet in enumerate(voice):
        for way in (ends, ends[::-1]):
            yield record(at + k / 50, *way, 4000, packet)
    if n % 4:
        yield record(at + SECONDS, *ends, 5060, client.request("BYE", Call_ID=n))


def write(pipe, calls, done):
    voice = client.packets(speech(8000, 2)[-round(8000 * SECONDS) :])
    with pipe:
        pipe.write(PCAP_OF_RAW_IP)
        for n in range(calls):
            pipe.write(b"".join(call(n, voice)))
        pipe.flush()
        done.wait(120)  # the last calls end by going quiet, and leave a process to measure


def soak(calls, key):
    command = [*COMMAND, "listen", "-", "--json", "--carrier=ripple", "--idle=5", f"--key={key}"]
    summaries, sizes, done = 0, [], threading.Event()
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as reader:
        threading.Thread(target=write, args=(reader.stdin, calls, done), daemon=True).start()
        print("| Calls ended | Resident MB | CPU seconds |\n|---|---|---|")
        for line in reader.stdout:
            summaries += b'"summary"' in line
            if summaries * ROWS // (2 * calls) > len(sizes):
                sizes.append(serving.resident_bytes(reader.pid) / 1e6)
                cpu = serving.cpu_seconds(reader.pid)
                print(f"| {summaries // 2} | {sizes[-1]:.1f} | {cpu:.0f} |", flush=True)
            if summaries == 2 * calls:
                done.set()
    growth = sizes[-1] / sizes[len(sizes) // 2 - 1] - 1
    print(f"\n{summaries} summaries of {2 * calls}. Memory in the second half: {growth:+.1%}.")
    return summaries != 2 * calls or growth > MOST_GROWTH


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--calls", type=int, default=16_000)
    with tempfile.TemporaryDirectory() as folder:
        KEY.save(path := Path(folder, "bot.key"))
        sys.exit(soak(parser.parse_args().calls, path))
