"""Tunnels, TCP, and calls whose terms change."""

import gzip
import os
import struct
import zlib
from concurrent.futures import ThreadPoolExecutor

import dpkt
import numpy as np
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from laidline_stream import LaidlineError
from laidline_stream.captures import is_capture, read_capture
from laidline_stream.rtp.sender import packetize
from rtp_support import (
    Tapes,
    edit,
    ethernet,
    hep,
    ip_packet,
    play,
    protect,
    shift,
    voice,
    write_capture,
)

A, B, FAR = ("10.0.0.1", 4000), ("10.0.0.2", 6000), ("10.9.9.9", 443)
SIP = ("10.0.0.1", 5060), ("10.0.0.2", 5060)
CALL = list(packetize(voice(8000, 1), ssrc=1))
OPUS = list(packetize(voice(48000, 1), "opus", ssrc=1))
AUDIO = play(CALL)[0][0].audio
COOKIE = bytes.fromhex("2112a442")


def sip(end, rtpmap="opus/48000/2", call="a", more=""):
    """A's offer, or B's answer."""
    sdp = f"c=IN IP4 {end[0]}\r\nm=audio {end[1]} RTP/AVP 0 96\r\na=rtpmap:96 {rtpmap}\r\n{more}"
    start = "INVITE sip:bot@example.com SIP/2.0" if end == A else "SIP/2.0 200 OK"
    return f"{start}\r\ni: {call}\r\nCSeq: 1 INVITE\r\nl: {len(sdp)}\r\n\r\n{sdp}".encode()


def udp(datagrams, start=0.0, ends=(A, B)):
    return [(start + n / 50, ip_packet(d, *ends)) for n, d in enumerate(datagrams)]


def tcp(data, size, ends=SIP, spacing=0.001):
    starts = enumerate(range(0, len(data), size))
    return [
        (n * spacing, ip_packet(data[at : at + size], *ends, tcp=True, seq=(at - 99) % 2**32))
        for n, at in starts
    ]


@pytest.fixture
def read(tmp_path):
    def read(packets):
        list(read_capture(write_capture(tmp_path / "c", packets, 101), tapes := Tapes(), name="c"))
        return tapes

    return read


def gre(header, inner):
    return bytes(dpkt.ip.IP(p=47, data=bytes.fromhex(header) + inner))


def tunnel(port, header, inner):
    return ip_packet(bytes.fromhex(header) + inner, FAR, ("10.9.9.8", port))


TUNNELS = {
    "gre": lambda ip: gre("2000 0800 00000007", ip),
    "gretap": lambda ip: gre("0000 6558", ethernet(ip)),
    "erspan 1": lambda ip: gre("0000 88be", ethernet(ip)),
    "erspan 2": lambda ip: gre("1000 88be 00000001 10000001 00000000", ethernet(ip)),
    "erspan 3": lambda ip: gre("1000 22eb 00000001 20" + "00" * 10 + "01" + "00" * 8, ethernet(ip)),
    "tzsp": lambda ip: tunnel(9999, "01000001 00 2902abcd 01", ethernet(ip)),
    "vxlan": lambda ip: tunnel(65330, "08000000 00000100", ethernet(ip)),
    "vxlan gbp": lambda ip: tunnel(8472, "88000005 00000100", ethernet(ip)),
    "geneve": lambda ip: tunnel(6081, "01006558 00000100 00000000", ethernet(ip)),
    "gtp": lambda ip: tunnel(2152, "34ff0000 00000001 00000085 01000000", ip),
    "ip in ip": lambda ip: bytes(dpkt.ip.IP(p=4, data=ip)),
}


def fragments(ip, number):
    parts = (1 << 13, ip[20:116]), (12, ip[116:])
    return [ip[:2] + struct.pack("!3H", 20 + len(p), number, f) + ip[8:20] + p for f, p in parts]


@pytest.mark.parametrize("split", [False, True])
@pytest.mark.parametrize("kind", TUNNELS)
def test_tunnels_that_show_each_packet_twice(read, kind, split):
    packets = [(t, TUNNELS[kind](ip)) for t, ip in udp([sip(B)], 0, SIP) + udp(CALL)]
    if split:
        packets = [(t, part) for n, (t, ip) in enumerate(packets) for part in fragments(ip, n)]
    [tape] = read([packet for packet in packets for _ in range(2)])
    assert (tape.call_id, tape.cause, tape.gaps) == ("a", None, [])
    assert np.array_equal(tape.audio, AUDIO)


def test_what_no_one_can_open_is_counted_and_named(read):
    unread = [(0, bytes(dpkt.ip.IP(p=50, data=bytes(99))))] * 20 + [(0, gre("0000 1234", b"x"))]
    _, rest = read(udp(CALL) + unread)
    assert "20 packets in an encrypted tunnel" in rest.cause
    assert "1 GRE packets" in rest.cause


def indication(data):
    peer = struct.pack("!2H2xH", 0x12, 8, B[1] ^ 0x2112) + bytes.fromhex("2b12a440")
    body = peer + struct.pack("!2H", 0x13, len(data)) + data + bytes(-len(data) % 4)
    return struct.pack("!2H", 0x16, len(body)) + COOKIE + bytes(12) + body


FRAMINGS = {
    "rfc 4571": lambda d: len(d).to_bytes(2) + d,
    "rtsp": lambda d: b"$\0" + len(d).to_bytes(2) + d,
    "turn channel": lambda d: b"\x40\1" + len(d).to_bytes(2) + d + bytes(-len(d) % 4),
    "turn indication": indication,
    "hep": lambda d: hep(d, A, B),
}


@pytest.mark.parametrize("size", [7, 100, 1400])
@pytest.mark.parametrize("kind", FRAMINGS)
def test_rtp_on_tcp_in_disorder(read, kind, size):
    packets = tcp(b"".join(map(FRAMINGS[kind], CALL)), size, (A, FAR))
    packets[2:4] = packets[3], packets[2], packets[1]
    [tape] = read(packets)
    assert np.array_equal(tape.audio, AUDIO)


@pytest.mark.parametrize("size", [174, 100, 1400])
def test_a_segment_that_the_capture_missed_is_loss(read, size):
    packets = tcp(b"".join(map(FRAMINGS["rfc 4571"], CALL)), size, (A, FAR))
    [tape] = read(packets[:2] + packets[3:])
    assert ([gap[2] for gap in tape.gaps], tape.seconds) == (["lost"], pytest.approx(1))


def test_turn_finds_the_call_by_its_peer(read):
    [tape] = read(udp([sip(B)], 0, SIP) + udp(map(indication, OPUS), 0, (A, FAR)))
    assert (tape.call_id, tape.rates, tape.cause) == ("a", {48000}, None)


def websocket(message, deflate):
    if deflate:
        packer = zlib.compressobj(wbits=-15)
        message = (packer.compress(message) + packer.flush(zlib.Z_SYNC_FLUSH))[:-4]
    frames = [(1 + 0x40 * deflate, message[:30]), (0x89, b""), (0x80, message[30:])]
    return b"GET / HTTP/1.1\r\nUpgrade: websocket\r\n\r\n" + b"".join(
        bytes([flags, 0xFE]) + len(data).to_bytes(2) + b"UUUU" + bytes(b ^ 0x55 for b in data)
        for flags, data in frames
    )


@settings(max_examples=60, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(st.sampled_from(["tcp", "ws", "deflate"]), st.integers(5, 300), st.data())
def test_sip_on_tcp_split_repeated_and_in_any_order(read, kind, size, data):
    other = sip(("10.7.7.7", 2), call="other")
    stream = sip(B) + other if kind == "tcp" else websocket(sip(B), kind == "deflate")
    packets = data.draw(st.permutations(tcp(stream, size) * 2))
    [tape] = read(packets + udp(OPUS[:12], 0.1))
    assert (tape.call_id, tape.rates) == ("a", {48000})


def test_a_later_message_comes_first_with_the_last_byte_of_the_one_before(read):
    stream = sip(B) + sip(("10.7.7.7", 2), call="other")
    [tape] = read(tcp(stream, len(sip(B)) - 1)[::-1] + udp(OPUS[:12], 0.1))
    assert tape.call_id == "a"


def test_each_side_names_what_it_receives(read):
    linear = packetize(voice(16000, 1), "L16/16000", 2)
    offer = udp([sip(A, "L16/16000"), sip(B)], 0, SIP)
    tapes = read(offer + sorted(udp(OPUS, 0.1) + udp(linear, 0.11, (B, A))))
    assert [(t.rates, t.cause, t.gaps) for t in tapes] == [({48000}, None, []), ({16000}, None, [])]


@pytest.mark.parametrize("lag", [0, 0.3])
def test_a_type_is_remapped_while_old_packets_are_in_flight(read, lag):
    linear = packetize(voice(16000, 1), "L16/16000", 1)
    packets = udp([sip(B, "L16/16000")], 0, SIP) + udp([sip(B)], 1.09 - lag, SIP)
    [tape] = read(sorted(packets + udp([*linear, *shift(OPUS, 50, 16000)], 0.1)))
    assert (tape.rates, tape.cause, tape.seconds) == ({16000, 48000}, None, pytest.approx(2))


@pytest.mark.parametrize(("pause", "ends"), [(0.1, (A, B)), (9, (A, B)), (9, (A,)), (9, (B,))])
def test_the_next_call_takes_the_ports_with_no_bye(read, pause, ends):
    packets = udp([sip(A), sip(B)], 0, SIP) + udp(CALL, 0.1)
    packets += udp([sip(end, call="b") for end in ends], 1.1 + pause, SIP)
    tapes = read(packets + udp(shift(CALL, 50, 8000), 1.2 + pause))
    assert [(t.call_id, round(t.seconds, 2)) for t in tapes] == [("a", 1), ("b", 1)]


def test_srtp_with_a_new_key_from_a_reinvite(read):
    (first, key), (second, new_key) = protect(CALL[:25]), protect(CALL[25:], seed=1)
    packets = udp([sip(A, more=key), sip(B)], 0, SIP) + udp([sip(A, more=new_key)], 0.59, SIP)
    [tape] = read(sorted(packets + udp(first + second, 0.1)))
    assert np.array_equal(tape.audio, AUDIO)


def test_red_is_unwrapped_and_fills_a_loss(read):
    def red(last, this):
        header = 0xE0 << 24 | 960 << 10 | len(last) - 12
        return edit(
            this, payload_type=63, payload=header.to_bytes(4) + b"`" + last[12:] + this[12:]
        )

    packets = [OPUS[0], *map(red, OPUS, OPUS[1:], strict=False)]
    del packets[30]
    [tape] = read(udp([sip(B, more="a=rtpmap:63 red/48000/2\r\n")], 0, SIP) + udp(packets))
    assert np.array_equal(tape.audio, play(OPUS, {96: "opus"})[0][0].audio)


@pytest.mark.parametrize("step", [1, 80, 320, 1920])
@pytest.mark.parametrize("packets", [CALL, OPUS], ids=["pcmu", "opus"])
def test_timestamps_that_step_at_the_wrong_rate(packets, step):
    [tape], _ = play([edit(d, timestamp=n * step) for n, d in enumerate(packets)], {96: "opus"})
    assert (tape.cause, tape.gaps, tape.seconds) == (None, [], pytest.approx(1))


@pytest.mark.parametrize(("back", "timestamp"), [(10, 40_000), (45, 8000), (50, 0)])
def test_numbering_that_restarts_after_a_hold(back, timestamp):
    resumed = [(5 + n / 50, d) for n, d in enumerate(shift(CALL, 50 - back, timestamp))]
    [tape], _ = play(CALL + resumed, call_id="a")
    assert np.array_equal(tape.audio, np.tile(AUDIO, 2))


@pytest.mark.parametrize("pack", [bytes, gzip.compress])
def test_a_pipe_is_read_up_to_its_damage(tmp_path, pack):
    data = pack(write_capture(tmp_path / "c", udp(CALL), 101).read_bytes() + b"\xff" * 64)
    out, into = os.pipe()
    with ThreadPoolExecutor() as pool, os.fdopen(out, "rb") as pipe:
        pool.submit(lambda: (os.write(into, data), os.close(into)))
        assert is_capture(pipe)
        with pytest.raises(LaidlineError, match="damaged after 50"):
            list(read_capture(pipe, tapes := Tapes()))
    assert np.array_equal(tapes[0].audio, AUDIO)
    assert "damaged" in tapes[0].cause
