"""POST /verify, and the checks that a reader makes of what comes back."""

import asyncio
import base64
import hashlib
import json
import re
import socket
from collections import Counter
from itertools import batched

import aiohttp
import pytest
from aiohttp import web
from aiohttp.test_utils import TestServer
from joserfc import jws
from joserfc.jwk import KeySet

from gateways import port_of, send_rtp
from laidline_stream import Ledger, Trust
from laidline_stream.audio.pcm import to_int16
from laidline_stream.proof import answers, limits, reports
from laidline_stream.proof.signing import SigningKey, SigningKeys
from laidline_stream.server.routes import verify
from proving import WORD, copied, genuine, served
from support import KEY, detect, mark, speech

pytestmark = pytest.mark.filterwarnings("ignore:EdDSA is deprecated")

NONCE = "n" * 16


def pcm(audio):
    return to_int16(audio).tobytes()


def path(word=WORD, nonce=NONCE):
    return f"/verify?word={word:018x}&nonce={nonce}"


def encoded(fields):
    return base64.urlsafe_b64encode(json.dumps(fields).encode()).rstrip(b"=")


def claims_of(token):
    return json.loads(base64.urlsafe_b64decode(token.split(b".")[1] + b"=="))


@pytest.mark.parametrize("workers", [0, 1])
async def test_a_stranger_with_the_card_judges_live_rtp_calls(trust, tmp_path, workers):
    calls = {"verified": genuine(), "copied": copied(), "replayed": genuine(14, age=1000)}
    with served(tmp_path, keys=(), trust=trust, workers=workers) as bank:
        for ssrc, audio in enumerate(calls.values(), 1):
            await send_rtp(port_of(bank.urls["rtp"]), audio, ssrc=ssrc)
        async with asyncio.timeout(60):
            while not set(calls) <= {event.event for event in bank.events}:  # noqa: ASYNC110
                await asyncio.sleep(0.02)
    summaries = sorted(await bank.summaries(3), key=lambda summary: summary.stream[-1])
    assert [(s.verdict, s.issuer, s.id) for s in summaries] == [(v, 7, 77) for v in calls]


def test_an_upload_is_verified_with_the_card(trust, tmp_path):
    with served(tmp_path, keys=(), trust=trust) as bank:
        reply = bank.get("/detect?encoding=s16le&rate=8000", pcm(genuine(14, age=1000)))
    assert json.loads(reply)["events"][-1]["verdict"] == "verified"


def test_a_stock_library_checks_an_answer(issuer):
    keys = KeySet.import_key_set(json.loads(issuer.get("/.well-known/jwks.json")))
    token = jws.deserialize_compact(issuer.get(path(), pcm(genuine())), keys, ["EdDSA"])
    said = json.loads(token.payload)
    assert token.headers()["typ"] == answers.TYP != reports.TYP
    assert (said["nonce"], said["verdict"], said["id"]) == (NONCE, "verified", 77)
    assert said["sha256"] == hashlib.sha256(pcm(genuine())).hexdigest()


def _resigned(issuer, token, typ=answers.TYP, **changes):
    return SigningKeys(issuer.signing_key).all()[0].sign(typ, claims_of(token) | changes).encode()


def _headed(token, header, signature):
    kid = json.loads(base64.urlsafe_b64decode(token.split(b".")[0] + b"=="))["kid"]
    head = encoded({"typ": answers.TYP, "kid": kid, **header})
    return b".".join([head, token.split(b".")[1], signature])


def _own_key(token):
    key = SigningKey.generate()
    forged = key.sign(answers.TYP, claims_of(token)).encode()
    return _headed(token, {"alg": "EdDSA", "jwk": key.jwk}, forged.split(b".")[2])


def _changed(token):
    head, _, signature = token.split(b".")
    return b".".join([head, encoded(claims_of(token) | {"id": 78}), signature])


_TOO_LONG = [{"verdict": "copied", "start": 0, "end": 99, "resumes": False}]
# What stands between a reader and its issuer, and what the reader then says.
MEDDLING = {
    "replayed": (lambda i, nonce, audio: i.get(path(), audio), "nonce differs"),
    "other audio": (lambda i, nonce, _: i.get(path(nonce=nonce), pcm(genuine())), "sha256 differs"),
    "other word": (lambda i, nonce, audio: i.get(path(WORD ^ 1, nonce), audio), "word differs"),
}
TAMPERING = {
    "changed": (lambda i, token: _changed(token), "signature does not hold"),
    "alg none": (lambda i, token: _headed(token, {"alg": "none"}, b""), "signature does not hold"),
    "own key": (lambda i, token: _own_key(token), "signature does not hold"),
    "a report": (lambda i, token: _resigned(i, token, reports.TYP), "its type is not"),
    "stale": (lambda i, token: _resigned(i, token, iat=1), "apart"),
    "too long": (lambda i, token: _resigned(i, token, id=77, intervals=_TOO_LONG), "malformed"),
    "endless": (lambda i, token: b"e" * 1_000_000, "not a compact JWS"),
}


@pytest.mark.parametrize("kind", [*MEDDLING, *TAMPERING, "redirect"])
async def test_an_answer_that_was_meddled_with_leaves_present(issuer, tmp_path, kind):
    change, cause = (MEDDLING | TAMPERING).get(kind, (None, "status 307"))

    async def between(request):
        nonce, audio = request.query["nonce"], await request.read()
        if kind in MEDDLING:
            return web.Response(body=change(issuer, nonce, audio))
        if kind in TAMPERING:
            return web.Response(body=change(issuer, issuer.get(path(nonce=nonce), audio)))
        raise web.HTTPTemporaryRedirect(issuer.urls["http"] + request.path_qs)

    (app := web.Application()).router.add_post("/verify", between)
    async with TestServer(app, host="127.0.0.1") as middle:
        trust = Trust(issuer.save_card(tmp_path / "card.json", url=str(middle.make_url(""))))
        *_, summary = await asyncio.to_thread(detect, genuine(5), keys=(), trust=trust)
    assert (summary.verdict, summary.id) == ("present", None) and cause in summary.cause


def test_a_card_outlives_a_rotation_but_not_a_revocation(tmp_path):
    with served(tmp_path, public_verify=True) as issuer:
        trust, keys = Trust(issuer.card), SigningKeys(issuer.signing_key)
        keys.rotate()
        assert trust.ask(WORD, pcm(genuine())).result().id == 77
        keys.revoke(keys.all()[1].kid)
        assert "fetch the card again" in trust.ask(WORD, pcm(genuine())).result().cause
        issuer.save_card()
        assert trust.ask(WORD, pcm(genuine())).result().id == 77


def test_a_wrong_card_and_a_closed_route_verify_nothing(issuer, tmp_path):
    with served(tmp_path) as closed:
        assert "--public-verify" in Trust(closed.card).ask(WORD, bytes(2)).result().cause
        wrong = closed.save_card(url=issuer.urls["http"])
    *_, summary = detect(genuine(), keys=(), trust=Trust(wrong))
    assert summary.verdict == "present" and "fetch the card again" in summary.cause


@pytest.mark.parametrize(
    ("url", "size", "status"),
    [
        ("/verify", 2, 400),
        (path(nonce="short"), 2, 400),
        (path(2**70), 2, 400),
        (path(), 0, 400),
        (path(), 3, 400),
        (path(), verify.MAX_BYTES + 2, 413),
        (path(9 << 54), 2, 409),
        (path(), 2, 200),
        (path(), verify.MAX_BYTES, 200),
    ],
)
async def test_a_bad_question_gets_a_clear_refusal(issuer, url, size, status):
    async with aiohttp.request("POST", issuer.urls["http"] + url, data=bytes(size)) as reply:
        assert reply.status == status and (status == 200 or (await reply.json())["error"])


def test_10000_probes_cost_little_and_lock_no_genuine_caller_out(tmp_path, monkeypatch):
    examined, examine = [], verify.examine
    monkeypatch.setattr(verify, "examine", lambda *args: examined.append(1) or examine(*args))
    statuses, stolen = Counter(), KEY.seal(5)

    def probe(issuer, words):
        """Sent in one go, since a round trip for each would take most of the test's time."""
        head = "POST {} HTTP/1.1\r\nHost: 127.0.0.1\r\nContent-Length: 2\r\n"
        requests = "\r\n\0\0".join(head.format(path(word)) for word in words)
        with socket.create_connection(("127.0.0.1", port_of(issuer.urls["http"]))) as sock:
            sock.sendall(f"{requests}Connection: close\r\n\r\n\0\0".encode())
            with sock.makefile("rb") as replies:
                return Counter(map(int, re.findall(rb"HTTP/1.1 (\d+)", replies.read())))

    with served(tmp_path, public_verify=True) as issuer:
        # Guessed tags, and a recorded word on other audio.
        guesses = (stolen if n % 2 else WORD ^ (n + 1) for n in range(10_000))
        for words in batched(guesses, 25, strict=True):
            statuses += probe(issuer, words)
        assert statuses[429] > 9700 and statuses[200] + statuses[429] == 10_000
        assert len(examined) < 500
        # With the tag checks spent, a right word on its own looks like a wrong one.
        assert probe(issuer, [KEY.seal(6)]) == {429: 1}
        events = detect(genuine(), keys=(), trust=Trust(issuer.card))
    assert events[-1].verdict == "verified"  # from the prober's own address
    assert "foreign" not in [event.event for event in events]


def test_failures_on_one_word_bar_only_the_address_that_made_them():
    budget = limits.Limits()
    failures = 0
    while budget.admits(WORD, "prober"):
        budget.answered(WORD, "prober", proven=False, failed=True)
        failures += 1
    assert failures == 200
    assert budget.admits(WORD, "bank") and budget.admits(KEY.seal(78), "prober")


async def test_no_key_score_or_reference_leaves_by_a_public_route(tmp_path):
    with Ledger(f"sqlite:///{tmp_path}/ledger.sqlite") as ledger:
        record = ledger.record("bot", kind="bot", reference="customer-4711")
        id = record.issue(KEY.issuer)
    with served(tmp_path, public_verify=True, token="the-token") as issuer:
        told = [issuer.get(f"/.well-known/{name}") for name in ("jwks.json", "laidline-issuer")]
        told += [issuer.get("/health"), issuer.get("/openapi.json")]
        audio = pcm(mark(speech(8000, 10), id=id))
        said = claims_of(issuer.get(path(KEY.seal(id)), audio))
        async with aiohttp.request("GET", f"{issuer.urls['http']}/calls/a/report") as reply:
            assert reply.status == 401
    assert said["verdict"] == "verified" and len(said["intervals"]) < 4
    for interval in said["intervals"]:
        assert set(interval) == {"verdict", "start", "end", "spoken_at", "resumes"}
        assert all(round(interval[edge] * 10, 6) % 2 == 0 for edge in ("start", "end"))
    asked = {"version", "iat", "nonce", "sha256", "word", "issuer"}
    assert set(said) == asked | {"id", "verdict", "binds", "disowned", "intervals"}
    text = b"".join([*told, json.dumps(said).encode()]).decode()
    signing = bytes.fromhex(SigningKeys(issuer.signing_key).all()[0].secret)
    for secret in (KEY.secret, signing):
        assert (
            secret.hex() not in text and base64.urlsafe_b64encode(secret)[:40].decode() not in text
        )
    assert not any(word in text for word in ("customer-4711", "the-token", KEY.fingerprint))
