"""Reading a socket in batches, and packets in runs, changes nothing but the cost."""

import socket
import time

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from laidline_stream.rtp import RtpDemux
from laidline_stream.rtp.runs import feed_batch
from laidline_stream.rtp.sender import packetize
from laidline_stream.rtp.stream import RtpStream
from laidline_stream.system import datagrams
from laidline_stream.system.datagrams import ARRIVAL, SENDER, SIZE, Batch
from rtp_support import Tapes, edit, rtcp, shift

PCM = np.random.default_rng(0).normal(0, 900, 8000).astype(np.int16)
CALLS = [
    shift(list(packetize(PCM, ssrc=1)), sequence=65520, timestamp=2**32 - 3000),
    list(packetize(PCM[::-1].copy(), "g711a", ssrc=1)),
    list(packetize(PCM.repeat(2), "g722", ssrc=2)),
]
MISHAPS = {
    "lost": lambda packet: [],
    "twice": lambda packet: [packet, packet],
    "key press": lambda packet: [edit(packet, payload_type=101, payload=bytes(4))],
    "short": lambda packet: [packet[:92]],
    "cut": lambda packet: [packet[:7], b""],
    "report": lambda packet: [rtcp(1), packet],
    "leap": lambda packet: shift([packet], timestamp=4000),
}


def heard(ticks, in_runs):
    demux = RtpDemux((tapes := Tapes()).open)
    for tick in filter(None, ticks):
        if in_runs:
            rows = [(len(packet), micros, sender, 0, 0, 0) for micros, sender, packet in tick]
            data = np.frombuffer(bytearray().join(packet for *_, packet in tick), np.uint8)
            feed_batch(demux, Batch(data, np.array(rows)), lambda sender, *_: ("host", sender))
        else:
            for micros, sender, packet in tick:
                demux.feed(packet, micros / 1e6, ("host", sender))
        demux.deliver(tick[-1][0] / 1e6)
    while demux.close():
        pass
    return [(tape.name, tape.audio.tobytes(), tape.gaps) for tape in tapes], demux.counts


def ticks_of(mishaps, packets_a_tick):
    ticks = [[] for _ in range(50)]
    for n in range(50):
        for sender, call in enumerate(CALLS):
            for packet in MISHAPS.get(mishaps.get((sender, n)), lambda p: [p])(call[n]):
                ticks[n // packets_a_tick].append((20_000 * n, sender, packet))
    return ticks


PLACES = st.tuples(st.integers(0, 2), st.integers(0, 49))


@given(st.dictionaries(PLACES, st.sampled_from(list(MISHAPS)), max_size=6), st.integers(1, 20))
def test_runs_give_the_same_audio_gaps_and_counts_as_packets(mishaps, packets_a_tick):
    ticks = ticks_of(mishaps, packets_a_tick)
    assert heard(ticks, in_runs=True) == heard(ticks, in_runs=False)


def test_a_steady_call_is_pushed_a_packet_at_a_time_only_as_it_begins(monkeypatch):
    pushes, push = [], RtpStream.push
    monkeypatch.setattr(RtpStream, "push", lambda *args: pushes.append(push(*args)))
    tapes, counts = heard(ticks_of({}, 10), in_runs=True)
    assert (len(tapes), counts.datagrams, len(pushes)) == (3, 150, 60)


@pytest.mark.parametrize("batched", {False, datagrams.IS_BATCHED})
@pytest.mark.parametrize("host", ["127.0.0.1", "::1"])
def test_a_batch_holds_each_datagram_whole_with_its_sender(monkeypatch, batched, host):
    monkeypatch.setattr(datagrams, "IS_BATCHED", batched)
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    sent = [b"", bytes(range(250)) * 260, *(bytes([n]) for n in range(20))]
    with socket.socket(family, socket.SOCK_DGRAM) as sock:
        sock.bind((host, 0))
        sock.setblocking(False)
        reader, before = datagrams.BatchReader(sock), time.monotonic()
        for datagram in sent:
            sock.sendto(datagram, sock.getsockname())
        data, rows = datagrams.joined(reader.read(4096))
        assert {datagrams.sender_of(*row[SENDER:]) for row in rows.tolist()} == {sock.getsockname()}
        assert not reader.read(4096)
    assert (data.tobytes(), rows[:, SIZE].tolist()) == (b"".join(sent), list(map(len, sent)))
    assert all(before - 0.01 < micros / 1e6 <= time.monotonic() for micros in rows[:, ARRIVAL])
