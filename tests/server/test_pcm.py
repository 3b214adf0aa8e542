import json

import pytest

from laidline_codecs import open_encoder
from laidline_stream.audio.pcm import to_int16
from support import speech


async def events_of(running, query, data, size):
    async with running.http.ws_connect(f"/streams/pcm?{query}") as ws:
        for at in range(0, len(data), size):
            await ws.send_bytes(data[at : at + size])
        await ws.send_json({"event": "stop"})
        return [message.json() async for message in ws]


@pytest.mark.parametrize("query", ["rate=8000", "encoding=alaw"])
async def test_audio_in_and_events_out(running, marked, query):
    pcm = to_int16(marked)
    data = open_encoder("g711a").encode(pcm) if "alaw" in query else pcm.tobytes()
    events = await events_of(running, f"{query}&call_id=c-1", data, 333)
    assert events == json.loads(json.dumps([event.to_dict() for event in running.events]))
    assert {"presence", "payload", "verified"} < {event["event"] for event in events}
    assert [events[-1][name] for name in ("verdict", "id", "t")] == ["verified", 77, 8]
    assert (await running.get("/calls/c-1/verdict"))["verdict"] == "verified"


async def test_minutes_in_one_message_lose_nothing(running):
    events = await events_of(running, "rate=8000", to_int16(speech(8000, 200)).tobytes(), 1 << 22)
    summary = [events[-1][name] for name in ("verdict", "t", "dropped_seconds")]
    assert summary == ["unmarked", 200, 0]


async def test_a_gateways_token_is_told_nothing(start, marked):
    running = await start(send_token="gateway")
    assert (
        await events_of(running, "rate=8000&token=gateway", to_int16(marked).tobytes(), 320) == []
    )
    assert (await running.summaries())[0].verdict == "verified"


async def test_no_rate_is_guessed_and_no_audio_still_gets_a_summary(running):
    assert "rate" in (await running.get("/streams/pcm"))["error"]
    (summary,) = await events_of(running, "rate=16000", b"", 1)
    assert summary["verdict"] == "insufficient"
