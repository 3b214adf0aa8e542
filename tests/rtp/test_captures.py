import gzip
import struct
from pathlib import Path

import dpkt
import numpy as np
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from laidline_stream.base.errors import LaidlineError
from laidline_stream.captures import is_capture, read_capture
from laidline_stream.captures.records import read_records
from laidline_stream.rtp.sender import packetize
from rtp_support import Tapes, ether_type, ethernet, int16, ip_packet, play, voice, write_capture
from support import json_lines, mark, run_cli, speech

CALL = list(packetize(voice(8000, 1), ssrc=0xABC))
LINEAR = list(packetize(voice(48000, 0.5), "L16/48000", ssrc=0xDEF))
CALLER, CALLEE = ("10.0.0.1", 4000), ("10.0.0.2", 6000)
SIP = ("10.0.0.2", 5060), ("10.0.0.1", 5060)
VXLAN = ("10.9.9.8", 999), ("10.9.9.9", 4789)

LINKS = {
    "ethernet": (1, lambda ip: ethernet(ip) + b"FCS!"),
    "vlan": (1, lambda ip: bytes(12) + b"\x81\0\0\5" + ether_type(ip) + ip),
    "q-in-q": (1, lambda ip: bytes(12) + b"\x88\xa8\0\4\x81\0\0\5" + ether_type(ip) + ip),
    "sll": (113, lambda ip: bytes(14) + ether_type(ip) + ip),
    "sll+vlan": (113, lambda ip: bytes(14) + b"\x81\0\0\5" + ether_type(ip) + ip),
    "sll2": (276, lambda ip: ether_type(ip) + bytes(18) + ip),
    "raw": (101, lambda ip: ip),
    "loopback": (0, lambda ip: b"\2\0\0\0" + ip),
    "vxlan": (1, lambda ip: ethernet(ip_packet(b"\x08" + bytes(7) + ethernet(ip), *VXLAN))),
}


def frames(datagrams, start=0.0, ends=(CALLER, CALLEE), wrap=ethernet):
    return [(start + 0.02 * n, wrap(ip_packet(d, *ends))) for n, d in enumerate(datagrams)]


def invite(call_id, to=CALLEE, media="audio", rtpmap="L16/48000", header="Call-ID"):
    family = "IP6" if ":" in to[0] else "IP4"
    return (
        f"INVITE sip:bot@example.com SIP/2.0\r\n{header}: {call_id}\r\n\r\nv=0\r\n"
        f"c=IN {family} {to[0]}\r\nm={media} {to[1]} RTP/AVP 96\r\na=rtpmap:96 {rtpmap}\r\n"
    ).encode()


def bye(call_id):
    return f"BYE sip:bot@example.com SIP/2.0\r\nCall-ID: {call_id}\r\n\r\n".encode()


def read(path):
    assert is_capture(path)
    tapes = Tapes()
    list(read_capture(path, tapes, name="c"))
    assert all(tape.closed for tape in tapes)
    return tapes


@pytest.fixture
def path(tmp_path):
    return tmp_path / "capture"


@pytest.mark.parametrize("writer", [dpkt.pcap.Writer, dpkt.pcapng.Writer], ids=["pcap", "pcapng"])
@pytest.mark.parametrize("ends", [(CALLER, CALLEE), (("fd00::1", 4000), ("fd00::2", 6000))])
@pytest.mark.parametrize("link", LINKS)
def test_every_link_layer_and_ip_version(path, link, ends, writer):
    link_type, wrap = LINKS[link]
    records = frames([invite("a@b", ends[1])], 0, SIP, wrap) + frames(CALL, 0, ends, wrap)
    [tape] = read(write_capture(path, records, link_type, writer))
    route = "10.0.0.1:4000>10.0.0.2:6000" if ends[0] == CALLER else "[fd00::1]:4000>[fd00::2]:6000"
    assert (tape.name, tape.call_id) == (f"c#{route}/00000abc", "a@b")
    assert np.array_equal(tape.audio, play(CALL)[0][0].audio)


def test_pcapng_interfaces_each_have_their_own_link_type_and_clock(path):
    def block(kind, body):
        body += bytes(-len(body) % 4)
        return struct.pack(">2I", kind, len(body) + 12) + body + struct.pack(">I", len(body) + 12)

    data = block(0x0A0D0D0A, struct.pack(">IHHq", 0x1A2B3C4D, 1, 0, -1))
    data += block(1, struct.pack(">HHI", 1, 0, 0))
    data += block(1, struct.pack(">HHI HHB3x HH", 101, 0, 0, 9, 1, 9, 0, 0))  # nanoseconds
    for n, datagram in enumerate(CALL):
        frame = ip_packet(datagram) if n % 2 else ethernet(ip_packet(datagram))
        time = divmod(n * 20 * (10**6 if n % 2 else 10**3), 2**32)
        data += block(6, struct.pack(">5I", n % 2, *time, len(frame), len(frame)) + frame)
    path.write_bytes(gzip.compress(data))
    [tape] = read(path)
    assert (tape.seconds, tape.gaps) == (pytest.approx(1), [])


@pytest.mark.parametrize("version", [4, 6])
def test_fragments_are_joined_in_any_order(path, version):
    ends = (CALLER, CALLEE) if version == 4 else (("fd00::1", 4000), ("fd00::2", 6000))

    def fragment(ip, number, start, end):
        more = end is not None
        if version == 4:
            part = ip[20:][start:end]
            fields = struct.pack("!3H", 20 + len(part), number, more << 13 | start // 8)
            return ip[:2] + fields + ip[8:20] + part
        part = struct.pack("!BxHI", 17, start | more, number) + ip[40:][start:end]
        return ip[:4] + struct.pack("!HB", len(part), 44) + ip[7:40] + part

    records = [
        (0.02 * n, ethernet(fragment(ip_packet(datagram, *ends), n, *part)))
        for n, datagram in enumerate([invite("x", ends[1]), *LINEAR])
        for part in [(0, 96), (96, None)][:: 1 if n % 2 else -1]
    ]
    [tape] = read(write_capture(path, records))
    assert np.array_equal(tape.audio, voice(48000, 0.5))


def test_sip_over_tcp_split_anywhere_with_compact_headers(path):
    message = invite("tcp-call", header="i")
    for cut in (40, len(message) - 3):
        halves = (0, message[:cut]), (cut, message[cut:])
        parts = [(0, ethernet(ip_packet(p, *SIP, tcp=True, seq=at))) for at, p in halves]
        [tape] = read(write_capture(path, parts + frames(LINEAR)))
        assert (tape.call_id, tape.rates, tape.cause) == ("tcp-call", {48000}, None)


def test_calls_that_reuse_a_port_and_an_ssrc_stay_apart(path):
    records = []
    for n, call_id in enumerate(["first", "second"]):
        records += frames([invite(call_id)], n, SIP) + frames(CALL[:-1], n)
        records += frames([bye(call_id)], n + 0.97, SIP) + frames(CALL[-1:], n + 0.98)
    tapes = read(write_capture(path, records))
    assert [(t.call_id, round(t.seconds, 2)) for t in tapes] == [("first", 1), ("second", 1)]


def test_a_stream_that_outruns_its_sdp_still_gets_the_call_id(path):
    records = sorted(frames(CALL) + frames([invite("late", CALLER)], 0.7, SIP))
    assert [tape.call_id for tape in read(write_capture(path, records))] == ["late"]


def test_video_dns_and_icmp_quotes_are_not_audio_and_the_file_says_so(path):
    video = frames([invite("v", media="video", rtpmap="H264/90000")], 0, SIP) + frames(LINEAR)
    dns = frames(CALL, 0, (("10.0.0.9", 53), ("10.0.0.1", 40000)))
    quotes = [
        (
            0,
            ethernet(
                bytes(dpkt.ip.IP(p=1, data=b"\3\3" + bytes(6) + ip_packet(d, CALLEE, CALLER)))
            ),
        )
        for d in CALL
    ]
    [tape] = read(write_capture(path, video + dns + quotes))
    assert (tape.name, tape.cause) == ("c", "no RTP audio stream among its 126 packets")


@pytest.mark.parametrize("snap", [54, 96])
def test_a_short_snap_length_is_named(path, snap):
    [tape] = read(write_capture(path, [(t, frame[:snap]) for t, frame in frames(CALL)]))
    assert "snap length" in tape.cause


@pytest.mark.parametrize("writer", [dpkt.pcap.Writer, dpkt.pcapng.Writer], ids=["pcap", "pcapng"])
@pytest.mark.parametrize("cut", [1, 100, 214, 220, 236])
def test_a_file_cut_short_is_read_as_far_as_it_goes(path, writer, cut):
    path.write_bytes(write_capture(path, frames(CALL), 1, writer).read_bytes()[:-cut])
    [tape] = read(path)
    assert (0.95 < tape.seconds < 0.99, tape.cause) == (True, None)


def test_damage_and_unknown_link_types_are_errors(path):
    path.write_bytes(write_capture(path, frames(CALL)).read_bytes() + b"\xff" * 64)
    with pytest.raises(LaidlineError, match="c: damaged after 50 packets"):
        read(path)
    with pytest.raises(LaidlineError, match="link type 127"):
        read(write_capture(path, frames(CALL), 127))


@settings(max_examples=150, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(st.booleans(), st.lists(st.tuples(st.integers(4, 900), st.integers(0, 255)), max_size=12))
def test_any_damage_is_read_or_refused(path, next_generation, changes):
    writer = dpkt.pcapng.Writer if next_generation else dpkt.pcap.Writer
    records = frames([invite("a")], 0, SIP) + frames(CALL[:8])
    data = bytearray(write_capture(path, records, 1, writer).read_bytes())
    for at, value in changes:
        data[at] = value
    path.write_bytes(data)
    try:
        assert read(path)
    except LaidlineError as error:
        assert str(error).startswith("c: ")


def test_other_files_are_not_captures(path):
    for content in (b"", b"RIFF....WAVE", b"\x1f\x8b junk"):
        path.write_bytes(content)
        assert not is_capture(path)
    assert not is_capture(Path(path).parent)


def test_detect_gives_each_direction_its_verdict(path, key_file):
    bot = packetize(int16(mark(speech(16000, 9), 16000)), "L16/16000", 1)
    caller = packetize(int16(speech(8000, 9, 1)), "pcma", 2)
    records = frames([invite("call-1", rtpmap="L16/16000")], 0, SIP)
    records += sorted(frames(bot, 0.1) + frames(caller, 0.1, (CALLEE, CALLER)))
    result = run_cli("detect", write_capture(path, records), "--key", key_file, "--json")
    events = json_lines(result.stdout)
    assert all(e["call_id"] == "call-1" and e["stream"].startswith(str(path)) for e in events)
    verdicts = {e["stream"][-1]: (e["verdict"], e.get("id")) for e in events if "verdict" in e}
    assert verdicts == {"1": ("verified", 77), "2": ("unmarked", None)}


@pytest.mark.parametrize("order", "<>")
@pytest.mark.parametrize(
    ("magic", "extra", "half"),
    [(0xA1B2C3D4, 0, 500_000), (0xA1B23C4D, 0, 500_000_000), (0xA1B2CD34, 8, 500_000)],
)
def test_every_pcap_header_in_either_byte_order(path, order, magic, extra, half):
    record = struct.pack(f"{order}4I{extra}x", 7, half, 3, 99) + b"abc"
    path.write_bytes(struct.pack(f"{order}I2H4I", magic, 2, 4, 0, 0, 3, 1 << 28 | 113) + 2 * record)
    with path.open("rb") as file:
        assert list(read_records(file, "c")) == [(7.5, 113, b"abc")] * 2
