"""Whose audio it is, through all that a call's signalling may change."""

import ssl
import subprocess

import pytest

from laidline_stream.sip import parameter
from rtp_support import protect, rtcp, shift
from sip.client import (
    AGENT,
    BOT,
    CALLER,
    audio,
    media,
    metadata,
    multipart,
    packets,
    play,
    recording,
    sdp,
    sends,
)
from support import need_program, speech


def heard(summaries):
    return sorted((s.call_id, s.party or "", s.id, round(s.t)) for s in summaries)


@pytest.fixture(scope="module")
def certificate(tmp_path_factory):
    path = tmp_path_factory.mktemp("tls") / "server.pem"
    command = "req -x509 -newkey ed25519 -nodes -subj /CN=t -addext subjectAltName=IP:127.0.0.1"
    openssl = need_program("openssl", "openssl")
    subprocess.run([openssl, *command.split(), "-keyout", path, "-out", path], check=True)
    return path


@pytest.mark.parametrize("kind", ["UDP", "TCP", "TLS"])
async def test_each_party_gets_its_verdict(recorder, certificate, bot, person, kind):
    tls = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    tls.load_cert_chain(certificate)
    running = await recorder(**{"sip_tls": ("127.0.0.1", 0), "tls": tls} if kind == "TLS" else {})
    trust = {"ssl": ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)} if kind == "TLS" else {}
    if trust:
        trust["ssl"].load_verify_locations(certificate)
    sbc = await running.client(kind, **trust)
    reply = await sbc.ask("INVITE", multipart(), Require="siprec")
    assert parameter(reply.header("contact"), "+sip.srs") == ""
    assert [(m.label, m.direction) for m in media(reply)] == [("1", "recvonly"), ("2", "recvonly")]
    for section, voice in zip(media(reply), (bot, person), strict=True):
        await play(section.port, packets(voice))

    async def get(path, **query):
        return await (await running.http.get(path, params=query, **trust)).json()

    live = await get("/calls/original/verdict", party=BOT, wait=30)
    assert (live["id"], live["party"], live["live"]) == (77, BOT, True)
    assert (await sbc.ask("BYE")).status == 200
    summaries = await running.summaries(2)
    assert heard(summaries) == [("original", BOT, 77, 9), ("original", CALLER, None, 9)]
    assert {event.party for event in running.events} == {BOT, CALLER}
    assert (await get("/calls/original/verdict", party=CALLER))["verdict"] == "unmarked"
    kept = await get("/calls/original")
    assert not kept["live"] and {(s["party"], s["verdict"]) for s in kept["streams"]} == {
        (BOT, "verified"),
        (CALLER, "unmarked"),
    }


async def test_hold_a_new_sender_and_a_new_codec_leave_one_stream(recorder, person):
    running = await recorder()
    sbc = await running.client()
    first = await sbc.ask("INVITE", multipart(sdp(audio(1)), metadata(BOT)))
    port = media(first)[0].port
    await play(port, [*packets(person[:16000]), rtcp(1, bye=True)])
    silent = recording(sends(BOT), "partial")
    held = await sbc.ask("INVITE", multipart(sdp(audio(1, "inactive")), silent))
    assert (media(held)[0].direction, media(held)[0].port) == ("inactive", port)
    opus = audio(1, formats="96", more="a=rtpmap:96 opus/48000/2\r\n")
    resumed = await sbc.ask("UPDATE", multipart(sdp(opus), metadata(BOT)))
    await play(port, packets(speech(48000, 2), "opus", ssrc=2))
    again = await sbc.ask("INVITE", sdp(opus))
    await sbc.ask("BYE")
    origins = [reply.body.split()[2:4] for reply in (first, held, resumed, again)]
    assert origins == [[origins[0][0], version] for version in (b"1", b"2", b"3", b"3")]
    await running.until(lambda: not running.server.hub.board.live_calls)
    [summary] = await running.summaries()
    assert summary.party == BOT and 4 <= summary.t < 6
    assert summary.speech_seconds > 2.5 and not summary.lost_seconds  # more than either half holds


@pytest.mark.parametrize("workers", [0, 1])
async def test_a_transfer_starts_the_new_partys_stream(recorder, bot, person, workers):
    running = await recorder(workers=workers)
    sbc = await running.client()
    [port] = await sbc.record(sdp(audio(1)), metadata(BOT))
    await play(port, before := packets(bot))
    assert (await sbc.ask("UPDATE", metadata(AGENT, call_id="another-leg"))).status == 200
    await play(port, shift(packets(person), len(before), 160 * len(before)))
    await sbc.ask("BYE")
    summaries = await running.summaries(2)
    assert heard(summaries) == [("original", AGENT, None, 9), ("original", BOT, 77, 9)]
    assert (await running.get("/calls/original/verdict", party=AGENT))["verdict"] == "unmarked"


@pytest.mark.parametrize("workers", [0, 1])
async def test_one_recording_carries_call_after_call_and_streams_come_and_go(
    recorder, person, workers
):
    running = await recorder(workers=workers)
    sbc = await running.client()
    [first] = await sbc.record(sdp(audio(1)), metadata(BOT))
    await play(first, packets(person[:8000]))
    later = metadata(AGENT, CALLER, call_id="next", session="d")
    closed, second = await sbc.record(sdp(audio(1, port=0), audio(2)), later)
    await play(second, packets(person[:16000]))
    assert closed == 0 and heard(await running.summaries()) == [("original", BOT, None, 1)]
    assert not (await running.get("/calls/original"))["live"]
    assert await sbc.record(sdp(audio(1, port=0), audio(2, port=0)), later) == [0, 0]
    assert heard(await running.summaries(2))[0] == ("next", CALLER, None, 2)


async def test_a_mix_or_a_stream_that_no_one_claims_has_no_party(recorder, person):
    running = await recorder()
    sbc = await running.client()
    [port] = await sbc.record(sdp(audio(1)), metadata(BOT))
    unclaimed = metadata(BOT, call_id="next", session="d").replace("send>", "recv>")
    mix = recording(sends(BOT, 1) + sends(AGENT, 1), "partial")
    await sbc.ask("UPDATE", unclaimed)
    await play(port, packets(person[:8000]))
    await sbc.ask("UPDATE", mix)
    await play(port, packets(person[:8000], ssrc=2))
    await sbc.ask("BYE")
    assert heard(await running.summaries()) == [("next", "", None, 2)]


@pytest.mark.parametrize("workers", [0, 1])
async def test_srtp_is_read_through_a_new_key_and_plain_rtp_never(recorder, bot, workers):
    running = await recorder(workers=workers)
    sbc, plain = await running.client(), packets(bot)
    early, old = protect(plain[:200])
    late, new = protect(plain[200:], "AEAD_AES_128_GCM", seed=1)
    unusable = "a=crypto:9 F8_128_HMAC_SHA1_80 inline:AAAA\r\n"

    def offer(key):
        return sdp(*(audio(n, profile="RTP/SAVP", more=unusable + key) for n in (1, 2)))

    reply = await sbc.ask("INVITE", multipart(offer(old)))
    one, two = media(reply)
    assert (one.protocol, [key.tag for key in one.crypto]) == ("RTP/SAVP", [1])
    assert len({one.crypto[0].key, two.crypto[0].key}) == 2
    assert old.split(":")[-1].strip().encode() not in reply.body
    assert (await sbc.ask("INVITE", offer(old))).body == reply.body
    await play(one.port, early)
    await sbc.ask("INVITE", offer(new))
    await play(one.port, late)
    await play(two.port, plain)
    await sbc.ask("BYE")
    opened, forged = await running.summaries(2)
    assert (opened.id, round(opened.t), opened.lost_seconds) == (77, 9, 0)
    assert (forged.verdict, forged.id, forged.speech_seconds) == ("undecodable", None, 0)


async def test_a_call_may_leave_srtp(recorder, person):
    running = await recorder()
    sbc, plain = await running.client(), packets(person[:32000])
    early, key = protect(plain[:100])
    [port] = await sbc.record(sdp(audio(1, profile="RTP/SAVP", more=key)))
    await play(port, early)
    await sbc.ask("INVITE", sdp(audio(1)))
    await play(port, plain[100:])
    await sbc.ask("BYE")
    assert [(s.t, s.lost_seconds) for s in await running.summaries()] == [(4, 0)]


@pytest.mark.parametrize("late", [False, True])
async def test_a_plain_call_is_its_callers(recorder, person, late):
    running = await recorder()
    pbx, offer = await running.client(), sdp("m=audio 4000 RTP/AVP 8\r\n")
    pbx.headers |= {"Contact": "<sip:pbx@pbx.invalid>", "X_Original_Call_ID": "outer"}
    reply = await pbx.ask("INVITE", *(("", offer) if late else (offer,)))
    assert "+sip.srs" not in reply.header("contact") and 8 in media(reply)[0].payload_types
    await play(media(reply)[0].port, packets(person[:16000], "g711a"))
    await pbx.ask("INVITE", offer + "a=inactive\r\n")
    assert media(await pbx.ask("INVITE", "", offer))[0].direction == "recvonly"
    await pbx.ask("BYE")
    assert heard(await running.summaries()) == [("outer", "sip:sbc@example.com", None, 2)]


async def test_a_registered_call_may_name_its_party_and_end_by_post(recorder, person):
    running = await recorder()
    call = {"call_id": "a/b", "sdp": sdp(audio(1)), "party": CALLER}
    assert (await running.http.post("/calls", json=call | {"party": 5})).status == 400
    port = (await (await running.http.post("/calls", json=call)).json())["port"]
    await play(port, packets(person[:8000]))
    assert [(await running.http.post("/calls/a%2Fb/end")).status for _ in range(2)] == [204, 404]
    assert heard(await running.summaries()) == [("a/b", CALLER, None, 1)]
