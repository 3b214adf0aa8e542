"""A call through a real rtpengine, in userspace on loopback, with the example plugin attached."""

import asyncio
import json
import re
import runpy
import socket
import subprocess
import sys
from asyncio.subprocess import PIPE
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from pathlib import Path

import pytest

from gateways import OFFER
from laidline_stream.audio.pcm import to_int16
from laidline_stream.rtp.sender import packetize
from support import need_program

PLUGIN = Path(__file__).parents[2] / "examples" / "rtpengine_plugin.py"
Rtpengine = runpy.run_path(PLUGIN)["Rtpengine"]


def phone():
    sock = socket.socket(type=socket.SOCK_DGRAM)
    sock.bind(("127.0.0.1", 0))
    sock.settimeout(30)
    return sock


def sdp_of(sock):
    return (
        "v=0\r\no=- 1 1 IN IP4 127.0.0.1\r\ns=-\r\nc=IN IP4 127.0.0.1\r\nt=0 0\r\n"
        f"m=audio {sock.getsockname()[1]} RTP/AVP 0 101\r\n"
        "a=rtpmap:101 telephone-event/8000\r\na=rtcp-mux\r\na=sendrecv\r\n"
    )


@pytest.fixture
def control_address():
    with phone() as spare:
        address = f"127.0.0.1:{spare.getsockname()[1]}"
    command = [
        need_program("rtpengine", "rtpengine-daemon"),
        *("--config-file=none", "--foreground", "--log-stderr", "--num-threads=1"),
        *("--table=-1", "--interface=127.0.0.1", f"--listen-ng={address}"),
    ]
    with subprocess.Popen(command, stderr=subprocess.PIPE) as daemon:
        try:
            assert any(b"Startup complete" in line for line in daemon.stderr)
            yield address
        finally:
            daemon.kill()


def test_a_lost_reply_is_asked_for_again_under_the_same_cookie():
    with phone() as daemon, ThreadPoolExecutor(1) as thread:
        asked = thread.submit(Rtpengine(f"127.0.0.1:{daemon.getsockname()[1]}").ask, "ping", {})
        first, (second, sender) = daemon.recv(2000), daemon.recvfrom(2000)
        daemon.sendto(second.split()[0] + b' {"result": "pong"}', sender)
        assert first == second and asked.result() == {"result": "pong"}


async def test_the_plugin_outlasts_a_503_and_reports_each_leg(
    control_address, start, marked, plain
):
    running = await start(max_calls=2)
    await running.http.post("/calls", json={"call_id": "other", "sdp": OFFER})
    ask, call = Rtpengine(control_address).ask, {"call-id": "a84b/7@pc33", "from-tag": "bot"}
    options = ["--ng", control_address, "--server", running.urls["http"]]
    plugin = await asyncio.create_subprocess_exec(
        sys.executable, PLUGIN, *options, stdout=PIPE, stderr=PIPE
    )
    with ExitStack() as stack:
        stack.push(lambda *_: plugin.returncode is None and plugin.kill())
        bot, person = stack.enter_context(phone()), stack.enter_context(phone())
        offer = ask("offer", {**call, "sdp": sdp_of(bot)})
        await asyncio.sleep(0.6)  # ringing: too early to attach
        answer = ask("answer", {**call, "to-tag": "person", "sdp": sdp_of(person)})
        for sock, reply in ((bot, answer), (person, offer)):
            sock.connect(("127.0.0.1", int(re.search(r"m=audio (\d+)", reply["sdp"])[1])))
        async with asyncio.timeout(60):
            assert b"503" in await plugin.stderr.readline()
            await running.http.delete("/calls/other")
            await plugin.stderr.readuntil(b"attached")
            legs = packetize(to_int16(marked), ssrc=1), packetize(to_int16(plain), ssrc=2)
            for from_bot, from_person in zip(*legs, strict=True):
                bot.send(from_bot)
                person.send(from_person)
                for sock in (person, bot):  # the call itself goes on; waiting for it sets our pace
                    await asyncio.to_thread(sock.recv, 2000)
            ask("delete", {**call, "delete-delay": 0})
            summaries = [json.loads(await plugin.stdout.readline()) for _ in range(2)]
    await plugin.wait()
    assert {(s["tag"], s["verdict"], s["call_id"]) for s in summaries} == {
        ("bot", "verified", "a84b/7@pc33"),
        ("person", "unmarked", "a84b/7@pc33"),
    }
