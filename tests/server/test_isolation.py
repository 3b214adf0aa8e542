"""One call's fault, flood or id reaches no other call, and no request reaches the log."""

import asyncio
import logging
import socket
import threading
import time

import numpy as np
import pytest

from gateways import (
    CALL_ID,
    OFFER,
    AudioTrack,
    audiosocket_frame,
    audiosocket_script,
    frames,
    port_of,
    script,
    send_rtp,
    whip,
)
from laidline_stream.audio.pcm import to_int16
from laidline_stream.rtp import RtpDemux
from laidline_stream.rtp.sender import packetize
from laidline_stream.server.gateways.track import Track
from laidline_stream.server.routes import uploads
from laidline_stream.server.shared_port import SharedPort

FAILED = ("undecodable", "reading failed (ZeroDivisionError)")


def broken(*_):
    raise ZeroDivisionError


async def connect(running, listener):
    return await asyncio.open_connection("127.0.0.1", port_of(running.urls[listener]))


async def register(running, call_id="c"):
    return await running.http.post("/calls", json={"call_id": call_id, "sdp": OFFER})


async def get(running, path):
    return await (await running.http.get(path)).json()


def states(call):
    return [stream["state"] for stream in call["streams"]]


async def test_a_flood_of_rate_changes_is_hung_up_on_long_before_its_end(running, monkeypatch):
    changes, reformat = [], Track.reformat
    monkeypatch.setattr(Track, "reformat", lambda *args: changes.append(reformat(*args)))
    _, writer = await connect(running, "audiosocket")
    writer.write(40_000 * (audiosocket_frame(0x17, b"\1\0") + audiosocket_frame(0x18, b"\1\0")))
    counts = [0]
    async with asyncio.timeout(60):
        while not running.events or running.server.hub.active:
            await asyncio.sleep(0)
            counts.append(len(changes))
    writer.transport.abort()
    (summary,) = await running.summaries()
    assert summary.verdict == "undecodable" and "sample rate" in summary.cause
    assert max(np.diff(counts)) < 1000  # in one turn of the event loop
    assert len(changes) < 80_000


@pytest.mark.parametrize("method", ["__init__", "write", "flush", "close"])
async def test_a_fault_on_a_connection_is_its_verdict(running, plain, monkeypatch, method):
    monkeypatch.setattr(Track, method, broken)
    for gateway in ("twilio", "vonage"):
        (summary,) = await running.call(gateway, script(gateway, plain[:320]))
        assert (summary.verdict, summary.cause) == FAILED
    running.events.clear()
    reader, writer = await connect(running, "audiosocket")
    writer.write(b"".join([*audiosocket_script(frames(plain[:320])), audiosocket_frame(0)]))
    assert await reader.read() == audiosocket_frame(0)
    writer.close()
    assert [(s.verdict, s.cause, s.call_id) for s in await running.summaries()] == [
        (*FAILED, CALL_ID)
    ]


@pytest.mark.parametrize("method", ["feed", "deliver"])
async def test_a_fault_in_rtp_or_whip_is_its_verdict(running, plain, monkeypatch, method):
    monkeypatch.setattr(RtpDemux, method, broken)
    await send_rtp((await (await register(running)).json())["port"], plain[:1600])
    async with whip(running.http, AudioTrack.of(np.zeros(48000), 48000, pause=0.003)):
        assert [(s.verdict, s.cause) for s in await running.summaries(2)] == [FAILED] * 2
    monkeypatch.undo()
    (summary,) = await running.call("twilio", script("twilio", plain[:320]))
    assert summary.verdict == "insufficient"


async def test_a_broken_sink_costs_the_others_nothing(running, marked, caplog):
    running.server.hub.sinks.insert(0, broken)
    (summary,) = await running.call("twilio", script("twilio", marked))
    assert (summary.verdict, len(caplog.records)) == ("verified", 1)
    assert running.metric("feed_dropped_events_total") == len(running.events)


async def test_the_shared_port_shuts_out_no_call_and_is_heard_when_there_is_room(start, marked):
    running = await start(max_calls=4)
    port = SharedPort(running.server.hub)
    inlets = [port.open(name) for name in "abcdee"]
    assert [inlet.closed for inlet in inlets] == [False] * 4 + [True] * 2
    assert running.metric("refused_total", reason="max_calls") == 1
    health = await running.http.get("/health")
    assert health.status == 200
    assert await health.json() == {"status": "refusing calls", "reasons": ["max_calls"]}

    inlets[0].write(marked[:24000], 8000)
    gave_way, call = await running.call("twilio", script("twilio", marked), streams=2)
    assert (gave_way.stream, gave_way.verdict, call.verdict) == ("b", "undecodable", "verified")
    assert not port.open("e").closed
    assert [(await register(running, name)).status for name in "xyz"] == [201, 201, 503]


async def test_a_refused_rtp_sender_is_heard_once_there_is_room(start, marked):
    running = await start(max_calls=1)
    await register(running)
    with socket.socket(type=socket.SOCK_DGRAM) as sock:
        for datagram in packetize(to_int16(np.tile(marked, 8))):
            sock.sendto(datagram, ("127.0.0.1", port_of(running.urls["rtp"])))
            await asyncio.sleep(0.002)
            if running.metric("refused_total", reason="max_calls") and running.server.hub.calls:
                await running.http.delete("/calls/c")
            if any(event.event == "payload" for event in running.events):
                break
    assert any(event.event == "payload" for event in running.events)
    assert running.metric("refused_total", reason="max_calls") == 1


async def test_a_call_id_used_again_is_a_new_call(running, marked, plain):
    await running.call("twilio", script("twilio", marked, "c"))
    await register(running)
    ringing = await get(running, "/calls/c")
    assert (ringing["call_id"], ringing["live"], ringing["streams"]) == ("c", True, [])
    listed = (await get(running, "/calls"))["calls"]
    assert [(c["live"], states(c)) for c in listed] == [(True, []), (False, ["verified"])]
    assert states(await (await running.http.delete("/calls/c")).json()) == ["insufficient"]

    for path, messages in (("twilio", script("twilio", plain[:320], "c")), ("plivo?call_id=c", [])):
        await running.call(path, messages)
        assert states(await get(running, "/calls/c")) == ["insufficient"]
    assert len((await get(running, "/calls"))["calls"]) == 4


async def test_a_stream_name_used_again_is_a_new_call(running, marked):
    for count, audio in enumerate((marked, marked[:160]), 1):
        inlet = running.server.hub.open_lone("sender")
        inlet.write(audio, 8000)
        inlet.close()
        await running.summaries(count)
    assert states(await get(running, "/calls/sender")) == ["insufficient"]


async def test_registrations_at_once_share_their_ports(running):
    responses = await asyncio.gather(*(register(running) for _ in range(4)))
    assert sorted(response.status for response in responses) == [200, 200, 200, 201]
    assert len({(await response.json())["port"] for response in responses}) == 1
    assert running.server.hub.active == 1


@pytest.mark.parametrize("how", ["leave", "delete", "drain", "exit"])
async def test_uploads_stop_when_running_or_queued(running, monkeypatch, how):
    began, ended, hub = [], threading.Event(), running.server.hub

    def endless(*_, progress, **__):
        began.append(1)
        try:
            for _ in range(10_000):
                progress(0)
                time.sleep(0.002)
        finally:
            ended.set()

    async def upload(call_id):
        return (await running.http.post(f"/detect?call_id={call_id}", data=b"audio")).status

    monkeypatch.setattr(uploads, "read_file", endless)
    tasks = {"first": asyncio.create_task(upload("first"))}
    await running.until(lambda: began)
    tasks["queued"] = asyncio.create_task(upload("queued"))
    await running.until(lambda: hub.active == 2)
    async with asyncio.timeout(10):
        for left, name in ((1, "queued"), (0, "first")):
            if how == "leave":
                tasks[name].cancel()
                await running.until(lambda left=left: hub.active == left)
            elif how == "delete":
                assert (await running.http.delete(f"/calls/{name}")).status == 200
                assert await tasks[name] == 409
            else:
                await (running.server.drain(600) if how == "drain" else running.server._end_calls())
                assert await tasks[name] == 503
    assert (ended.is_set(), hub.active, running.events) == (True, 0, [])


async def test_nothing_from_a_request_is_logged(recwarn, running, caplog, monkeypatch):
    caplog.set_level(logging.DEBUG)
    upgrade = "Connection: upgrade\r\nUpgrade: websocket\r\nSec-WebSocket-Version: 13\r\n"
    part = "--b\r\nContent-Disposition: SECRET SECRET;;\r\n\r\nx\r\n--b--\r\n"
    form = f"Content-Type: multipart/form-data; boundary=b\r\nContent-Length: {len(part)}\r\n"
    monkeypatch.setattr(running.server.hub.board, "latest", {}.__getitem__)
    for line, headers, body in (
        ("GET /streams/twilio?token=SECRET&call_id=a b", "", ""),
        ("GET /calls", "Authorization: Bearer SECRET\r\r\n", ""),
        ("SECRET /", "", ""),
        ("GET http://a:SECRET/", "", ""),
        ("GET http://[SECRET/", "", ""),
        ("CONNECT a:SECRET", "", ""),
        ("GET /" + 2000 * "SECRET", "", ""),
        ("GET /calls/SECRET", "", ""),  # its handler raises a KeyError that quotes it
        ("GET /streams/twilio", f"{upgrade}Sec-WebSocket-Protocol: SECRET\r\n", ""),
        ("POST /calls", "Transfer-Encoding: chunked\r\n", "SECRET\r\n"),
        ("POST /detect", form, part),
    ):
        reader, writer = await connect(running, "http")
        writer.write(f"{line} HTTP/1.1\r\nHost: localhost\r\n{headers}\r\n{body}".encode())
        async with asyncio.timeout(10):
            assert (await reader.readline()).split()[1][:1] in b"45", line
        writer.close()
    assert "KeyError" in caplog.text and "not valid HTTP" in caplog.text
    assert "SECRET" not in caplog.text + str([str(w.message) for w in recwarn])
