"""How fast captures are read, and whether memory stays flat as they grow.

Each holds calls of unbroken speech in 20 ms packets over Ethernet, every second one marked.
Speed is stream-seconds per CPU second, from the file to the events, with the model loaded.
"""

import resource
import sys
import tempfile
import time
from pathlib import Path

import dpkt
import numpy as np

from laidline_stream import Key, Marker, Summary
from laidline_stream.audiofile import read_mono
from laidline_stream.captures.files import read_file
from laidline_stream.reading.warmup import warm_reading
from laidline_stream.rtp import RtpOptions
from laidline_stream.rtp.packet import parse
from laidline_stream.rtp.sender import packetize
from laidline_stream.samples import speech_paths
from laidline_stream.streams import StreamSet

KEY = Key.generate(1)
CLIP_SECONDS = 24  # a whole number of the mark's patterns, so that it can be looped
CASES = [  # codec, its sample rate, calls, seconds
    ("pcmu", 8000, 1, 60),
    ("pcmu", 8000, 1, 1200),
    ("pcmu", 8000, 50, 24),
    ("g722", 16000, 10, 24),
    ("opus", 48000, 10, 24),
]


def write_capture(path: Path, codec: str, rate: int, calls: int, seconds: int) -> None:
    talk = np.concatenate([read_mono(clip, rate) for clip in speech_paths()])
    plain = (np.resize(talk, CLIP_SECONDS * rate) * 32767).astype(np.int16)
    marker = Marker(KEY, 77, rate)
    marked = np.concatenate([marker.feed(plain), marker.flush()])
    clips = [list(map(parse, packetize(pcm, codec))) for pcm in (plain, marked)]
    ticks = clips[0][1].timestamp
    udp = dpkt.udp.UDP(dport=6000, sum=1)  # with no checksum set, dpkt would work one out
    ip = dpkt.ip.IP(src=bytes([10, 0, 0, 1]), dst=bytes([10, 0, 0, 2]), p=17, sum=1, data=udp)
    with path.open("wb") as file:
        writer = dpkt.pcap.Writer(file)
        for n, call in np.ndindex(50 * seconds, calls):
            packet = clips[call % 2][n % len(clips[0])]
            udp.data = packet._replace(sequence=n, timestamp=n * ticks, ssrc=call).to_bytes()
            udp.sport, udp.ulen, ip.len = 10000 + 2 * call, len(udp), len(ip)
            writer.writepkt(bytes(12) + b"\x08\x00" + bytes(ip), n / 50)


def peak_megabytes() -> float:
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    return peak / (1e6 if sys.platform == "darwin" else 1e3)


def main() -> None:
    streams = StreamSet([KEY], carrier="ripple")
    warm_reading(streams.carriers)
    print("| Capture | File, MB | Times real time | Peak memory so far, MB |\n|---|---|---|---|")
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "calls.pcap")
        for codec, rate, calls, seconds in CASES:
            write_capture(path, codec, rate, calls, seconds)
            start = time.process_time()
            events = list(read_file(path, streams, rtp=RtpOptions(None, {96: "opus"})))
            used = time.process_time() - start
            heard = sum(event.t for event in events if isinstance(event, Summary))
            print(f"| {calls} x {seconds} s, {codec} | {path.stat().st_size / 1e6:.1f} ", end="")
            print(f"| {heard / used:.0f} | {peak_megabytes():.0f} |")


if __name__ == "__main__":
    main()
