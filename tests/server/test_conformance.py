"""What other programs expect of our SDP answers, of WHIP and of /detect."""

import io

import dpkt
import pytest

from gateways import AudioTrack, frames, whip
from laidline_stream import LaidlineError
from laidline_stream.audio.pcm import to_int16
from laidline_stream.rtp.sender import packetize
from laidline_stream.server.gateways.offer import Offer


def answer(*lines):
    return Offer("\r\n".join(["v=0", *lines])).answer("127.0.0.1", [5000]).splitlines()[5:]


@pytest.mark.parametrize(
    ("session", "media", "answered"),
    [
        ("", "", "a=recvonly"),
        ("", "a=sendonly", "a=recvonly"),
        ("", "a=recvonly", "a=inactive"),
        ("a=inactive", "", "a=inactive"),
        ("a=recvonly", "a=sendrecv", "a=recvonly"),
    ],
)
def test_the_answer_keeps_the_profile_and_mirrors_the_direction(session, media, answered):
    assert answer(session, "m=audio 9 RTP/AVPF 0", media) == ["m=audio 5000 RTP/AVPF 0", answered]


def test_only_what_can_be_decoded_is_accepted():
    evs, events = "a=rtpmap:96 EVS/16000", "a=rtpmap:101 telephone-event/8000"
    assert answer(
        *("m=audio 9 RTP/SAVP 0", "m=audio 9 RTP/AVP 96 101", evs, events),
        *("m=audio 9 RTP/AVP 96 97 8 101", evs, "a=fmtp:96 br=13.2", events),
    ) == [
        *("m=audio 0 RTP/SAVP 0", "m=audio 0 RTP/AVP 96 101"),
        *("m=audio 5000 RTP/AVP 8 101", events, "a=recvonly"),
    ]
    with pytest.raises(LaidlineError, match="EVS"):
        answer("m=audio 9 RTP/AVP 96", evs)
    with pytest.raises(LaidlineError, match="SAVPF"):
        answer("m=audio 9 UDP/TLS/RTP/SAVPF 0")


async def test_whip_answers_get_with_nothing(running, plain):
    async with whip(running.http, AudioTrack.of(plain, 8000, pause=0.02)) as (_, session):
        for path in ("/whip", session):
            response = await running.http.get(path)
            assert (response.status, await response.read()) == (204, b"")
    assert (await running.http.get("/whip/absent")).status == 404


@pytest.mark.parametrize(
    "query", ["name=CALL.AL", f"name={'a' * 999}.al", "encoding=alaw&rate=8000"]
)
async def test_an_upload_may_have_no_header(running, marked, query):
    response = await running.http.post(f"/detect?{query}", data=b"".join(frames(marked, "pcma")))
    summary = (await response.json())["events"][-1]
    assert (summary["id"], summary["t"]) == (77, 8)


@pytest.mark.parametrize("query", ["rate=fast", "rate=5", "encoding=morse"])
async def test_a_wrong_rate_or_encoding_is_named(running, query):
    response = await running.http.post(f"/detect?{query}", data=bytes(8000))
    assert response.status == 400 and query.split("=")[0] in (await response.json())["error"]


async def test_a_damaged_capture_gives_what_was_read_and_then_the_error(running, marked):
    writer = dpkt.pcap.Writer(file := io.BytesIO())
    for n, datagram in enumerate(packetize(to_int16(marked))):
        udp = dpkt.udp.UDP(sport=4000, dport=5000, ulen=8 + len(datagram), data=datagram)
        writer.writepkt(dpkt.ethernet.Ethernet(data=dpkt.ip.IP(p=17, data=udp)), 1 + 0.02 * n)
    response = await running.http.post("/detect", data=file.getvalue() + b"\xff" * 500)
    reply = await response.json()
    assert (response.status, reply["events"][-1]["id"]) == (400, 77) and "damaged" in reply["error"]
