import hmac
import json
import socket

import aiohttp
import numpy as np
import pytest

from gateways import CALL_ID, OFFER, AudioTrack, port_of, script, send, send_rtp, whip
from laidline_stream import Key, Presence
from laidline_stream.audiofile import write_audio
from laidline_stream.captures.files import read_file
from laidline_stream.server.feed import Feed
from laidline_stream.server.routes import files
from laidline_stream.streams import StreamSet
from support import KEY, mark, speech

EVENT = Presence(stream="s", t=1, carrier="ripple", score=30, start=0)


def as_json(event):
    return json.loads(json.dumps(event.to_dict()))


async def test_a_registered_call_gets_a_port_for_each_leg(running, plain):
    opus = "m=audio 4002 RTP/AVP 111\r\na=rtpmap:111 opus/48000/2\r\na=label:2\r\n"
    request = {"call_id": "a84b/7@pc33", "sdp": f"{OFFER}m=video 9 RTP/AVP 96\r\n{opus}"}
    response = await running.http.post("/calls", json=request)
    call = await response.json()
    first, second = call["ports"]
    assert (response.status, call["host"], call["port"]) == (201, "127.0.0.1", first)
    assert call["sdp"].splitlines()[5:] == [
        *(f"m=audio {first} RTP/AVP 0", "a=recvonly", "m=video 0 RTP/AVP 96"),
        *(f"m=audio {second} RTP/AVP 111", "a=rtpmap:111 opus/48000/2", "a=label:2", "a=recvonly"),
    ]
    assert await (await running.http.post("/calls", json=request)).json() == call

    await send_rtp(first, plain)
    await send_rtp(second, mark(speech(48000, 8), 48000), "opus", payload_type=111, ssrc=2)
    ended = await (await running.http.delete("/calls/a84b%2F7@pc33")).json()
    assert not ended["live"]
    assert sorted(stream["state"] for stream in ended["streams"]) == ["unmarked", "verified"]
    assert {event.call_id for event in running.events} == {"a84b/7@pc33"}
    with socket.socket(type=socket.SOCK_DGRAM) as sock:
        sock.bind(("127.0.0.1", first))  # it is free again


async def test_a_registered_call_without_audio_expires_with_a_verdict(start):
    running = await start(idle_seconds=0.2)
    await running.http.post("/calls", json={"call_id": "c", "sdp": OFFER})
    assert [(s.call_id, s.verdict) for s in await running.summaries()] == [("c", "insufficient")]
    assert running.metric("active_calls") == 0


async def test_bad_requests_name_their_cause_and_hold_no_place(running):
    sdp = {"Content-Type": "application/sdp"}
    bad_rtpmap = "m=audio 4000 RTP/AVP 96\r\na=rtpmap:96 /"
    cases = [
        ("/calls", {"data": "{"}, 400, "JSON"),
        ("/calls", {"json": {"sdp": OFFER}}, 400, "call_id"),
        ("/calls", {"json": {"call_id": "c", "sdp": "v=0"}}, 400, "m=audio"),
        ("/calls", {"json": {"call_id": "c", "sdp": bad_rtpmap}}, 400, "rtpmap"),
        ("/calls", {"data": "x" * 300_000}, 413, "size"),
        ("/detect", {"data": b""}, 400, "empty"),
        ("/detect?name=notes.txt", {"data": b"dear sir" * 99}, 400, "notes.txt"),
        ("/whip", {"data": OFFER}, 415, "application/sdp"),
        ("/whip", {"data": "hello", "headers": sdp}, 400, "SDP"),
        ("/whip", {"data": OFFER, "headers": sdp}, 400, "SDP"),
        ("/nowhere", {}, 404, "Not Found"),
    ]
    for path, options, status, cause in cases:
        response = await running.http.post(path, **options)
        assert response.status == status, path
        assert cause in (await response.json())["error"]
    assert (running.metric("active_calls"), running.events) == (0, [])


async def test_the_shared_rtp_port_and_call_status(running, marked):
    await send_rtp(port_of(running.urls["rtp"]), marked)
    await running.until(lambda: any(event.event == "verified" for event in running.events))
    listing = await (await running.http.get("/calls")).json()
    (stream,) = listing["calls"][0]["streams"]
    assert (listing["active"], stream["live"], stream["state"]) == (1, True, "verified")
    assert stream["score"] > 1
    assert (await running.http.get("/calls/nobody")).status == 404
    ended = await (await running.http.delete(f"/calls/{stream['stream']}")).json()
    assert ended["streams"][0]["events"][-1]["verdict"] == "verified"
    metrics = await (await running.http.get("/metrics")).text()
    assert 'laidline_verdicts_total{verdict="verified"} 1.0' in metrics
    assert "laidline_active_calls 0.0" in metrics


async def test_whip_keeps_the_packets_around_a_loss(running):
    track = AudioTrack.of(mark(speech(48000, 8), 48000), 48000, pause=0.003)
    async with whip(running.http, track) as (peer, session):
        transport = peer.getSenders()[0].transport
        send_packet, packets = transport._send_rtp, iter(range(10_000))

        async def lossy(data):
            if 192 <= data[1] < 224 or next(packets) not in (100, 102):  # RTCP passes
                await send_packet(data)

        transport._send_rtp = lossy
        assert (await running.http.patch(session, data="a=end-of-candidates")).status == 204
        await track.sent.wait()
        (entry,) = await running.until(lambda: list(running.server.hub.board.newest_first()))
        await running.until(lambda: entry.inlet.findings.t > 7.9)
        assert (await running.http.delete(session)).status == 200
    (summary,) = await running.summaries()
    assert (summary.verdict, summary.call_id, summary.lost_seconds) == ("verified", CALL_ID, 0.04)
    assert (await running.http.delete(session)).status == 404


@pytest.fixture
def recording(tmp_path, marked, plain):
    write_audio(path := tmp_path / "call.flac", [np.stack([marked, plain])], 8000, 2)
    return path


async def test_an_upload_gives_the_events_of_detect(running, recording):
    events = read_file(recording, StreamSet([KEY], carrier="ripple"), name="call.flac")
    expected = [as_json(event) for event in events]
    assert [e["verdict"] for e in expected if "verdict" in e] == ["verified", "unmarked"]
    form = aiohttp.FormData({"note": "first"})
    form.add_field("file", recording.read_bytes(), filename="call.flac")
    for path, data in (("/detect?name=call.flac", recording.read_bytes()), ("/detect", form)):
        assert (await (await running.http.post(path, data=data)).json())["events"] == expected
    assert [as_json(event) for event in running.events] == 2 * expected


async def test_uploads_past_a_limit_are_refused(start, recording, monkeypatch):
    running = await start(max_upload_bytes=recording.stat().st_size)

    async def of_unstated_length():
        yield recording.read_bytes() + b"!"

    for data in (recording.read_bytes() + b"!", of_unstated_length()):
        assert (await running.http.post("/detect", data=data)).status == 413
    monkeypatch.setattr(files, "MAX_HOURS", 0.001)
    assert (await running.http.post("/detect", data=recording.read_bytes())).status == 413
    assert (running.metric("refused_total", reason="upload_size"), running.events) == (3, [])


async def test_the_feed_carries_one_calls_events(running, marked):
    async with running.http.get("/events", params={"call_id": "mine"}) as feed:
        await running.call("twilio", script("twilio", marked[:8000], "other"))
        await running.call("twilio", script("twilio", marked, "mine"))
        for event in running.events:
            message = await feed.content.readuntil(b"\n\n")
            assert json.loads(message.removeprefix(b"data:")) == as_json(event)


async def test_a_slow_reader_costs_others_nothing():
    missed = []
    feed = Feed(lambda: missed.append(1))
    with feed.subscribe(2) as slow, feed.subscribe(9) as quick:
        for _ in range(5):
            feed.publish(EVENT)
        feed.close()
        assert (len([e async for e in quick]), slow.missed, len(missed)) == (5, 3, 3)


async def test_keys_reload_during_a_call(start):
    keys = [Key.generate(9)]
    running = await start(lambda: keys)
    start_message, *chunks = script("twilio", mark(speech(8000, 16)))
    async with running.http.ws_connect("/streams/twilio") as ws:
        await send(ws, [start_message, *chunks[:400]])
        await running.until(lambda: running.events)
        keys.append(KEY)
        assert (await (await running.http.post("/keys/reload")).json())["issuers"] == [9, 7]
        await send(ws, chunks[400:])
    assert [(s.verdict, s.t) for s in await running.summaries()] == [("verified", 16)]


async def test_webhooks_are_signed_retried_and_in_order(receiver, start, marked):
    receiver.statuses = [503]
    running = await start(webhooks=(str(receiver.make_url("/")),), webhook_secret="hush")
    await running.call("twilio", script("twilio", marked))
    await running.until(lambda: len(receiver.received) > len(running.events))
    (refused, _), *accepted = receiver.received
    assert [json.loads(body)["event"] for _, body in accepted] == [e.event for e in running.events]
    assert refused["Laidline-Delivery"] == accepted[0][0]["Laidline-Delivery"]
    for headers, body in accepted:
        signed = dict(part.split("=") for part in headers["Laidline-Signature"].split(","))
        assert (
            signed["v1"] == hmac.digest(b"hush", f"{signed['t']}.".encode() + body, "sha256").hex()
        )
