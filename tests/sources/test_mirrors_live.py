import asyncio
import os
import socket
import subprocess

import pytest

from laidline_stream import LaidlineError, listen
from laidline_stream.captures.live import CaptureSource, HepSource
from laidline_stream.rtp.sender import packetize
from rtp_support import hep, int16, ip_packet, write_capture
from support import COMMAND, KEY, json_lines, mark, speech

A, B = ("10.0.0.1", 4000), ("10.0.0.2", 6000)
INVITE = b"INVITE sip:a@b SIP/2.0\r\ni: a84b\r\n\r\nc=IN IP4 10.0.0.2\r\nm=audio 6000 RTP/AVP 0\r\n"


@pytest.fixture
def call():
    return [INVITE, *packetize(int16(mark(speech(8000, 12))))]


@pytest.fixture
def capture(call, tmp_path):
    return write_capture(tmp_path / "c", [(n / 50, ip_packet(d)) for n, d in enumerate(call)], 101)


async def first_summary(source):
    events = listen(source, [KEY], carrier="ripple")
    try:
        async with asyncio.timeout(60):
            return await anext(event async for event in events if event.event == "summary")
    finally:
        await events.aclose()


async def test_a_pipe_that_stays_open_ends_its_quiet_streams(capture):
    out, into = os.pipe()
    writing = asyncio.create_task(asyncio.to_thread(os.write, into, capture.read_bytes()))
    summary = await first_summary(CaptureSource(out, idle_seconds=0.6))
    await writing
    os.close(into)
    assert (summary.call_id, summary.id, summary.t) == ("a84b", 77, 12)


def test_listen_tells_a_capture_from_audio(capture, key_file):
    command = [*COMMAND, "listen", "-", "--key", key_file, "--json"]
    done = subprocess.run(command, input=capture.read_bytes(), capture_output=True, check=True)
    summary = json_lines(done.stdout.decode())[-1]
    assert (summary["call_id"], summary["id"], summary["t"]) == ("a84b", 77, 12)


@pytest.mark.parametrize("kind", [socket.SOCK_DGRAM, socket.SOCK_STREAM])
async def test_hep(call, kind):
    source = HepSource(idle_seconds=0.8)
    with socket.socket(type=kind) as agent:
        agent.connect(await source.bind())
        reading = asyncio.create_task(first_summary(source))
        for datagram in call[:151]:
            agent.sendall(hep(datagram, A, B))
        summary = await reading
    assert (summary.call_id, summary.t, summary.lost_seconds) == ("a84b", 3, 0)
    assert summary.stream == "hep#10.0.0.1:4000>10.0.0.2:6000/00000001"


async def test_hep_off_loopback_needs_an_allow_list():
    with pytest.raises(LaidlineError, match="--allow"):
        await HepSource("0.0.0.0").bind()
