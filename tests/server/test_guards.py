import asyncio
import base64
import hashlib
import hmac
import ssl
import subprocess

import aiohttp
import pytest

from gateways import OFFER, audiosocket_frame, port_of, send, send_rtp, twilio_start
from laidline_stream import LaidlineError
from laidline_stream.cli.serve import _tls
from support import need_program

PRIVATE = ("/calls", "/events", "/metrics")
BEARER = {"Authorization": "Bearer sesame"}


async def status(running, path, headers=None, method="GET"):
    async with running.http.request(method, path, headers=headers) as response:
        assert path == "/whip" or "Access-Control-Allow-Origin" not in response.headers
        return response.status


async def handshake(running, path, headers=None):
    try:
        async with running.http.ws_connect(path, headers=headers):
            return 101
    except aiohttp.WSServerHandshakeError as error:
        return error.status


@pytest.mark.parametrize(
    ("listener", "needs"), [("http", "token"), ("rtp", "--allow"), ("audiosocket", "--allow")]
)
async def test_leaving_loopback_unguarded_is_refused_before_binding(start, listener, needs):
    with pytest.raises(LaidlineError, match=needs):
        await start(**{listener: ("0.0.0.0", 0)})


async def test_without_a_token_only_this_machine_and_its_own_page_are_served(running):
    for path in PRIVATE:
        assert await status(running, path, {"Origin": running.urls["http"]}) == 200
        for headers in (
            {"Origin": "https://other.example"},
            {"Origin": "http://127.0.0.1:1"},
            {"Origin": "null"},
            {"Host": "rebound.example"},
            {"X-Forwarded-For": "192.0.2.9"},
        ):
            assert await status(running, path, headers) == 403, headers
    assert await handshake(running, "/streams/twilio", {"Origin": "https://other.example"}) == 403
    assert await handshake(running, "/streams/freeswitch", {"Origin": "http://127.0.0.1"}) == 101
    assert "Access-Control-Allow-Origin" not in (await running.http.options("/whip")).headers


async def test_the_token_guards_all_but_the_page_and_health(start):
    running = await start(token="sesame")
    for path in PRIVATE:
        assert await status(running, path) == 401
        assert await status(running, path, {"Authorization": "Bearer sésame"}) == 401
        assert await status(running, path, BEARER) == 200
        assert await status(running, path, {**BEARER, "Origin": "https://other.example"}) == 403
    for path in ("/calls", "/detect", "/whip", "/keys/reload"):
        assert await status(running, path, method="POST") == 401
    assert [await status(running, path) for path in ("/", "/page.js", "/health")] == [200] * 3
    assert (await running.http.options("/whip")).headers["Access-Control-Allow-Origin"] == "*"

    basic = {"Authorization": "Basic " + base64.b64encode(b"anyone:sesame").decode()}
    assert await handshake(running, "/streams/jambonz") == 401
    assert await handshake(running, "/streams/jambonz", basic) == 101
    assert await handshake(running, "/streams/plivo?token=sesame") == 101
    telnyx = {"x-telnyx-streaming-auth-token": "sesame"}
    assert await handshake(running, "/streams/telnyx", telnyx) == 101


async def test_twilios_signature_opens_only_its_own_route(start):
    running = await start(token="sesame", twilio_token="12345", public_url="https://calls.example")

    def signed(url):
        digest = hmac.new(b"12345", url.encode(), hashlib.sha1).digest()
        return {"X-Twilio-Signature": base64.b64encode(digest).decode()}

    good = signed("wss://calls.example/streams/twilio")
    assert await handshake(running, "/streams/twilio", good) == 101
    assert await handshake(running, "/streams/twilio", signed("wss://calls.example/other")) == 403
    assert await handshake(running, "/streams/twilio") == 403
    assert await handshake(running, "/streams/telnyx", good) == 401
    assert await status(running, "/events", good) == 401


@pytest.mark.parametrize(
    ("public", "signed", "expected"),
    [
        ("calls.example", "calls.example:443", 101),
        ("calls.example:443", "calls.example", 101),
        ("calls.example:8443/a", "calls.example/a", 101),
        ("calls.example:8443/a", "calls.example:8443/a", 101),
        ("calls.example:8443", "calls.example:9443", 403),
    ],
)
async def test_twilio_may_sign_with_or_without_the_port(start, public, signed, expected):
    running = await start(twilio_token="12345", public_url=f"https://{public}")
    digest = hmac.digest(b"12345", f"wss://{signed}/streams/twilio".encode(), "sha1")
    headers = {"X-Twilio-Signature": base64.b64encode(digest).decode()}
    assert await handshake(running, "/streams/twilio", headers) == expected


async def audiosocket_reply(running, opening=b""):
    reader, writer = await asyncio.open_connection(
        "127.0.0.1", port_of(running.urls["audiosocket"])
    )
    writer.write(opening)
    reply = await reader.read()
    writer.close()
    return reply


async def test_senders_off_the_allow_list_are_refused(start, plain):
    running = await start(allow=("127.0.0.2",))
    assert await audiosocket_reply(running) == b""
    await send_rtp(port_of(running.urls["rtp"]), plain[:1600])
    await running.until(lambda: running.metric("rtp_datagrams_total", kind="refused") == 10)
    assert (running.metric("refused_total", reason="sender"), running.events) == (1, [])


async def test_max_calls_holds_across_routes_and_counts_refusals(start, plain):
    running = await start(max_calls=1)
    async with running.http.ws_connect("/streams/twilio") as ws:
        await send(ws, [twilio_start()])
        assert await handshake(running, "/streams/vonage") == 503
        assert await audiosocket_reply(running, audiosocket_frame(3)) == audiosocket_frame(0)
        assert await status(running, "/detect", method="POST") == 503
        response = await running.http.post("/calls", json={"call_id": "c", "sdp": OFFER})
        assert "limit of 1 calls" in (await response.json())["error"]
        await send_rtp(port_of(running.urls["rtp"]), plain[:8000])
        await running.until(lambda: running.metric("refused_total", reason="max_calls") == 5)
    await running.summaries()
    assert await handshake(running, "/streams/vonage") == 101


async def test_a_peer_that_never_speaks_is_dropped(start):
    running = await start(idle_seconds=0.3)
    for listener in ("http", "audiosocket"):
        reader, writer = await asyncio.open_connection("127.0.0.1", port_of(running.urls[listener]))
        async with asyncio.timeout(60):
            assert await reader.read() in (b"", audiosocket_frame(0))
        writer.close()


async def test_https(start, tmp_path):
    pem = tmp_path / "server.pem"
    request = "req -x509 -newkey ed25519 -nodes -subj /CN=test -addext subjectAltName=IP:127.0.0.1"
    command = [need_program("openssl", "openssl"), *request.split(), "-keyout", "-"]
    pem.write_bytes(await asyncio.to_thread(subprocess.check_output, command))
    running = await start(tls=_tls(str(pem), None))
    response = await running.http.get("/health", ssl=ssl.create_default_context(cafile=pem))
    assert (response.url.scheme, await response.json()) == ("https", {"status": "ok"})
