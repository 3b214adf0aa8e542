"""The relay and its ledger, on loopback sockets."""

import asyncio
import math
import socket
from contextlib import ExitStack, asynccontextmanager

import numpy as np
import pytest

from laidline_stream import Detector, Ledger, Marker
from laidline_stream.ledger import LedgerError, Record, Search
from laidline_stream.relay import RtpMarker, RtpRelay, calls, marking
from laidline_stream.rtp.sender import packetize
from rtp_support import edit, int16, play, shift
from support import KEY, clock, detect, speech


@pytest.fixture
def db(tmp_path):
    return f"sqlite:///{tmp_path}/ledger.sqlite"


def packets_of(seconds):
    return list(packetize(int16(speech(8000, seconds))))


def audio_of(datagrams):
    return play(datagrams)[0][0].audio


@asynccontextmanager
async def relaying(**options):
    """Yields a function that sends packets as one of two bots, and returns what came out."""
    with ExitStack() as stack:
        far, *bots = (stack.enter_context(socket.socket(type=socket.SOCK_DGRAM)) for _ in range(3))
        far.setblocking(False)
        far.bind(("127.0.0.1", 0))
        relay = RtpRelay(KEY, listen=("127.0.0.1", 0), to=far.getsockname(), **options)
        address, loop = await relay.bind(), asyncio.get_running_loop()

        async def send(packets, bot=0):
            for packet in packets:
                bots[bot].sendto(packet, address)
            return [await loop.sock_recv(far, 2000) for _ in packets]

        running = asyncio.create_task(relay.run())
        async with asyncio.timeout(60):
            yield send
        running.cancel()
        await asyncio.wait([running])


async def test_each_sender_gets_a_fresh_id_that_is_on_disk_first(db, monkeypatch):
    monkeypatch.setitem(marking.DELAY_SECONDS, "ripple", 1.5)  # for a loaded machine
    events = []
    async with relaying(db=db, reference="trunk 4", on_event=events.append) as send:
        ids = [detect(audio_of(await send(packets_of(3), bot)))[-1].id for bot in (0, 1)]
        with Ledger(db) as ledger:
            found = [record for id in ids for record in ledger.trace(KEY.issuer, id)[0]]
    assert ids[0] != ids[1] and not events
    assert [(record["route"], record["reference"]) for record in found] == [
        ("relay", "trunk 4")
    ] * 2


@pytest.mark.parametrize("fault", ["ledger", "marker"])
async def test_speech_flows_through_a_failure_which_is_an_event_and_a_line(db, monkeypatch, fault):
    events, packets = [], packets_of(2)
    monkeypatch.setattr(calls, "RETRY_SECONDS", 0.01)
    async with relaying(
        id=77 if fault == "marker" else None, db=db, on_event=events.append
    ) as send:
        with monkeypatch.context() as patch:
            broken = (Record, "take_id") if fault == "ledger" else (Marker, "feed")
            patch.setattr(*broken, lambda *_: 1 / 0)
            assert await send(packets[:1]) == packets[:1]
            assert [(event.event, event.ongoing) for event in events] == [("marking_failed", True)]
            for packet in packets[1:5]:
                assert await send([packet]) == [packet]
        unmarked = 5
        for first in range(5, 100, 5):
            sent = await send(chunk := packets[first : first + 5])
            if (same := sum(map(bytes.__eq__, sent, chunk, strict=True))) == 0:
                break
            unmarked += same
    assert same == 0
    with Ledger(db) as ledger:
        [line] = [line for record in ledger.find(Search()) for line in record["failures"]]
    assert line == events[-1].to_dict() and "ZeroDivisionError" in line["cause"]
    assert line["seconds"] == pytest.approx(0.02 * unmarked)


async def test_an_unusable_ledger_stops_the_start(tmp_path):
    (tmp_path / "file").touch()
    with pytest.raises(LedgerError):
        async with relaying(db=f"sqlite:///{tmp_path}/file/ledger.sqlite"):
            pass


def test_speech_after_a_hold_is_dated_anew():
    now, packets = clock(), packets_of(12)
    packets[300:] = shift(packets[300:], timestamp=360 * 8000)
    marker = RtpMarker(KEY, 77, clock=lambda: now)
    for n, packet in enumerate(packets):
        now = clock() + 0.02 * n + 360 * (n >= 300)
        marker.feed(packet, now)
    sent = marker.take(math.inf)
    detector = Detector([KEY], 8000, carrier="ripple", max_age=300, clock=lambda: now)
    detector.feed(np.pad(audio_of(sent[300:]), 800))
    assert detector.close()[-1].verdict == "verified"


def test_ssrcs_that_never_settle_open_few_calls():
    opened = []
    marker = RtpMarker(KEY, lambda ssrc: opened.append(ssrc) or calls.Call(77))
    for n, packet in enumerate(packets_of(1)):
        marker.feed(edit(packet, ssrc=n), 0.02 * n)
    assert opened == list(range(16))
