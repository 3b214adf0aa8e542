import fcntl
import json
import os
import signal
import subprocess
import sys
import threading
from contextlib import contextmanager, suppress
from ctypes.util import find_library
from importlib.util import find_spec

import pytest

from gateways import frames
from laidline_stream import LaidlineError, listen
from laidline_stream.sources import mic
from laidline_stream.sources.portaudio import Device
from support import KEY, json_lines, mark, need, speech

# An ALSA device that records what is written to a pipe, and the only one that the child can see.
VIRTUAL_CARD = """
pcm.virtual_line {{ type file slave.pcm {{ type null }} file "/dev/null" infile "{}" }}
pcm.default "virtual_line"
"""
HIDING = "import sys; sys.modules[sys.argv[1]] = None; from laidline_stream.cli.main import main; "
DEVICES = [Device(1, "USB Audio", 1, 8000, False), Device(4, "USB Audio 2", 2, 8000, True)]


@pytest.mark.parametrize("hidden", ["pyaudio", "sounddevice"])
def test_real_portaudio_on_a_virtual_card(tmp_path, key_file, hidden):
    need(sys.platform == "linux" and find_library("portaudio"), "libportaudio2")
    need(hidden == "pyaudio" or find_spec("pyaudio"), "pyaudio")
    os.mkfifo(fifo := tmp_path / "line")
    (config := tmp_path / "asound.conf").write_text(VIRTUAL_CARD.format(fifo))
    program = [sys.executable, "-c", HIDING + "sys.exit(main(sys.argv[2:]))", hidden, "listen"]
    run = {"env": {**os.environ, "ALSA_CONFIG_PATH": str(config)}, "stdout": subprocess.PIPE}
    line = os.open(fifo, os.O_RDWR | os.O_NONBLOCK)
    assert b"virtual_line" in subprocess.run([*program, "--list-devices"], **run).stdout

    # ALSA pads a short read, so all the speech must be there before it is asked for.
    fcntl.fcntl(line, fcntl.F_SETPIPE_SZ, 1 << 20)
    os.write(line, b"".join(frames(mark(speech(16000, 10), 16000), rate=16000)))
    over = threading.Event()

    def play():
        while not over.wait(0.002):
            with suppress(BlockingIOError):
                os.write(line, bytes(640))

    options = ["mic:virtual", "--rate=16000", "--key", key_file, "--carrier=ripple", "--json"]
    with subprocess.Popen([*program, *options], **run) as process:
        (player := threading.Thread(target=play)).start()
        (watchdog := threading.Timer(120, process.kill)).start()
        try:
            while json.loads(process.stdout.readline())["event"] != "verified":
                pass
            process.send_signal(signal.SIGINT)
            summary = json_lines(process.stdout.read())[-1]
            assert process.wait() == 0
        finally:
            over.set()
            watchdog.cancel()
            process.kill()
            player.join()
            os.close(line)
    assert (summary["stream"], summary["verdict"]) == ("mic:virtual_line", "verified")


async def test_an_overflow_is_a_gap_and_an_unplugged_card_an_error(monkeypatch):
    class Card:
        """Overflows for 1 s, then vanishes."""

        now = 0.0

        def inputs(self):
            return DEVICES

        def monotonic(self):
            return self.now

        @contextmanager
        def capture(self, device, rate, channels, size, on_block):
            for n, block in enumerate(frames(speech(8000, 6))):
                self.now = 0.02 * n
                if n not in range(100, 150):
                    on_block(block, n == 150)
            yield lambda: False

    monkeypatch.setattr(mic, "time", card := Card())
    events = []
    with pytest.raises(LaidlineError, match="USB Audio 2 stopped"):
        async for event in listen(mic.MicSource(binding=card), [KEY], carrier="ripple"):
            events.append(event)
    assert [(e.verdict, e.t, e.dropped_seconds) for e in events] == [("insufficient", 6, 1)]


def test_choosing_a_device():
    wanted = (None, "1", 4, "usb audio", "audio 2")
    assert [mic.find_device(DEVICES, name).number for name in wanted] == [4, 1, 4, 1, 4]
    for name, cause in (("usb", "several"), ("2", "no input device")):
        with pytest.raises(LaidlineError, match=cause):
            mic.find_device(DEVICES, name)
