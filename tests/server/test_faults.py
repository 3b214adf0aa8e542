"""Overload, and peers that misbehave: the calls already admitted keep their verdicts."""

import asyncio
import socket
import struct

import aiohttp

from gateways import OFFER, audiosocket_script, frames, port_of, script, send, send_rtp
from laidline_stream import Presence
from laidline_stream.audio.pcm import to_int16
from laidline_stream.rtp.sender import packetize
from laidline_stream.server import webhooks
from laidline_stream.server.routes import status


async def test_at_twice_the_limit_half_are_refused_and_the_rest_are_whole(start, marked, plain):
    running, limit = await start(max_calls=6), 6
    dialled = asyncio.Barrier(2 * limit)

    async def call(n):
        try:
            ws = await running.http.ws_connect("/streams/twilio")
        except aiohttp.WSServerHandshakeError as error:
            await dialled.wait()
            return error.status
        await dialled.wait()
        await send(ws, script("twilio", marked if n % 2 else plain, str(n)))
        await ws.close()
        return "verified" if n % 2 else "unmarked"

    outcomes = await asyncio.gather(*map(call, range(2 * limit)))
    for summary in await running.summaries(limit):
        expected = outcomes[int(summary.call_id)]
        assert (summary.verdict, summary.t, summary.dropped_seconds) == (expected, 8, 0)
    assert outcomes.count(503) == running.metric("refused_total", reason="max_calls") == limit


async def test_a_flood_of_new_ssrcs_does_not_displace_a_call(start, marked):
    running = await start(max_calls=3)
    address = ("127.0.0.1", port_of(running.urls["rtp"]))
    noise = list(packetize(to_int16(marked[:480])))
    with socket.socket(type=socket.SOCK_DGRAM) as call, socket.socket(type=call.type) as flood:
        for n, datagram in enumerate(packetize(to_int16(marked), ssrc=0xCA11)):
            call.sendto(datagram, address)
            if n >= 40:  # lone packets, and runs that pass for the start of a stream
                for ssrc in range(16 * n, 16 * n + 16):
                    for packet in noise[: 1 if ssrc % 8 else 3]:
                        flood.sendto(packet[:8] + ssrc.to_bytes(4) + packet[12:], address)
            await asyncio.sleep(0.002)
            assert running.server.hub.active <= 3
        name = f"127.0.0.1:{call.getsockname()[1]}/0000ca11"
    await running.until(lambda: running.metric("rtp_datagrams_total", kind="all") == 400 + 360 * 20)
    (stream,) = (await (await running.http.delete(f"/calls/{name}")).json())["streams"]
    assert (stream["state"], stream["t"]) == ("verified", 8)
    assert running.metric("rtp_datagrams_total", kind="stray") > 0


async def test_peers_that_vanish_get_verdicts_and_free_their_places(start, marked):
    running = await start(idle_seconds=0.5)
    reply = await (await running.http.post("/calls", json={"call_id": "c", "sdp": OFFER})).json()
    await send_rtp(reply["port"], marked)  # and no DELETE
    await send_rtp(port_of(running.urls["rtp"]), marked)  # and no BYE
    ws = await running.http.ws_connect("/streams/twilio")
    await send(ws, script("twilio", marked))  # and no close
    _, writer = await asyncio.open_connection("127.0.0.1", port_of(running.urls["audiosocket"]))
    writer.write(b"".join(audiosocket_script(frames(marked))) + b"\x10\x01")  # half a header
    await running.until(lambda: any(e.stream.startswith("audiosocket") for e in running.events))
    reset = struct.pack("ii", 1, 0)
    writer.get_extra_info("socket").setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, reset)
    writer.transport.abort()
    assert [summary.verdict for summary in await running.summaries(4)] == ["verified"] * 4
    await running.until(lambda: not running.server.hub.active)
    await ws.close()


async def test_a_stalled_reader_is_cut_off_and_holds_up_no_call(monkeypatch, start, marked):
    monkeypatch.setattr(status, "FEED_EVENTS", 50)
    running = await start(idle_seconds=3)
    feed = running.server.hub.feed
    async with running.http.get("/events"):  # and never read
        bulky = Presence(stream="x" * 100_000, t=0, carrier="ripple", score=1, start=0)
        for _ in range(1000):
            feed.publish(bulky)
            await asyncio.sleep(0)
        assert running.metric("feed_dropped_events_total") > 0
        (summary,) = await running.call("twilio", script("twilio", marked))
        assert summary.verdict == "verified"
        await running.until(lambda: not len(feed))


async def test_a_webhook_that_never_answers_holds_up_no_call(monkeypatch, start, marked):
    monkeypatch.setattr(webhooks, "FLUSH_SECONDS", 0.05)
    with socket.create_server(("127.0.0.1", 0)) as mute:
        url = f"http://127.0.0.1:{mute.getsockname()[1]}/"
        running = await start(webhooks=(url,), webhook_secret="hush")
        for _ in range(2):
            (summary,) = await running.call("twilio", script("twilio", marked))
            assert summary.verdict == "verified"
        assert not running.metric("webhooks_total", outcome="dropped")
