import pytest

from laidline_stream import LaidlineError
from laidline_stream.server.settings import Settings

TOKENS = {f"{scope}_token": scope for scope in ("send", "read", "mark", "admin")} | {"token": "all"}
OPENED_BY = {
    "GET /streams/twilio": {"send", "all"},
    "GET /streams/pcm": {"send", "all"},
    "POST /calls": {"send", "all"},
    "POST /detect": {"all"},  # its answer is a verdict
    "DELETE /calls/x": {"all"},
    "GET /calls/x/verdict": {"read", "all"},
    "GET /calls/x/report": {"read", "all"},
    "GET /records": {"read", "all"},
    "GET /metrics": {"read", "all"},
    "GET /mark": {"mark"},
    "POST /mark": {"mark"},
    "DELETE /records/00": {"admin", "all"},
    "POST /keys/reload": {"admin", "all"},
}


async def is_open(running, route, headers=None, **query):
    async with running.http.request(*route.split(), headers=headers, params=query) as answer:
        return answer.status not in (401, 403)


async def test_each_token_opens_its_own_routes_alone(start):
    running = await start(**TOKENS)
    for route, wanted in OPENED_BY.items():
        tried = (*TOKENS.values(), "", "wrong")
        assert {t for t in tried if await is_open(running, route, token=t)} == wanted, route


async def test_with_no_marking_token_only_a_server_with_no_secret_marks(start):
    assert not await is_open(await start(token="all"), "POST /mark", token="all")
    assert not await is_open(await start(twilio_token="12345"), "POST /mark")
    running = await start()
    assert await is_open(running, "POST /mark")
    for header in ("Origin", "X-Forwarded-For"):
        assert not await is_open(running, "POST /mark", {header: "elsewhere.example"})


@pytest.mark.parametrize("held_by_gateways", ["token", "send_token"])
def test_the_marking_token_is_not_a_gateways(held_by_gateways):
    with pytest.raises(LaidlineError, match="must differ"):
        Settings(mark_token="same", **{held_by_gateways: "same"})
