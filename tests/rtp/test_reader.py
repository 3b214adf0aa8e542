import numpy as np
import pytest

from laidline_stream import RtpReader
from laidline_stream.rtp.sender import packetize
from rtp_support import encrypt, int16, play, shift, voice
from support import KEY, detect, mark, speech

OPUS = "m=audio 5004 RTP/AVP 111\r\na=rtpmap:111 opus/48000/2\r\n"


@pytest.fixture(scope="module")
def marked():
    return list(packetize(int16(mark(speech(8000, 8))), ssrc=5))


def read(packets, reader=None, spacing=0.02):
    reader = reader or RtpReader([KEY], call_id="a84b", carrier="ripple")
    live = [e for n, p in enumerate(packets) if p for e in reader.feed_packet(p, n * spacing)]
    return live, reader.close()


@pytest.mark.parametrize("spacing", [0.02, 0])
def test_events_come_live_and_equal_the_detectors(marked, spacing):
    live, last = read(marked, spacing=spacing)
    assert [e.event for e in live] == ["presence", "payload", "verified"]
    assert {e.call_id for e in live + last} == {"a84b"}
    expected = detect(play(marked)[0][0].audio)
    assert [(e.event, e.t) for e in live + last] == [(e.event, e.t) for e in expected]


def test_a_lossy_call_verifies_and_reports_its_loss(marked):
    lost = set(np.random.default_rng(0).choice(range(1, 399), 40, replace=False))
    _, [summary] = read([None if n in lost else p for n, p in enumerate(marked)])
    assert (summary.verdict, summary.id, summary.lost_seconds) == ("verified", 77, 0.8)


def test_a_long_hold_is_neither_loss_nor_the_end(marked):
    resumed = shift(marked[200:], timestamp=8000 * 600)
    live, [summary] = read(marked[:200] + [None] * 50 * 600 + resumed)
    assert "lost" not in [e.event for e in live]
    assert (summary.verdict, summary.t, summary.lost_seconds) == ("verified", 608, 0)


def test_a_later_sdp_adds_types():
    reader = RtpReader([KEY], sdp="m=audio 5004 RTP/AVP 0", carrier="ripple")
    reader.update_sdp(OPUS)
    packets = packetize(int16(mark(speech(48000, 5), 48000)), "opus", payload_type=111)
    assert read(map(bytearray, packets), reader)[1][-1].verdict == "verified"


@pytest.mark.parametrize("sources", [[(), ()], [("10.0.0.1", 1), ("10.0.0.2", 2)]])
def test_an_answer_may_give_a_number_another_meaning(sources):
    side = "c=IN IP4 10.0.0.{0}\nm=audio {0} RTP/AVP 96\na=rtpmap:96 {1}".format
    reader = RtpReader([KEY], sdp=side(1, "L16/16000"), carrier="ripple")
    reader.update_sdp(side(2, "opus/48000/2"))
    legs = packetize(voice(48000, 1), "opus", 1), packetize(voice(16000, 1), "L16/16000", 2)
    for n, pair in enumerate(zip(*legs, strict=True)):
        for datagram, source in zip(pair, sources, strict=True):
            reader.feed_packet(datagram, n / 50, source)
    assert [(s.verdict, s.t) for s in reader.close()] == [("insufficient", 1)] * 2
    assert reader.counts.faults() == ""


def test_what_cannot_be_read_is_never_unmarked(marked):
    assert read(encrypt(marked))[1][-1].verdict == "undecodable"
    assert read([b"not RTP at all"] * 50)[1][-1].verdict == "undecodable"
    assert read([])[1][-1].verdict == "insufficient"


def test_a_closed_reader_refuses_packets(marked):
    reader = RtpReader(carrier="ripple")
    assert (len(reader.close()), reader.close()) == (1, [])
    with pytest.raises(ValueError, match="closed"):
        reader.feed_packet(marked[0])
