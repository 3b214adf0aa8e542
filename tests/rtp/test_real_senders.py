"""ffmpeg and SIPp call `laidline-stream listen` over loopback."""

import os
import re
import socket
import subprocess
from pathlib import Path

import pytest

from laidline_stream.rtp.sender import packetize
from rtp_support import ethernet, int16, ip_packet, live, write_capture
from support import KEY, mark, need_program, speech

TYPES = ["97=opus", "98=L16/16000"]
LINEAR = "-c:a pcm_s16be -payload_type 98"


@pytest.fixture(scope="module")
def listener(tmp_path_factory):
    KEY.save(key := tmp_path_factory.mktemp("keys") / "bot.key")
    types = [f"--payload-type={text}" for text in TYPES]
    with live("listen", "rtp://127.0.0.1:0", "--key", key, "--json", *types) as running:
        yield running
        assert "Traceback" not in running.stop()


@pytest.fixture
def marked():
    return int16(mark(speech(16000, 8), 16000))


def ffmpeg(audio, port, coding, ssrc, pace=""):
    """Sends all of `audio`, then an RTCP BYE."""
    command = f"-v error {pace} -f s16le -ar 16000 -i - {coding} -f rtp"
    command += f" -ssrc {ssrc} -rtpflags send_bye rtp://127.0.0.1:{port}"
    program = need_program("ffmpeg", "ffmpeg")
    subprocess.run(
        [program, *command.split()], input=audio.tobytes(), capture_output=True, check=True
    )


def summary_of(listener, ssrc):
    listener.wait_for(event="summary")
    [summary] = [event for event in listener.events if event["event"] == "summary"]
    listener.events.clear()
    assert summary["stream"].endswith(f"/{ssrc:08x}")
    return summary


@pytest.mark.parametrize(
    "coding",
    [
        "-ar 8000 -c:a pcm_mulaw",
        "-ar 8000 -c:a pcm_alaw",
        "-c:a g722",
        "-ac 2 -c:a libopus -b:a 32k -payload_type 97",
        "-ar 44100 -ac 2 -c:a pcm_s16be",
        LINEAR,
    ],
)
def test_ffmpeg_in_every_base_format(listener, marked, coding):
    ffmpeg(marked, listener.port, coding, 11, "-readrate 20")
    summary = summary_of(listener, 11)
    assert (summary["verdict"], summary["id"], summary["lost_seconds"]) == ("verified", 77, 0)
    assert summary["t"] == pytest.approx(8, abs=0.03)


def test_a_burst_of_minutes_is_read_whole(listener):
    # Where the system caps receive buffers, only a burst that fits is safe on a loaded machine.
    limit = Path("/proc/sys/net/core/rmem_max")
    seconds = min(180, int(limit.read_text()) // 16000) if limit.exists() else 20
    ffmpeg(int16(speech(16000, seconds)), listener.port, "-ar 8000 -c:a pcm_mulaw", 12)
    summary = summary_of(listener, 12)
    assert (summary["verdict"], summary["t"]) == ("unmarked", seconds)
    assert summary["lost_seconds"] == summary["dropped_seconds"] == 0


@pytest.mark.parametrize(
    ("coding", "swap", "cause"),
    [(LINEAR, True, "byte order"), ("-c:a libopus -payload_type 111", False, "111=")],
)
def test_a_wrong_format_is_undecodable(listener, coding, swap, cause):
    talk = int16(speech(16000, 5))
    ffmpeg(talk.byteswap() if swap else talk, listener.port, coding, 13, "-readrate 20")
    summary = summary_of(listener, 13)
    assert (summary["verdict"], cause in summary["cause"]) == ("undecodable", True)


def test_ffmpeg_through_the_relay(listener, key_file):
    target = f"127.0.0.1:{listener.port}"
    with live("relay", "127.0.0.1:0", target, "--key", key_file, "--id", 4242) as relay:
        ffmpeg(int16(speech(16000, 8)), relay.port, "-ar 8000 -c:a pcm_alaw", 14, "-readrate 8")
        summary = summary_of(listener, 14)
        assert "0 sent on unmarked" in relay.stop()
    assert (summary["verdict"], summary["id"], summary["t"]) == ("verified", 4242, 8)


SCENARIO = """<?xml version="1.0"?>
<scenario name="bot">
  <send retrans="500"><![CDATA[
    INVITE sip:reader@[remote_ip]:[remote_port] SIP/2.0
    Via: SIP/2.0/UDP [local_ip]:[local_port];branch=[branch]
    From: <sip:bot@[local_ip]>;tag=1
    To: <sip:reader@[remote_ip]>
    Call-ID: [call_id]
    CSeq: 1 INVITE
    Content-Type: application/sdp
    Content-Length: [len]

    v=0
    c=IN IP4 [media_ip]
    m=audio [media_port] RTP/AVP 0
  ]]></send>
  <recv response="200"/>
  <nop><action><exec {play}/></action></nop>
  <pause milliseconds="5500"/>
</scenario>
"""


def test_sipp_plays_a_marked_call_and_sigint_writes_its_summary(tmp_path, key_file):
    packets = list(packetize(int16(mark(speech(8000, 5)))))
    if os.geteuid() == 0:  # SIPp replays captures through a raw socket
        frames = [(0.02 * n, ethernet(ip_packet(packet))) for n, packet in enumerate(packets)]
        play = f'play_pcap_audio="{write_capture(tmp_path / "bot.pcap", frames)}"'
    else:
        (tmp_path / "bot.ulaw").write_bytes(b"".join(packet[12:] for packet in packets))
        play = 'rtp_stream="bot.ulaw,1,0"'
    (tmp_path / "bot.xml").write_text(SCENARIO.format(play=play))
    options = "-sf bot.xml -m 1 -nostdin -i 127.0.0.1 -mi 127.0.0.1 -ci 127.0.0.1"
    command = [need_program("sipp", "sip-tester"), *options.split()]
    with (
        live("listen", "rtp://127.0.0.1:0", "--key", key_file, "--json") as listener,
        socket.socket(type=socket.SOCK_DGRAM) as phone,
    ):
        phone.bind(("127.0.0.1", 0))
        phone.settimeout(60)
        command.append(f"127.0.0.1:{phone.getsockname()[1]}")
        with subprocess.Popen(command, cwd=tmp_path, stdout=subprocess.DEVNULL) as sipp:
            try:
                invite, caller = phone.recvfrom(4000)
                headers = b"".join(re.findall(rb"(?m)^(?:Via|From|To|Call-ID|CSeq):.*\n", invite))
                sdp = b"v=0\r\nc=IN IP4 127.0.0.1\r\nm=audio %d RTP/AVP 0\r\n" % listener.port
                body = b"Content-Type: application/sdp\r\nContent-Length: %d\r\n\r\n" % len(sdp)
                phone.sendto(b"SIP/2.0 200 OK\r\n" + headers + body + sdp, caller)
                assert listener.wait_for(event="verified")["id"] == 77
            finally:
                sipp.kill()
        listener.stop()
    assert [event["event"] for event in listener.events] == [
        "presence",
        "payload",
        "verified",
        "summary",
    ]
