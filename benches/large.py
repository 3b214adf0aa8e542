"""`detect` on input of the usual size and of ten times that: a file, a keyring and a capture.

It needs 2 GB of temporary disk space, and takes about ten minutes.
"""

import tempfile
from contextlib import chdir
from pathlib import Path

import dpkt
import numpy as np
from commands import run
from reading import KEY, speech

from laidline_stream import Key
from laidline_stream.audio.pcm import to_int16
from laidline_stream.audiofile import write_audio
from laidline_stream.rtp.sender import packetize

RATE, CALLS, CALL_SECONDS = 8000, 100, 20
_PCAP_RECORD, _UDP_PORT, _SSRC = 16, 50, 66  # bytes into a record


def write_calls(path, megabytes):
    """A hundred calls at a time, one in ten of them marked, each lot from new ports."""
    udp = dpkt.udp.UDP(dport=6000, sum=1)
    ip = dpkt.ip.IP(src=bytes([10, 0, 0, 1]), dst=bytes([10, 0, 0, 2]), p=17, sum=1, data=udp)
    clips = []
    for marked in (False, True):
        frames = []
        for packet in packetize(to_int16(speech(RATE, CALL_SECONDS, marked))[: 999 * 160]):
            udp.data = packet
            udp.ulen, ip.len = len(udp), len(ip)
            frames.append(bytes(_PCAP_RECORD + 12) + b"\x08\x00" + bytes(ip))
        clips.append(np.frombuffer(b"".join(frames[:990]), np.uint8).reshape(990, -1))
    lot = np.stack([clips[call % 10 == 0] for call in range(CALLS)], axis=1)

    def put(start, numbers, dtype):
        numbers = np.broadcast_to(numbers, lot.shape[:2]).astype(dtype)[..., None]
        lot[..., start : start + numbers.itemsize] = numbers.view(np.uint8)

    micros = 20_000 * np.arange(len(lot))[:, None]
    for start, numbers in ((4, micros % 10**6), (8, lot.shape[2] - 16), (12, lot.shape[2] - 16)):
        put(start, numbers, "<u4")
    with path.open("wb") as file:
        dpkt.pcap.Writer(file)
        for n in range(round(megabytes * 1e6 / lot.nbytes)):
            put(0, n * CALL_SECONDS + micros // 10**6, "<u4")
            put(_UDP_PORT, 10_000 + 2 * (n * CALLS + np.arange(CALLS)), ">u2")
            put(_SSRC, n * CALLS + np.arange(CALLS), ">u4")
            file.write(lot.tobytes())


def row(name, line):
    _, cpu, peak = run(f"detect {line} --carrier ripple --key bot.key")
    print(f"| {name} | {cpu:.1f} | {peak:.0f} |", flush=True)


def main():
    print("| Input | CPU s | Peak MB |\n|---|---|---|")
    with tempfile.TemporaryDirectory() as folder, chdir(folder):
        KEY.save(Path("bot.key"))
        write_audio(Path("marked.wav"), [speech(RATE, 20, marked=True)], RATE, 1)
        run("detect marked.wav --key bot.key")  # which compiles
        row("A marked call of 20 s", "marked.wav")
        Path("keys").mkdir()
        for first, last in ((0, 1000), (1000, 10_000)):
            for issuer in range(first + 2, last + 2):
                Key.generate(issuer).save(Path(f"keys/{issuer}.key"))
            row(f"The same with {last:,} keys", "marked.wav --key-dir keys")
        for hours in (1, 10):
            write_audio(Path("long.wav"), [speech(RATE, 60)] * (60 * hours), RATE, 1)
            row(f"{hours} h of unmarked speech", "long.wav")
        Path("long.wav").unlink()
        for megabytes in (200, 2000):
            write_calls(Path("calls.pcap"), megabytes)
            row(f"A capture of {megabytes} MB", "calls.pcap")


if __name__ == "__main__":
    main()
