"""A report holds for any JOSE library and for `check`, and says truly where its audio came from."""

import base64
import json
import stat
from concurrent.futures import ThreadPoolExecutor
from urllib.error import HTTPError

import aiohttp
import pytest
from joserfc import jws
from joserfc.errors import JoseError
from joserfc.jwk import KeySet

from laidline_stream.audio.pcm import to_int16
from laidline_stream.cli.main import main
from laidline_stream.proof.signing import SigningKeys
from proving import WORD, copied, genuine, served

pytestmark = pytest.mark.filterwarnings("ignore:EdDSA is deprecated")


async def call(server, call_id, audio, meanwhile=lambda: None):
    url = f"{server.urls['http']}/streams/pcm?rate=8000&call_id={call_id}"
    async with aiohttp.ClientSession() as http, http.ws_connect(url) as ws:
        await ws.send_bytes(to_int16(audio).tobytes())
        await ws.receive()
        meanwhile()
        await ws.send_json({"event": "stop"})
        async for _ in ws:
            pass


def upload(server, call_id, audio):
    server.get(f"/detect?encoding=s16le&rate=8000&call_id={call_id}", to_int16(audio).tobytes())


def stock_check(server, token):
    keys = KeySet.import_key_set(json.loads(server.get("/.well-known/jwks.json")))
    return json.loads(jws.deserialize_compact(token, keys, ["EdDSA"]).payload)


def report(server, call_id):
    return stock_check(server, server.get(f"/calls/{call_id}/report"))


@pytest.fixture
def check(tmp_path, capsys):
    def check(token, card, *options):
        (path := tmp_path / "report.jws").write_bytes(token)
        return main(["check", str(path), f"--trust={card}", *options]), "".join(capsys.readouterr())

    return check


@pytest.fixture(scope="module")
def token(issuer):
    upload(issuer, "filed", copied())
    return issuer.get("/calls/filed/report")


async def test_a_report_outlives_its_server_and_is_checked_offline(tmp_path, check):
    with served(tmp_path) as first:
        await call(first, "a/b", genuine())
    with served(tmp_path) as second:
        said = stock_check(second, token := second.get("/calls/a/b/report"))
        assert report(second, said["record"])["summaries"] == said["summaries"]
    assert (said["kind"], said["route"], said["in_progress"]) == ("call", "pcm", False)
    assert (said["verdict"], said["issuer"], said["id"], said["max_age"]) == (
        "verified",
        7,
        77,
        300,
    )
    assert [span["verdict"] for span in said["summaries"][0]["spans"]] == ["verified"]
    status, text = check(token, first.card)
    assert status == 0 and "heard live, by pcm" in text and "verified, issuer 7 id 77" in text
    assert json.loads(check(token, first.card, "--json")[1]) == said


async def test_an_upload_neither_passes_as_a_call_nor_adds_to_one(issuer, check):
    upload(issuer, "x", genuine())
    said = report(issuer, "x")
    assert (said["kind"], said["route"], said["age_judged"]) == ("upload", "upload", False)
    text = check(issuer.get("/calls/x/report"), issuer.card)[1]
    assert "not a live call" in text and "may be a replay" in text
    during = []
    await call(
        issuer,
        "x",
        copied(),
        lambda: during.append(upload(issuer, "x", genuine()) or report(issuer, "x")),
    )
    upload(issuer, "x", genuine())
    after = report(issuer, "x")
    assert during[0]["in_progress"] and during[0]["record"] == after["record"]
    assert [stream["route"] for stream in during[0]["summaries"] + during[0]["unfinished"]] == [
        "pcm"
    ]
    assert [(s["route"], s["verdict"]) for s in after["summaries"]] == [("pcm", "copied")]
    upload(issuer, after["record"], genuine())  # named after the call's record
    assert report(issuer, after["record"])["verdict"] == "copied"


def edited(token, part, old, new):
    parts = token.split(b".")
    text = base64.urlsafe_b64decode(parts[part] + b"==")
    assert old in text
    parts[part] = base64.urlsafe_b64encode(text.replace(old, new)).rstrip(b"=")
    return b".".join(parts)


@pytest.mark.parametrize(
    "change",
    [
        lambda token: edited(token, 1, b"copied", b"verified"),
        lambda token: edited(token, 1, b'"upload"', b'"call"'),
        lambda token: edited(token, 0, b"EdDSA", b"none").rpartition(b".")[0] + b".",
        lambda token: edited(token, 0, b"EdDSA", b"HS256"),
        lambda token: token[:-10],
    ],
)
def test_a_changed_report_fails(issuer, token, check, change):
    status, text = check(change(token), issuer.card)
    assert status == 1 and "proves nothing" in text and "verdict" not in text
    with pytest.raises((JoseError, ValueError)):
        stock_check(issuer, change(token))


def test_a_wrong_or_expired_card_and_an_answer_fail(issuer, token, check, tmp_path):
    with served(tmp_path / "other") as other:
        status, text = check(token, other.card)
    assert status == 1 and "not on the card" in text
    expired = issuer.save_card(tmp_path / "old.json", expires="2020-01-01T00:00:00Z")
    assert check(token, expired)[0] == 1
    answer = issuer.get(f"/verify?word={WORD:018x}&nonce={'n' * 16}", bytes(2))
    assert check(answer, issuer.card)[0] == check(b"", issuer.card)[0] == 1


def test_a_report_from_an_editor_or_a_mail_holds(issuer, token, check):
    assert check(b"\xef\xbb\xbf" + token[:70] + b"\r\n" + token[70:] + b"\n", issuer.card)[0] == 0


def test_servers_share_a_key_that_is_rotated_and_revoked(tmp_path, check):
    shared = tmp_path / "keys/signing.json"
    signing = ["signing", f"--signing-key={shared}"]
    with (
        served(tmp_path / "a", signing_key=shared) as a,
        served(tmp_path / "b", signing_key=shared) as b,
    ):
        upload(a, "x", genuine()[:8000])
        old, (first,) = a.get("/calls/x/report"), SigningKeys(shared).all()
        assert main([*signing, "rotate"]) == 0
        new = a.get("/calls/x/report")
        assert check(new, b.card)[0] == 1
        assert check(old, b.save_card())[0] == check(new, b.card)[0] == 0
        assert main([*signing, "revoke", first.kid]) == 0
        status, text = check(old, b.save_card())
        assert status == 1 and "revoked" in text and stock_check(b, new)
        assert first.kid not in b.get("/.well-known/jwks.json").decode()
    assert stat.S_IMODE(shared.stat().st_mode) == 0o600 and first.secret not in shared.read_text()
    secret = SigningKeys(shared).all()[0].secret.encode()
    assert not any(secret in file.read_bytes() for file in tmp_path.glob("?/ledger*"))


def test_many_first_uses_make_one_key(tmp_path):
    with ThreadPoolExecutor(8) as threads:
        kids = threads.map(lambda _: SigningKeys(tmp_path / "new/key").all()[0].kid, range(8))
    assert len(set(kids)) == 1


def test_a_damaged_key_file_is_not_replaced_nor_named_in_public(tmp_path):
    with served(tmp_path) as server:
        server.signing_key.write_text("{")
        with pytest.raises(HTTPError) as refusal:
            server.get("/.well-known/jwks.json")
        with refusal.value as reply:
            assert reply.code == 503 and str(tmp_path) not in reply.read().decode()
    assert server.signing_key.read_text() == "{"


def test_the_cards_url_never_comes_from_the_request(issuer):
    card = json.loads(issuer.get("/.well-known/laidline-issuer", Host="elsewhere.example"))
    assert (card["url"], card["name"], card["issuers"]) == (issuer.urls["http"], "Acme", [7])
