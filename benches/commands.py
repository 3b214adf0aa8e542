"""Each command that ends by itself, from start to exit, on short and long input.

Compiled code is cached first. The live commands are in rtp_calls.py, relaying.py and
server_routes.py.
"""

import json
import shlex
import subprocess
import sys
import tempfile
import time
from contextlib import chdir
from pathlib import Path

from reading import KEY, speech

from laidline_stream.audio.pcm import to_int16
from laidline_stream.audiofile import write_audio
from stock import detector_cost, generator_cost, random_weights

RATE = 16000
# A fresh parent, since a child's peak memory starts from that of whoever forked it.
PROBE = (
    "import resource, subprocess, sys; subprocess.run(sys.argv[1:], check=True, stdout=-3);"
    "usage = resource.getrusage(resource.RUSAGE_CHILDREN); print([sum(usage[:2]), usage[2]])"
)


def run(line, stdin=b""):
    """Wall seconds, CPU seconds and peak megabytes."""
    command = [sys.executable, "-c", PROBE, sys.executable, "-m", "laidline_stream"]
    start = time.perf_counter()
    done = subprocess.run(command + shlex.split(line), input=stdin, capture_output=True)
    assert not done.returncode, done.stderr.decode()
    cpu, peak = json.loads(done.stdout)
    return time.perf_counter() - start, cpu, peak / 1024


def row(name, line, stock_seconds=None, stdin=b""):
    wall, cpu, peak = run(line, stdin)
    against = f"{stock_seconds / cpu:.1f}x" if stock_seconds else ""
    print(f"| {name} | {wall:.2f} | {cpu:.2f} | {peak:.0f} | {against} |", flush=True)


def carrier_rows(carrier, weights, lengths):
    options = f"--key bot.key --carrier {carrier} {weights}"
    for line in ("mark 10.wav out.wav --id 1", "detect out.wav"):
        run(f"{line} {options}")
    for seconds in lengths:
        reading, marking = seconds * detector_cost(), seconds * generator_cost()
        row(f"`detect`, {carrier}, {seconds} s", f"detect {seconds}.wav {options}", reading)
        if seconds < 3600:
            pcm, line = to_int16(speech(RATE, seconds)).tobytes(), f"listen - --rate {RATE}"
            row(f"`listen -`, {carrier}, {seconds} s", f"{line} {options}", reading, pcm)
            line = f"mark {seconds}.wav out.wav --id 1 {options}"
            row(f"`mark`, {carrier}, {seconds} s", line, marking)


def main():
    print("| Command | Wall s | CPU s | Peak MB | Against stock, start-up included |")
    print("|---|---|---|---|---|")
    with tempfile.TemporaryDirectory() as folder, chdir(folder), random_weights() as weights:
        KEY.save(Path("bot.key"))
        for seconds in (10, 100, 360, 3600):
            write_audio(Path(f"{seconds}.wav"), [speech(RATE, 10)] * (seconds // 10), RATE, 1)
        row("`--help`", "--help")
        row("`keygen`", "keygen new.key --issuer 2")
        carrier_rows("ripple", "", (10, 360, 3600))
        carrier_rows("audioseal", f"--device cpu --weights {shlex.quote(str(weights))}", (10, 100))
        for seconds in (10, 360):
            line = f"simulate {seconds}.wav out.wav --path 'reverb:0.3 > amr-nb:12.2 > loss:5'"
            row(f"`simulate`, a room and AMR, {seconds} s", line)
        row("`doctor`", "doctor")
        row("`demo`, a call in real time", "demo")
        row("`matrix`, the quick one", "matrix --workers 1 --out quick")
        row("`compare`", "compare quick quick")
        row("`null`, one call-hour", "null --workers 1 --hours 1 --out null")


if __name__ == "__main__":
    main()
