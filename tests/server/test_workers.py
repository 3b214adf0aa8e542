import asyncio
import itertools
import signal
import socket
import sys

import numpy as np
import pytest

from gateways import (
    CALL_ID,
    OFFER,
    AudioTrack,
    audiosocket_script,
    frames,
    port_of,
    script,
    send,
    send_rtp,
    whip,
)
from laidline_stream import LaidlineError
from laidline_stream.audio.pcm import to_int16
from laidline_stream.live import workers
from laidline_stream.reading.inlet import Inlet
from laidline_stream.rtp.sender import packetize
from rtp_support import rtcp
from support import KEY, mark, speech


async def scored(running, call_id, seconds):
    async with asyncio.timeout(60):
        while True:
            call = await (await running.http.get(f"/calls/{call_id}")).json()
            if any(stream["t"] >= seconds for stream in call.get("streams", ())):
                return call["streams"][0]
            await asyncio.sleep(0.02)


def events_of(running, call_id):
    return [event for event in running.events if event.call_id == call_id]


async def test_workers_give_the_same_events_and_outlive_a_death(start, marked, plain):
    alone, keys = await start(), []
    await alone.call("twilio", script("twilio", marked, "same"))
    running = await start(lambda: keys, workers=2)
    keys.append(KEY)  # after the workers have started
    await running.http.post("/keys/reload")
    await running.call("twilio", script("twilio", marked, "same"))
    assert running.events == alone.events and running.events[-1].verdict == "verified"
    running.events.clear()

    # Calls go to the workers in turn, so every other one is on the first.
    calls = {"found": marked, "spared": plain, "unseen": plain, "bot": marked, "late": plain}
    sockets = {}
    for name, audio in calls.items():
        sockets[name] = await running.http.ws_connect("/streams/twilio")
        await send(sockets[name], script("twilio", audio, name))
        status = await scored(running, name, 7.9)
        assert status["state"] == ("verified" if audio is marked else "listening")
    first, second = running.server.hub.workers.ready
    assert (first.load, second.load) == (4, 3)  # with the shared RTP port
    second.process.terminate()  # ignored, since a service manager signals every process
    first.process.kill()
    await running.until(lambda: running.metric("worker_deaths_total") == 1)
    await send(sockets["late"], script("twilio", np.append(plain, marked))[401:])
    for ws in sockets.values():
        await ws.close()

    await running.summaries(len(calls))
    ends = {name: events_of(running, name)[-1] for name in calls}
    assert {name: (end.verdict, end.t, end.dropped_seconds) for name, end in ends.items()} == {
        "found": ("identified", 8, 8),  # its last words were never judged
        "spared": ("unmarked", 8, 0),
        "unseen": ("insufficient", 8, 8),
        "bot": ("verified", 8, 0),
        "late": ("identified", 16, 8),  # nobody heard its first half
    }
    assert [(span.verdict, span.id) for span in ends["bot"].spans] == [("verified", 77)]
    kept, *unjudged = ends["found"].spans  # spans outlive their worker
    assert (kept.verdict, kept.id, kept.start < 0.5, kept.end > 6) == ("verified", 77, True, True)
    assert {span.verdict for span in unjudged} <= {"identified"}
    late = [span for span in ends["late"].spans if span.verdict == "verified"]
    assert late and min(span.start for span in late) >= 7.9
    assert (ends["found"].id, ends["unseen"].cause) == (77, workers.DIED)
    await running.until(lambda: running.metric("workers") == 2)
    assert running.metric("verdicts_total", verdict="verified") == 2
    assert running.metric("worker_cpu_seconds_total") > 0


@pytest.mark.parametrize("route", ["freeswitch", "pcm"])  # the server reads the second itself
async def test_a_worker_that_hangs_is_replaced_and_the_call_ends_unverified(
    start, marked, monkeypatch, route
):
    running = await start(workers=1)
    (worker,) = running.server.hub.workers.ready
    messages = frames(np.append(marked, speech(8000, 2, 2)))
    ws = await running.http.ws_connect(f"/streams/{route}?call_id=last&rate=8000")
    await send(ws, messages[:400])
    await scored(running, "last", 8)
    monkeypatch.setattr(workers, "HUNG_SECONDS", 0.1)
    worker.process.send_signal(signal.SIGSTOP)
    await send(ws, messages[400:])  # another voice
    closing = asyncio.create_task(ws.close())
    await running.until(lambda: running.metric("worker_deaths_total") == 1)
    monkeypatch.undo()
    assert (await running.http.get("/health")).status == 503
    (summary,) = await running.summaries()
    assert (summary.verdict, summary.t, worker.process.returncode) == ("identified", 10, -9)
    assert [(span.verdict, span.end <= 8) for span in summary.spans[:1]] == [("verified", True)]
    assert "verified" not in [span.verdict for span in summary.spans[1:]]
    assert (await running.http.get("/health")).status == 200
    await closing


async def test_workers_read_every_kind_of_socket_themselves(start, marked, plain, monkeypatch):
    def refuse(*_):
        raise AssertionError("the server's own process was given audio")

    running = await start(workers=2, max_calls=12)
    monkeypatch.setattr(Inlet, "write", refuse)
    shared = port_of(running.urls["rtp"])

    for ssrc in range(8):  # each from a port of its own
        await send_rtp(shared, plain if ssrc else marked, ssrc=ssrc)
    await running.until(lambda: running.server.hub.active == 8)
    with socket.socket(type=socket.SOCK_DGRAM) as control:  # which only one worker reads
        for ssrc in range(8):
            control.sendto(rtcp(ssrc, bye=True), ("127.0.0.1", shared + 1))
    verdicts = {int(end.stream[-8:], 16): end.verdict for end in await running.summaries(8)}
    assert verdicts == {ssrc: "unmarked" if ssrc else "verified" for ssrc in range(8)}
    await running.until(lambda: running.metric("rtp_datagrams_total", kind="all") == 8 * 401)

    running.events.clear()
    asked = {"call_id": "registered", "sdp": OFFER, "party": "sip:bot@example.com"}
    await send_rtp((await (await running.http.post("/calls", json=asked)).json())["port"], marked)
    await running.http.delete("/calls/registered")
    _, writer = await asyncio.open_connection("127.0.0.1", port_of(running.urls["audiosocket"]))
    writer.write(b"".join(audiosocket_script(frames(marked))))
    writer.close()
    track = AudioTrack.of(mark(speech(48000, 8), 48000), 48000, 0.002)
    async with whip(running.http, track, "whip") as (_, session):
        await track.sent.wait()
        await scored(running, "whip", 7)
        await running.http.delete(session)
    assert [(end.call_id, end.party, end.verdict) for end in await running.summaries(3)] == [
        (CALL_ID, None, "verified"),
        ("registered", asked["party"], "verified"),
        ("whip", None, "verified"),
    ]
    bad = await running.http.post("/whip", data="v=0", headers={"Content-Type": "application/sdp"})
    assert (bad.status, "SDP offer" in await bad.text()) == (400, True)

    for ssrc in range(14):
        await send_rtp(shared, plain[:8000], ssrc=ssrc)
    await running.until(lambda: running.metric("refused_total", reason="max_calls") == 2)
    assert running.server.hub.active == 12


async def test_rtp_and_audiosocket_calls_outlive_their_worker(start, marked, plain):
    running = await start(workers=1)
    both = np.append(plain, marked)
    reply = await running.http.post("/calls", json={"call_id": "registered", "sdp": OFFER})
    ports = (await reply.json())["port"], port_of(running.urls["rtp"])
    packets, messages = list(packetize(to_int16(both))), audiosocket_script(frames(both))
    _, writer = await asyncio.open_connection("127.0.0.1", port_of(running.urls["audiosocket"]))
    writer.write(messages.pop(0))

    async def play(part, seconds):
        writer.write(b"".join(messages[part]))
        for packet, port in itertools.product(packets[part], ports):
            sender.sendto(packet, ("127.0.0.1", port))
            await asyncio.sleep(0.001)
        inlets = running.server.hub.streams.inlets
        await running.until(lambda: [i.findings.t for i in inlets.values()] == [seconds] * 3)

    with socket.socket(type=socket.SOCK_DGRAM) as sender:
        await play(slice(400), 8)
        running.server.hub.workers.ready[0].process.kill()
        await running.until(lambda: running.metric("worker_deaths_total") == 1)
        await running.until(lambda: running.metric("workers") == 1)
        await play(slice(400, None), 16)
    writer.close()
    for entry in list(running.server.hub.board.newest_first()):
        await running.http.delete(f"/calls/{entry.call.record.call_id or entry.name}")
    ends = await running.summaries(3)
    assert [(end.verdict, end.t, end.dropped_seconds) for end in ends] == [
        ("identified", 16, 8)
    ] * 3


async def test_a_worker_that_cannot_start_stops_the_server_starting(start, monkeypatch):
    monkeypatch.setattr(workers, "_COMMAND", (sys.executable, "-c", "raise SystemExit(1)"))
    with pytest.raises(LaidlineError, match="cannot be started"):
        await start(workers=2)
