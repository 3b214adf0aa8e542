import asyncio
import csv
import io
import json

import numpy as np
import pytest

from gateways import OFFER, script, send
from laidline_stream import Payload
from laidline_stream.audiofile import write_audio
from laidline_stream.ledger import Ledger, MarkingFailed, outbox, writer
from ledger import trials
from ledger.records import heard
from support import KEY


def stored(db, *call_ids):
    with Ledger(db) as ledger:
        return [heard(ledger, call_id, 5, "verified").key for call_id in call_ids]


def hooked(*urls):
    return {"webhooks": urls, "webhook_secret": "hush"}


async def test_calls_are_searched_in_pages_exported_and_deleted(db, start):
    old = stored(db, "=1+1", "0044", "c")
    running = await start(db=db)
    for call_id in ("c", "d"):
        await running.http.post("/calls", json={"call_id": call_id, "sdp": OFFER})
    calls, cursor = [], ""
    while cursor is not None:
        page = await running.get("/calls", limit=1, cursor=cursor)
        calls, cursor = calls + page["calls"], page["next"]
    assert [(c["call_id"], c["live"], c["run"] == page["run"]) for c in calls] == [
        *((call_id, True, True) for call_id in "dc"),
        *((call_id, False, False) for call_id in ("c", "0044", "=1+1")),
    ]
    for query, count in (
        ({"q": "c"}, 2),
        ({"q": "7:5", "since": "2020-01-01"}, 3),
        ({"verdict": "verified", "q": "0044"}, 1),
        ({"until": "2020-01-01T10:00 02:00"}, 0),
        ({"since": calls[1]["started"] - 0.001}, 2),
    ):
        assert len((await running.get("/calls", **query))["calls"]) == count, query
    for name in ("since", "verdict", "limit", "cursor"):
        assert name in (await running.get("/calls", **{name: "no!"}))["error"]

    assert await running.get("/records", verdict="verified") == calls[2:]
    text = await (await running.http.get("/records?format=csv&q=5")).text("utf-8-sig")
    assert [row["call_id"] for row in csv.DictReader(io.StringIO(text))] == ["c", "'0044", "'=1+1"]

    assert await running.get(f"/records/{old[0]}") == calls[-1]
    for key, status in ((old[0], 204), (old[0], 404), (calls[0]["key"], 409)):
        assert (await running.http.delete(f"/records/{key}")).status == status
    expiring = await start(db=db, retention_days=1e-9)
    await expiring.until(lambda: not expiring.server.hub.ledger.get(old[2]))


async def test_an_upload_is_a_record_apart(running, tmp_path, marked, plain):
    write_audio(path := tmp_path / "a.flac", [np.stack([marked, plain])], 8000, 2)

    async def upload(query):
        assert (await running.http.post(f"/detect?{query}", data=path.read_bytes())).ok

    await running.http.post("/calls", json={"call_id": "c", "sdp": OFFER})
    await upload("name=a.flac&call_id=c")
    assert (await running.get("/calls/c"))["streams"] == []
    await running.http.delete("/calls/c")
    for query in ("name=a.flac&call_id=c", "name=a.flac", "name=b.flac&call_id=file"):
        await upload(query)
    assert (await running.get("/calls/c/verdict"))["verdict"] == "insufficient"
    assert (await running.get("/calls/c"))["kind"] == "call"
    assert (await running.get("/calls/file"))["kind"] == "upload"
    assert (await running.http.get("/calls/file/verdict")).status == 404
    files = (await running.get("/calls", q="a.flac"))["calls"]
    assert [(c["kind"], len(c["streams"]), c["ids"][0]["id"]) for c in files] == 3 * [
        ("upload", 2, 77)
    ]


async def test_a_verdict_is_waited_for_and_outlives_the_server(start, marked):
    running = await start()
    waiting = asyncio.create_task(running.get("/calls/c/verdict", wait=60))
    await asyncio.sleep(0.05)
    async with running.http.ws_connect("/streams/twilio") as ws:
        await send(ws, script("twilio", marked, "c"))
        now = await waiting
        assert (now["verdict"], now["issuer"], now["id"], now["live"]) == ("verified", 7, 77, True)
        other = await running.get("/calls/c/verdict", wait=0.05, party="sip:bob@example.com")
        assert (other["verdict"], other["id"]) == ("insufficient", None)
        elsewhere = await start()  # to which this call is no different from a killed server's
        (stream,) = (await elsewhere.get("/calls/c"))["streams"]
        assert (stream["live"], stream["state"]) == (False, "unfinished")
        assert (await elsewhere.get("/calls/c/verdict"))["verdict"] == "insufficient"
    await running.http.delete("/calls/c")
    assert await elsewhere.get("/calls/c/verdict", wait=60) == now | {"live": False}
    assert (await running.http.get("/calls/c/verdict?wait=nan")).status == 400


async def test_a_party_picks_its_stream(running, marked, plain):
    async with running.server.hub.call("sip") as call:
        call.call_id = "c"
        for party, audio in (("bot", marked), ("person", plain)):
            call.open(f"sip/{party}", party=party).write(audio, 8000)
    await running.summaries(2)
    for party, verdict in (("", "verified"), ("bot", "verified"), ("person", "unmarked")):
        assert (await running.get("/calls/c/verdict", party=party))["verdict"] == verdict


async def test_a_marking_failure_is_an_event_a_metric_and_a_line(running):
    hub = running.server.hub
    record = hub.ledger.record("mark", reference="order 5")
    await record.issue_async(KEY.issuer)
    failure = MarkingFailed(stream="mark", t=1, carrier="ripple", cause="no", seconds=2.5)
    hub.marking_failed(record, failure)
    assert (running.events, running.metric("unmarked_seconds_total")) == ([failure], 2.5)
    assert (await running.get("/calls", q="order 5"))["calls"][0]["failures"] == [failure.to_dict()]


@pytest.mark.parametrize(("status", "tries"), [(500, 2), (404, 1), (302, 1)])
async def test_what_is_given_up_is_listed_and_sent_again(
    db, start, receiver, monkeypatch, status, tries
):
    monkeypatch.setattr(outbox, "RETRY_SECONDS", (0.3,))
    monkeypatch.setattr(outbox, "GIVE_UP_SECONDS", 0.3)
    receiver.statuses = [status] * 9
    running = await start(db=db, **hooked(receiver.url))
    await running.call("plivo?call_id=c", [])
    await running.until(lambda: running.metric("webhooks_total", outcome="failed"))
    (failed,) = (await running.get("/webhooks/failed"))["failed"]
    assert (failed["cause"], failed["event"]["call_id"]) == (f"status {status}", "c")
    assert failed["attempts"] == len(receiver.received) <= tries
    receiver.statuses = []
    reply = await running.http.post("/webhooks/resend", params={"id": failed["id"]})
    assert await reply.json() == {"queued": 1}
    await running.until(lambda: running.metric("webhooks_total", outcome="delivered"))
    assert {headers["Laidline-Delivery"] for headers, _ in receiver.received} == {failed["id"]}
    assert (await running.get("/webhooks/failed"))["failed"] == []


async def test_a_dead_servers_webhooks_go_in_order_past_a_dead_receiver(
    db, start, receiver, monkeypatch
):
    monkeypatch.setattr(outbox, "DEAD_SECONDS", 0)
    monkeypatch.setattr(outbox, "RETRY_SECONDS", (0.01,))
    away, receiver.statuses = trials.Receiver(), [503, 200, 503]
    with Ledger(db) as ledger:
        for url in (away.url, receiver.url):
            ledger.outbox(url, "127.0.0.1")
        record = ledger.record("rtp", kind="call")
        events = [
            Payload(stream=s, t=t, carrier=None, issuer=7, id=1) for t in (1, 2) for s in "ab"
        ]
        for event in events:
            record.add(event)
    running = await start(db=db, **hooked(away.url, receiver.url))
    await running.until(lambda: running.metric("webhooks_total", outcome="delivered") == 4)
    came = [json.loads(body) for _, body in receiver.received]
    for stream in "ab":
        assert (times := [e["t"] for e in came if e["stream"] == stream]) == sorted(times)
    async with away:
        assert await away.missing([json.loads(json.dumps(e.to_dict())) for e in events], 30) == 0


async def test_calls_go_on_while_the_database_is_away(postgres, start, marked, monkeypatch):
    monkeypatch.setattr(writer, "RETRY_SECONDS", 0.05)
    running = await start(db=postgres.new_url())
    await asyncio.to_thread(postgres.stop)
    try:
        async with running.http.get("/events") as feed:
            await running.call("twilio", script("twilio", marked, "c"))
            assert b"presence" in await feed.content.readline()
        assert (await running.get("/health"))["reasons"] == ["ledger"]
        assert running.metric("ledger_up") == 0 < running.metric("ledger_waiting_rows")
        assert (await running.get("/calls/c/verdict"))["id"] == 77
        listed = await running.get("/calls")
        assert listed["ledger_trouble"] and len(listed["calls"]) == 1
        assert (await running.http.get("/calls/other")).status == 503
    finally:
        await asyncio.to_thread(postgres.start)
    await running.until(lambda: running.metric("ledger_waiting_rows") == 0)
    assert running.server.hub.ledger.latest("c")["verdict"] == "verified"


async def test_nothing_reported_is_lost_to_a_kill(tmp_path):
    reported, _, faults = await trials.kills(f"sqlite:///{tmp_path}/ledger", tmp_path, times=1)
    assert reported >= 10
    assert not any(faults.values()), faults
