import asyncio
import math
import socket

import numpy as np
import pytest

from laidline_codecs.rtp_payloads import open_payload_codec, parse_format
from laidline_stream import LaidlineError, Marker, RtpReader
from laidline_stream.relay import RtpMarker, RtpRelay
from laidline_stream.rtp import RtpOptions
from laidline_stream.rtp.sender import packetize
from rtp_support import edit, encrypt, int16, play, rtcp, shift, voice
from support import KEY, clock, mark, speech


def relay(datagrams, codec="pcmu", spacing=0.02):
    """What leaves, and how long each took. None stands for a moment with no packet."""
    marker = RtpMarker(KEY, 77, options=RtpOptions(None, {96: codec}), clock=clock)
    sent, arrivals = [], []

    def send_until(now):
        while (due := marker.next_due) is not None and due <= now:
            sent.extend((due, datagram) for datagram in marker.take(due))

    for n, datagram in enumerate(datagrams):
        send_until(n * spacing)
        if datagram is not None:
            marker.feed(datagram, n * spacing)
            arrivals.append(n * spacing)
    send_until(math.inf)
    delays = {round(at - arrival, 6) for (at, _), arrival in zip(sent, arrivals, strict=True)}
    return [datagram for _, datagram in sent], delays, marker.counts


def verdict(datagrams, codec="pcmu"):
    reader = RtpReader([KEY], payload_types={96: codec}, carrier="ripple")
    for n, datagram in enumerate(datagrams):
        reader.feed_packet(datagram, n * 0.02)
    summary = reader.close()[-1]
    return summary.verdict, summary.id


@pytest.mark.parametrize(
    ("codec", "rate", "ptime"),
    [
        ("pcmu", 8000, 20),
        ("pcma", 8000, 60),
        ("g722", 16000, 30),
        ("opus", 48000, 20),
        ("amr-wb;octet-align=1", 16000, 20),
    ],
)
def test_a_leg_leaves_marked_with_its_headers_and_timing(codec, rate, ptime):
    packets = list(packetize(int16(speech(rate, 8)), codec, ptime_ms=ptime))
    sent, delays, counts = relay(packets, codec, ptime / 1000)
    assert [d[:12] for d in sent] == [d[:12] for d in packets]
    assert codec == "opus" or list(map(len, sent)) == list(map(len, packets))
    assert (delays, counts.marked) == ({0.11}, len(packets))
    assert verdict(sent, codec) == ("verified", 77)


def test_steady_packets_are_marked_as_the_whole_clip_would_be():
    audio = int16(speech(16000, 3))
    sent, _, _ = relay(packetize(audio, "L16/16000"), "L16/16000")
    relayed = play(sent, {96: "L16/16000"})[0][0].audio
    assert np.abs(relayed.astype(int) - mark(audio, 16000)).max() <= 1


def test_only_the_audio_changes_through_pauses_key_presses_and_disorder():
    packets = list(packetize(int16(speech(8000, 8))))
    packets[200:] = shift(packets[200:], timestamp=8000)
    packets[50] = edit(packets[50], payload_type=101, payload=b"\1\x0a\0\xa0")
    packets[80], packets[81] = packets[81], packets[80]
    packets[90] = b"\xb0" + packets[90][1:12] + b"\xbe\xde\0\0" + packets[90][12:] + b"\0\2"
    extras = [rtcp(1), b"junk"]
    sent, delays, counts = relay(packets[:200] + [None] * 48 + extras + packets[200:])
    assert (sent[50], sent[81], sent[200:202]) == (packets[50], packets[81], extras)
    assert (sent[90][:16], sent[90][-2:]) == (packets[90][:16], b"\0\2")
    assert (delays, counts.marked, counts.unmarked, counts.other) == ({0.11}, 398, 1, 3)
    assert verdict(sent) == ("verified", 77)


@pytest.mark.parametrize(
    "spoil", [encrypt, lambda packets: [edit(p, payload_type=99) for p in packets]]
)
def test_what_cannot_be_marked_goes_on_untouched_with_a_warning(spoil, caplog):
    packets = spoil(list(packetize(int16(speech(8000, 2)))))
    sent, _, counts = relay(packets)
    assert (sent, counts.unmarked) == (packets, 100)
    assert caplog.text.count("UNMARKED") == 1


@pytest.mark.parametrize("trailer", [0, 4, 5, 11, 14, 20, 138])
@pytest.mark.parametrize(
    ("codec", "rate"), [("pcmu", 8000), ("g722", 16000), ("opus", 48000), ("g729", 8000)]
)
def test_srtp_is_never_touched_whatever_follows_its_payload(codec, rate, trailer):
    if (codec, trailer) == ("g729", 0):
        trailer = 10  # with no tag, nothing tells encrypted G.729 from plain so soon
    packets = list(packetize(voice(rate, 1.6), codec))
    secret = [d + bytes(max(trailer - 10, 0)) for d in encrypt(packets, min(trailer, 10))]
    assert relay(secret, codec)[0] == secret
    if trailer:  # a re-INVITE turns it on
        assert relay(packets[:20] + secret[20:], codec)[0][20:] == secret[20:]


def test_marking_goes_on_when_numbering_restarts():
    packets = list(packetize(voice(8000, 2)))
    _, _, counts = relay(packets + [None] * 50 + shift(packets, 5, 24_000))
    assert (counts.marked, counts.unmarked) == (200, 0)


@pytest.mark.parametrize("step", ["decode", "feed", "encode"])
def test_speech_gets_through_an_error_and_marking_resumes(monkeypatch, step):
    packets = list(packetize(int16(speech(8000, 8))))
    owner = Marker if step == "feed" else type(open_payload_codec(parse_format("pcmu")))
    works, calls = getattr(owner, step), iter(range(10**6))
    monkeypatch.setattr(owner, step, lambda *args: 1 / 0 if next(calls) == 20 else works(*args))
    sent, delays, counts = relay(packets)
    monkeypatch.undo()
    assert [d[:12] for d in sent] == [d[:12] for d in packets]
    assert sent[20:45] == packets[20:45]
    assert (delays, counts.failures, counts.marked + counts.unmarked) == ({0.11}, 1, 400)
    assert verdict(sent[60:]) == ("verified", 77)


async def test_each_sender_gets_its_own_port_and_its_replies():
    loop = asyncio.get_running_loop()
    far, *bots = socks = [socket.socket(type=socket.SOCK_DGRAM) for _ in range(3)]
    for sock in socks:
        sock.setblocking(False)
        sock.bind(("127.0.0.1", 0))
    through = RtpRelay(KEY, 77, ("127.0.0.1", 0), far.getsockname())
    address = await through.bind()
    running = asyncio.create_task(through.run())
    async with asyncio.timeout(60):
        for ssrc, bot in enumerate(bots):
            bot.sendto(next(packetize(int16(speech(8000, 1)), ssrc=ssrc)), address)
            datagram, outward = await loop.sock_recvfrom(far, 2000)
            far.sendto(b"reply %d" % datagram[11], outward)
            assert await loop.sock_recvfrom(bot, 2000) == (b"reply %d" % ssrc, address)
    running.cancel()
    await asyncio.wait([running])
    with pytest.raises(LaidlineError, match="send to itself"):
        await RtpRelay(KEY, 77, address, address).bind()
    for sock in socks:
        sock.close()
