"""No sender, fault or file may harm another call, or lend it a verdict."""

import gzip
import struct

import pytest

from laidline_stream import LaidlineError
from laidline_stream.captures import read_capture
from laidline_stream.rtp import JitterBuffer, RtpDemux
from laidline_stream.rtp.sender import packetize
from laidline_stream.rtp.stream import RtpStream
from laidline_stream.streams import StreamSet
from rtp_support import Tape, Tapes, edit, ethernet, ip_packet, play, shift, voice, write_capture

CALL = list(packetize(voice(8000, 3), ssrc=1, sequence=7, timestamp=1000))
HERE, THERE = ("10.0.0.1", 4000), ("10.0.0.2", 4000)


def timed(datagrams, start=0.0, flow=HERE, spacing=0.02):
    return [(start + spacing * n, datagram, flow) for n, datagram in enumerate(datagrams)]


def strays(count, packets, start=0.0, spacing=0.001):
    senders = [timed(CALL[:packets], start, ("10.9.9.9", 2000 + n), spacing) for n in range(count)]
    return [packet for sender in senders for packet in sender]


def run(sorter, packets):
    """Without closing, and with a round every 50 ms."""
    due = 0
    for arrival, datagram, flow in sorted(packets):
        if arrival >= due:
            sorter.deliver(arrival)
            due = arrival + 0.05
        sorter.feed(datagram, arrival, flow)
    sorter.deliver(arrival)


class Places(Tapes):
    """Opens streams as the server does: with no room, it hands back a closed inlet."""

    def __init__(self, places):
        self.places = places

    def open(self, name, call_id=None):
        if sum(not tape.closed for tape in self) < self.places:
            return super().open(name, call_id)
        (refused := Tape(name, call_id)).close()
        return refused


def ours(tapes):
    [tape] = [tape for tape in tapes if tape.name.startswith("10.0.0.1")]
    return tape


@pytest.mark.parametrize(
    ("owner", "step"),
    [(JitterBuffer, "push"), (JitterBuffer, "release"), (RtpStream, "_write"), (Tape, "write")],
)
def test_an_error_ends_its_own_stream_once(monkeypatch, owner, step):
    works, victims = getattr(owner, step), []

    def fails_for_the_first(self, *args):
        victims.append(self)
        return works(self, *args) if self is not victims[0] else 1 / 0

    monkeypatch.setattr(owner, step, fails_for_the_first)
    (failed, other), _ = play(sorted(timed(CALL) + timed(CALL, 0.5, THERE)), max_streams=1)
    assert failed.cause == "reading failed (ZeroDivisionError)"
    assert (other.cause, other.seconds) == (None, pytest.approx(3))


def test_a_stream_that_gave_up_its_place_is_offered_again():
    sorter = RtpDemux((tapes := Places(1)).open)
    run(sorter, timed(CALL[:50]))
    tapes[0].close()
    run(sorter, timed(CALL[50:], 1))
    assert [round(tape.seconds, 1) for tape in tapes] == [1, 2]


def test_a_stream_failed_from_outside_is_ignored_until_its_sender_stops():
    sorter = RtpDemux((tapes := Tapes()).open)
    run(sorter, timed(CALL[:50]))
    tapes[0].fail("scoring failed")
    run(sorter, timed(CALL[50:], 1))
    assert (len(tapes), sorter.streams) == (1, [])
    run(sorter, timed(CALL, 20))
    assert tapes[1].seconds == pytest.approx(3)


def test_a_refused_sender_is_offered_again_with_its_audio():
    sorter = RtpDemux((tapes := Places(0)).open)
    run(sorter, timed(CALL[:50]))
    assert (tapes, sorter.streams) == ([], [])
    tapes.places = 1
    run(sorter, timed(CALL[50:], 1))
    assert (ours(tapes).seconds, ours(tapes).gaps) == (pytest.approx(3), [])


@pytest.mark.parametrize(
    ("noise", "places", "max_streams"),
    [
        (strays(1100, 2), 1000, 2000),
        (strays(1100, 12), 1000, 2000),
        (strays(8, 2), 1000, 8),
        (strays(8, 12), 1000, 8),
        (strays(8, 34, -30, 1), 1000, 8),
    ],
    ids=["pairs", "bursts", "pairs on a call's port", "bursts on a call's port", "trickles"],
)
def test_strays_cannot_shut_a_call_out(noise, places, max_streams):
    sorter = RtpDemux((tapes := Places(places)).open, max_streams=max_streams)
    run(sorter, [(t + 30, *rest) for t, *rest in noise + timed(CALL, 0.5)])
    assert (ours(tapes).seconds, ours(tapes).gaps) == (pytest.approx(3), [])


def test_short_streams_get_their_summaries_without_holding_places():
    sorter = RtpDemux((tapes := Places(30)).open)
    run(sorter, strays(300, 2) + timed([b""] * 300, spacing=0.06))
    assert [(tape.seconds, tape.closed) for tape in tapes] == [(0.04, True)] * 300


def renumbered(ssrc):
    return [edit(d, ssrc=ssrc) for d in shift(CALL, 30_000, 2**30)]


@pytest.mark.parametrize("silence", [1, 10, 196])
@pytest.mark.parametrize(
    "later", [renumbered(2), renumbered(1), CALL], ids=["new SSRC", "same SSRC", "same numbers"]
)
def test_a_later_caller_is_another_stream_unless_it_is_the_same_call(silence, later):
    packets = timed(CALL) + timed(later, 3 + silence)
    assert [round(tape.seconds, 2) for tape in play(packets)[0]] == [3, 3]
    assert [round(tape.seconds, 2) for tape in play(packets, call_id="a")[0]] == [6 + silence]


@pytest.mark.parametrize(
    ("sequence", "timestamp"),
    [(150, 8000 * 199), (150, 2**30), (30_000, 8000 * 199), (999, 24_000)],
)
def test_a_hold_is_one_stream_if_either_number_follows_on(sequence, timestamp):
    assert len(play(timed(CALL) + timed(shift(CALL, sequence, timestamp), 199))[0]) == 1


def capture(path, packets):
    return write_capture(path, [(t, ethernet(ip_packet(d, flow))) for t, d, flow in packets])


@pytest.mark.parametrize("ssrc", [1, 2])
@pytest.mark.parametrize("start", [28, 200_000])
def test_a_later_caller_in_a_capture_is_another_stream(tmp_path, ssrc, start):
    path = capture(tmp_path / "c", timed(CALL) + timed(renumbered(ssrc), start))
    list(read_capture(path, tapes := Tapes()))
    assert [round(tape.seconds, 2) for tape in tapes] == [3, 3]


def test_tiny_streams_are_not_all_alive_at_once(tmp_path):
    path, streams = capture(tmp_path / "c", strays(500, 2)), StreamSet(carrier="ripple")
    alive = []
    events = read_capture(path, streams, progress=lambda _: alive.append(len(streams)))
    assert [event.verdict for event in events] == ["insufficient"] * 500
    assert max(alive) == 0


PCAP = struct.pack("<I2H4I", 0xA1B2C3D4, 2, 4, 0, 0, 65535, 1)
PCAPNG = struct.pack("<3I2HqI", 0x0A0D0D0A, 28, 0x1A2B3C4D, 1, 0, -1, 28)


def record(size):
    return struct.pack("<4I", 0, 0, size, size) + bytes(size)


@pytest.mark.parametrize(
    "content",
    [
        PCAP + record(0) * 3000,
        PCAP + record(300_000) * 10,
        PCAPNG + struct.pack("<3I", 99, 12, 12) * 10,
    ],
    ids=["empty records", "large records", "no packets"],
)
def test_progress_is_reported_whatever_the_records_hold(tmp_path, content):
    (path := tmp_path / "c").write_bytes(content)
    list(read_capture(path, Tapes(), progress=(shares := []).append))
    assert len(shares) >= 10


@pytest.mark.parametrize("error", [LaidlineError("stop"), ConnectionError("stop")])
def test_raising_from_progress_leaves_no_stream_open(tmp_path, error):
    def stop(_):
        if len(streams):
            raise error

    streams, events = StreamSet(carrier="ripple"), []
    with pytest.raises(type(error), match=r"^stop$"):
        events += read_capture(capture(tmp_path / "c", timed(CALL)), streams, progress=stop)
    assert (len(streams), events) == (0, [])


def test_a_gzip_bomb_is_refused_early_and_a_silent_call_is_not(tmp_path):
    (path := tmp_path / "c").write_bytes(gzip.compress(PCAP + record(60_000) * 500))
    with pytest.raises(LaidlineError, match="inflates to over 400 times"):
        list(read_capture(path, Tapes(), progress=(shares := []).append))
    assert len(shares) < 30  # of 100 for the whole
    silent = packetize(voice(48000, 30) * 0, "L16/48000")
    path.write_bytes(gzip.compress(capture(path, timed(silent)).read_bytes()))
    list(read_capture(path, tapes := Tapes()))
    assert len(tapes) == 1
