"""What fuzzing and hostile senders found, and a quick run of every target without atheris."""

import json
import tracemalloc

import dpkt
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import gateways
from fuzz import targets
from laidline_codecs import CodecError
from laidline_codecs.rtp_payloads import open_payload_codec, parse_format
from laidline_sims.corpus import audio_files
from laidline_sims.path import parse_path
from laidline_stream import Key, LaidlineError, Marker
from laidline_stream.captures import read_capture, sip
from laidline_stream.relay import RtpMarker
from laidline_stream.rtp import RtpDemux, RtpOptions, candidates, demux
from laidline_stream.rtp.packet import RtpPacket
from laidline_stream.rtp.sender import packetize
from laidline_stream.server.gateways import DIALECTS
from laidline_stream.sip import SipFramer, framing
from rtp_support import Tapes, edit, ethernet, ip_packet, play, voice, write_capture
from support import KEY

CALL = list(packetize(voice(8000, 1)))


def packet(n, payload, timestamp, ssrc=1):
    return RtpPacket(0, n, timestamp, ssrc, payload).to_bytes()


@pytest.mark.parametrize("target", targets.TARGETS, ids=lambda target: target.__name__)
def test_spliced_seeds_raise_nothing_unexpected(target):
    seeds = list(targets.TARGETS[target]())
    for seed in seeds:
        target(seed)

    @settings(max_examples=20)
    @given(st.sampled_from(seeds), st.integers(0, 2000), st.integers(0, 4), st.binary(max_size=4))
    def spliced(seed, at, removed, added):
        at %= len(seed)
        target(seed[:at] + added + seed[at + removed :])

    spliced()


def test_a_capture_whose_clock_is_set_mid_call_keeps_its_streams_and_their_length(tmp_path):
    hurt = [edit(d, timestamp=160 * n + 10**6 * (n >= 25)) for n, d in enumerate(CALL)]
    frames = [
        (0.02 * n - 1.7e9 * (n < 25), ethernet(ip_packet(datagram, ("10.0.0.1", port))))
        for n, pair in enumerate(zip(hurt, CALL, strict=True))
        for port, datagram in zip((4000, 4002), pair, strict=True)
    ]
    tapes = Tapes()
    list(read_capture(write_capture(tmp_path / "c", frames, 1, dpkt.pcapng.Writer), tapes))
    assert [round(tape.seconds, 2) for tape in tapes] == [1, 1]


@pytest.mark.parametrize("size", [60, 100, 1000])
def test_sip_messages_that_share_tcp_segments_keep_their_own_call_ids(size):
    second = targets.INVITE.replace(b"ID: a", b"ID: b").replace(b"6000", b"7000")
    data, calls = targets.INVITE + second, sip.SipCalls()
    framer = SipFramer(lenient=True)
    for start in range(0, len(data), size):
        for message in framer.feed(data[start : start + size]):
            calls.feed(message)
    found = [calls.find((bytes(4), 1, bytes([10, 0, 0, 2]), port)) for port in (6000, 7000)]
    assert [(c.id, list(c.sections[0][0].formats)) for c in found] == [("a", [97]), ("b", [97])]


def test_a_dribbled_sip_message_is_not_read_again_without_end():
    framer = SipFramer(lenient=True)
    reads = [m for part in [targets.INVITE] + [b"\n"] * 1000 for m in framer.feed(part)]
    assert len(reads) == framing._MOST_REREADS


def test_ssrcs_on_probation_hold_bounded_memory(monkeypatch):
    monkeypatch.setattr(candidates, "_MAX_BYTES", 1 << 20)
    sorter = RtpDemux(Tapes().open)
    tracemalloc.start()
    for ssrc in range(300):
        sorter.feed(packet(0, bytes(60_000), 0, ssrc), 0)
    held, _ = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert held < 2 << 20


def test_a_small_last_packet_hides_no_backlog_and_every_hoarder_is_shed(monkeypatch):
    monkeypatch.setattr(demux, "MAX_BACKLOG_BYTES", 100_000)
    tapes = Tapes()
    sorter = RtpDemux(tapes.open)
    for n in range(41):
        for host in "ab":
            sorter.feed(packet(n, bytes(8000 if n < 40 else 1), 8000 * n), 0, (host, 4000))
    for tape in tapes:
        tape.pending_seconds = 1000
    sorter.deliver(0)
    assert [stream.jitter.ready[-1].cause for stream in sorter.streams] == ["dropped"] * 2


@pytest.mark.parametrize(("name", "frame"), [("g729", bytes(20)), ("gsm", b"\xd0" + bytes(32))])
def test_a_packet_of_frames_may_last_two_seconds(name, frame):
    codec = open_payload_codec(parse_format(name))
    assert codec.ticks(frame * 100) == 16_000
    with pytest.raises(CodecError, match="2000 ms"):
        codec.ticks(frame * 101)


def test_a_bad_opus_packet_loses_only_itself():
    packets = list(packetize(voice(48000, 1), "opus"))
    packets[10] = edit(packets[10], payload=b"\x0a\xfa")  # its first frame claims 250 bytes
    [tape], counts = play(packets, {96: "opus"}, spacing=0)
    assert (tape.gaps, counts.malformed) == ([(0.2, 0.04, "lost")], 1)


def test_tiny_packets_with_leaping_timestamps_order_little_marking(monkeypatch):
    fed, feed = [], Marker.feed
    monkeypatch.setattr(Marker, "feed", lambda self, pcm: fed.append(len(pcm)) or feed(self, pcm))
    marker = RtpMarker(KEY, 77)
    for n in range(20):
        marker.feed(packet(n, b"\xff", 32_000 * n), n / 1000)
    assert 4 < sum(fed) / 8000 < 9


@pytest.mark.parametrize("name", ["\x1b[2J", "x" * 1000])
def test_an_encoding_name_is_a_short_token(name):
    with pytest.raises(CodecError, match="not a format"):
        parse_format(name)


def converse(gateway, opening, audio):
    dialect = DIALECTS[gateway](targets.new_line(tapes := Tapes()), {})
    dialect.on_text(json.dumps(opening))
    dialect.on_binary(audio) if isinstance(audio, bytes) else dialect.on_text(json.dumps(audio))
    dialect.close(None)
    return tapes


def test_one_call_cannot_open_dozens_of_streams():
    start = gateways.telnyx_start()
    start["start"]["media_format"]["channels"] = 32
    tapes = converse("telnyx", start, *gateways.media([bytes(64)]))
    tapes += converse("jambonz", {"rate": 8000, "channels": 32}, bytes(64))
    assert [tape.cause for tape in tapes] == ["a call has 1 or 2 channels, not 32"] * 2


def test_huge_metadata_is_not_kept_and_the_verdict_says_that_the_format_is_a_guess():
    [tape] = converse("jambonz", {"rate": 8000, "junk": [[]] * 50_000}, bytes(320))
    assert "guess" in tape.cause


def test_a_key_passed_as_text_may_keep_its_byte_order_mark(key_file):
    assert Key.parse("\ufeff" + key_file.read_text()) == KEY


def test_a_key_with_a_quoted_version_is_damaged_and_not_from_a_later_release(key_file):
    with pytest.raises(LaidlineError, match="damaged"):
        Key.parse(key_file.read_text().replace('"version": 1', '"version": "1"'))


def test_a_strange_video_rtpmap_does_not_spoil_the_audio():
    sdp = "m=video 1 RTP/AVP 96\na=rtpmap:96 /0\n" + targets.SDP.decode()
    assert list(RtpOptions(sdp).declared()) == [97]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("resample:" + "9" * 400, "whole number"),
        ("room:~no-such-user.wav", "no such file"),
        ("gain:1 > " * 2000, "at most"),
        ("opus:262", "6 to 256"),
    ],
    ids=["huge", "tilde", "long", "past the encoder"],
)
def test_odd_paths_get_a_message(text, message):
    with pytest.raises(LaidlineError, match=message):
        parse_path(text)


def test_split_tsv_never_drops_or_moves_a_file_in_silence(tmp_path):
    def chosen(rows, encoding="utf-8"):
        (tmp_path / "split.tsv").write_text(f"file\tpart\nb.wav\ttest\n{rows}", encoding)
        return len(audio_files(tmp_path, "test"))

    for name in ("b.wav", "\xe9.wav"):
        (tmp_path / name).touch()
    assert chosen("e\u0301.wav\ttest") == 2
    with pytest.raises(LaidlineError, match="not UTF-8"):
        chosen("\xe9.wav\ttest", "cp1252")
    with pytest.raises(LaidlineError, match="both 'test' and 'train'"):
        chosen("b.wav\ttrain")
