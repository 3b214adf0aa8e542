"""Transactions, timers and refusals."""

import asyncio
import gc
import socket

import pytest

from laidline_stream import LaidlineError
from laidline_stream.live.scoring import ScoringThread
from laidline_stream.server.routes import registration
from laidline_stream.server.sip import requests, transactions
from laidline_stream.server.sip.session import Session
from sip.client import BOT, audio, media, metadata, multipart, packets, play, request, sdp

BOMB = '<!DOCTYPE r [<!ENTITY a "aaaa"><!ENTITY b "&a;&a;&a;">]><recording>&b;</recording>'
BAD = {
    "no Call-ID": (400, {"Call_ID": None}),
    "no From": (400, {"From": None}),
    "another method's CSeq": (400, {"CSeq": "1 BYE"}),
    "a broken header": (400, {"Subject": "a\r\nno colon"}),
    "a bad timer": (400, {"Session_Expires": "soon"}),
    "no boundary": (400, {"Content_Type": "multipart/mixed"}),
    "the wrong boundary": (400, {"Content_Type": "multipart/mixed;boundary=x"}),
    "no SDP in the SDP": (400, {"body": "hello"}),
    "a broken m-line": (400, {"body": sdp("m=audio x RTP/AVP 0\r\n")}),
    "cut XML": (400, {"body": multipart(xml=metadata()[:-9])}),
    "an entity": (400, {"body": multipart(xml=BOMB)}),
    "other XML": (400, {"body": multipart(xml="<html/>")}),
    "an unknown encoding": (400, {"body": multipart(xml=metadata().replace("UTF-8", "x"))}),
    "an unknown method": (405, {"method": "REGISTER"}),
    "another body": (415, {"Content_Type": "text/plain"}),
    "a compressed body": (415, {"Content_Encoding": "gzip"}),
    "another scheme": (416, {"uri": "mailto:a@example.com"}),
    "an extension": (420, {"Require": "siprec, precondition"}),
    "a short timer": (422, {"Session_Expires": "30", "Supported": "timer"}),
    "no such dialog": (481, {"To": "<sip:a@b>;tag=1"}),
    "a stray BYE": (481, {"method": "BYE"}),
    "a stray CANCEL": (481, {"method": "CANCEL"}),
    "video alone": (488, {"body": sdp("m=video 4000 RTP/AVP 96\r\n")}),
    "an unknown codec": (488, {"body": sdp(audio(1, formats="96", more="a=rtpmap:96 EVS/16000"))}),
    "SRTP with no key": (488, {"body": sdp(audio(1, profile="RTP/SAVP"))}),
    "DTLS": (488, {"body": sdp(audio(1, profile="UDP/TLS/RTP/SAVP"))}),
}
BAD_ON = {
    "UDP": {"a cut body": (400, {"Content_Length": 9000})},
    "TCP": {
        "large XML": (413, {"body": multipart(xml=metadata() + " " * 140_000 + "<!---->")}),
        "a large message": (513, {"Content_Length": 1 << 20}),
        "no length": (400, {"Content_Length": None}),
    },
}


@pytest.fixture
def _quick(monkeypatch):
    monkeypatch.setattr(transactions, "T1", 0.02)
    monkeypatch.setattr(requests, "LEAST_SESSION_SECONDS", 1)


@pytest.mark.parametrize("kind", BAD_ON)
async def test_bad_requests_get_their_status_and_harm_no_other_call(recorder, bot, kind, caplog):
    running = await recorder()
    good = await running.client(kind)
    [port] = await good.record(sdp(audio(1)))
    await play(port, packets(bot)[:200])
    for name, (status, changes) in (BAD | BAD_ON[kind]).items():
        bad = await running.client(kind)
        bad.send(request(**{"body": multipart(), **changes}))
        assert (await bad.next()).status == status, name
    (await running.client(kind)).send(b"\x00\xff not SIP\r\n\r\n")
    for body, status in ((multipart(xml=BOMB), 400), (sdp(audio(1, profile="RTP/SAVP")), 488)):
        assert (await good.ask("INVITE", body)).status == status
    assert running.server.hub.active == 1
    await play(port, packets(bot)[200:])
    await good.ask("BYE")
    assert [(s.party, s.id, s.lost_seconds) for s in await running.summaries()] == [(BOT, 77, 0)]
    assert not caplog.records


@pytest.mark.usefixtures("_quick")
async def test_repeats_get_the_same_answer_and_ours_stop_at_the_ack(recorder):
    running = await recorder()
    sbc = await running.client()
    sbc.send(invite := sbc.write("INVITE", multipart()))
    sbc.send(invite)
    first, *repeats = [await sbc.next() for _ in range(3)]
    assert first.status == 200 and repeats == [first] * 2 and running.server.hub.active == 1
    sbc.headers["To"] = first.header("to")
    sbc.send(sbc.write("ACK"))
    assert (await sbc.ask("OPTIONS")).status == 200
    await asyncio.sleep(70 * transactions.T1)
    assert sbc.heard.empty() and running.server.hub.active == 1
    sbc.send(sbc.write("UPDATE", CSeq="1 UPDATE"))
    assert (await sbc.next()).status == 500
    sbc.send(sbc.write("INVITE", multipart(), To="<sip:recorder@127.0.0.1>"))
    assert (await sbc.next()).status == 482
    sbc.send(bye := sbc.write("BYE"))
    await running.summaries()
    sbc.send(bye)
    assert [(await sbc.next(lambda m: m.cseq[1] == "BYE")).status for _ in range(2)] == [200, 200]


@pytest.mark.usefixtures("_quick")
async def test_with_no_ack_we_hang_up_towards_the_source_alone(recorder):
    running = await recorder()
    sbc = await running.client()
    with socket.socket(type=socket.SOCK_DGRAM) as bystander:
        bystander.bind(("127.0.0.1", 0))
        bystander.setblocking(False)
        there = f"127.0.0.1:{(port := bystander.getsockname()[1])}"
        named = {
            "Via": f"SIP/2.0/UDP {there};branch=z9hG4bK1;maddr=127.0.0.1;received=127.0.0.1",
            "Contact": f"<sip:{there}>",
            "Record_Route": f"<sip:{there};lr>",
        }
        sbc.send(sbc.write("INVITE", sdp(audio(1, "sendrecv", port=port)), **named))
        assert (await sbc.next()).header("record-route") == named["Record_Route"]
        bye = await sbc.asked("BYE")
        assert (bye.uri, bye.header("route")) == (f"sip:{there}", named["Record_Route"])
        assert "no ACK" in bye.header("warning") and await sbc.asked("BYE") == bye
        with pytest.raises(BlockingIOError):
            bystander.recv(1)


async def test_cancel(recorder):
    running = await recorder()
    sbc, via = await running.client("TCP"), {"Via": "SIP/2.0/TCP a;branch=z9hG4bK1"}
    sbc.send(sbc.write("INVITE", multipart(), **via) + sbc.write("CANCEL", **via))
    cancel, invite = await sbc.next(), await sbc.next()
    assert (cancel.status, invite.status, cancel.header("to")) == (200, 487, invite.header("to"))
    assert not running.server.hub.active and not (await running.get("/calls"))["calls"]
    await sbc.record(**via)
    assert (await sbc.ask("CANCEL", **via)).status == 200  # too late
    assert running.server.hub.active == 1


async def test_a_quiet_call_lasts_while_its_peer_answers_and_leaves_nothing(recorder):
    running = await recorder(idle_seconds=0.25)
    sbc = await running.client()
    ports = await sbc.record()
    for _ in range(3):
        sbc.respond(await sbc.asked("OPTIONS"), 200)
    assert running.server.hub.active == 1
    assert "nothing came" in (await sbc.asked("BYE")).header("warning")
    assert [(s.call_id, s.cause) for s in await running.summaries()] == [("original", "no audio")]
    for port in ports:
        with socket.socket(type=socket.SOCK_DGRAM) as sock:
            sock.bind(("127.0.0.1", port))
    assert (await sbc.ask("BYE")).status == 481


@pytest.mark.usefixtures("_quick")
async def test_a_session_that_is_not_refreshed_ends(recorder):
    running = await recorder()
    sbc, timer = await running.client(), {"Session_Expires": 1, "Supported": "timer"}
    reply = await sbc.ask("INVITE", multipart(), **timer)
    assert (reply.header("session-expires"), reply.header("require")) == (
        "1;refresher=uac",
        "timer",
    )
    for _ in range(4):
        await asyncio.sleep(0.2)
        assert (await sbc.ask("UPDATE", **timer)).status == 200
    sbc.respond(bye := await sbc.asked("BYE"), 200)
    assert "not refreshed" in bye.header("warning")

    def sessions():
        gc.collect()
        return [thing for thing in gc.get_objects() if type(thing) is Session]

    await asyncio.sleep(64 * transactions.T1)
    assert not sessions()


@pytest.mark.usefixtures("_quick")
@pytest.mark.parametrize("method", ["UPDATE", "INVITE"])
async def test_we_refresh_when_asked_to(recorder, method):
    running = await recorder()
    sbc = await running.client("TCP")
    await sbc.record(Session_Expires="2;refresher=uas", Supported="timer", Allow=f"BYE, {method}")
    refresh = await sbc.asked(method)
    assert refresh.header("session-expires") == "2;refresher=uac"
    if method == "INVITE":
        assert (await sbc.ask("INVITE", sdp())).status == 491
        sbc.respond(refresh, 200, body=sdp())
        assert (await sbc.asked("ACK")).cseq == (refresh.cseq[0], "ACK")
    else:
        sbc.respond(refresh, 200)
    sbc.respond(await sbc.asked(method), 481)
    await sbc.asked("BYE")


async def test_a_call_outlives_its_connection_and_is_hung_up_on_request(recorder):
    running = await recorder()
    first, second = await running.client("TCP"), await running.client("TCP")
    ports = await first.record()
    first.close()
    second.headers, second.number = first.headers, first.number
    assert await second.record() == ports
    await running.http.delete("/calls/original")
    await second.asked("BYE")


async def test_limits_get_503_and_hold_nothing(recorder):
    with socket.socket(type=socket.SOCK_DGRAM) as spare:
        spare.bind(("127.0.0.1", 0))
        port = spare.getsockname()[1]
    running = await recorder(
        max_calls=1, rtp_ports=range(port, port + 1), sip_advertise="127.0.0.9"
    )
    sbc, other = await running.client(), await running.client()
    assert "siprec" in (await sbc.ask("OPTIONS")).header("supported")
    assert "no RTP port" in (await sbc.ask("INVITE", multipart())).header("warning")
    reply = await sbc.ask("INVITE", multipart(sdp(audio(1))))
    assert (media(reply)[0].host, media(reply)[0].port) == ("127.0.0.9", port)
    assert (await sbc.ask("INVITE", multipart())).status == 503
    assert [(await other.ask(method)).status for method in ("OPTIONS", "INVITE")] == [503, 503]
    assert (await sbc.ask("BYE")).status == 200


async def test_only_allowed_senders_are_heard(recorder):
    with pytest.raises(LaidlineError, match="--allow"):
        await recorder(sip=("0.0.0.0", 0))
    running = await recorder(allow=("127.0.0.2",))
    stranger, known = await running.client(), await running.client(local_addr=("127.0.0.2", 0))
    stranger.send(stranger.write("OPTIONS"))
    assert (await known.ask("OPTIONS")).status == 200 and stranger.heard.empty()
    await asyncio.wait_for((await running.client("TCP")).closed.wait(), 30)


async def test_slow_scoring_is_not_taken_for_silence(recorder, person, monkeypatch):
    monkeypatch.setattr(registration, "RINGING_IDLES", 1)
    running = await recorder(idle_seconds=0.2)
    score = ScoringThread.score

    async def slowly(self):
        await asyncio.sleep(1)
        await score(self)

    monkeypatch.setattr(ScoringThread, "score", slowly)
    sbc, offer = await running.client(), sdp(audio(1))
    ports = await sbc.record(offer)
    registered = await running.http.post("/calls", json={"call_id": "other", "sdp": offer})
    ports += (await registered.json())["ports"]
    with socket.socket(type=socket.SOCK_DGRAM) as sock:
        for packet in packets(person[:8000]):
            for port in ports:
                sock.sendto(packet, ("127.0.0.1", port))
            await asyncio.sleep(0.03)
    assert sorted(call.call_id for call in running.server.hub.calls) == ["original", "other"]
    monkeypatch.setattr(ScoringThread, "score", score)
    await running.http.delete("/calls/other")
    assert [s.t for s in await running.summaries(2)] == [1, 1]
