import asyncio
import io
import json
import threading
import wave
from contextlib import asynccontextmanager
from dataclasses import replace

import aiohttp
import numpy as np
import pytest

from laidline_codecs import open_decoder, open_encoder
from laidline_stream import Key, LaidlineError, Marker
from laidline_stream.audio.pcm import to_int16
from laidline_stream.audiofile import read_mono, write_audio
from laidline_stream.integrations import voice
from laidline_stream.ledger import Ledger, MarkingFailed, Record
from laidline_stream.server.routes.marking import MEDIA_TYPES
from support import KEY, clock, detect, mark, speech

OTHER = Key(8, bytes(32))


@pytest.fixture
def start_marking(start, key_file):
    async def start_marking(*more_keys, **options):
        running = await start(tuple, mark_keys=(key_file, *more_keys), **options)
        hub = running.server.hub
        hub.streams.scorer.settings = replace(hub.streams.scorer.settings, clock=clock)
        return running

    return start_marking


@pytest.fixture
async def running(start_marking):
    return await start_marking()


@pytest.fixture(scope="module")
def pcm():
    return to_int16(speech(8000, 6))


@asynccontextmanager
async def opened(running, query="rate=8000"):
    async with running.http.ws_connect(f"/mark?{query}") as ws:
        yield ws, await ws.receive_json()


async def turn(ws, data, sizes=(320,), end="flush"):
    """Returns the audio that came back, and the events that came with it."""
    at, n = 0, 0
    while at < len(data):
        await ws.send_bytes(data[at : (at := at + sizes[(n := n + 1) % len(sizes)])])
    await ws.send_json({"event": end})
    audio, events = b"", []
    async for message in ws:
        if isinstance(message.data, bytes):
            audio += message.data
        elif (event := json.loads(message.data)) == {"event": f"{end}ed"}:
            return audio, events
        else:
            events.append(event)
    pytest.fail("the server closed the socket")


def read(audio, rate=8000):
    summary = detect(audio, rate)[-1]
    return summary.verdict, summary.id


def wav(audio):
    with wave.open(file := io.BytesIO(), "wb") as writer:
        writer.setparams((1, 2, 8000, 0, "NONE", ""))
        writer.writeframes(audio.tobytes())
    return file.getvalue()


@pytest.mark.parametrize("sizes", [(320,), (1, 0, 777, 33, 9001), (1 << 20,)])
async def test_any_chunking_gives_what_a_marker_gives(running, pcm, sizes):
    async with opened(running, "rate=8000&strength=0.7") as (ws, started):
        audio, events = await turn(ws, pcm.tobytes() + b"\x01", sizes)
    assert (started, events) == ({"event": "start", "issuer": 7, "id": started["id"]}, [])
    assert audio == mark(pcm, id=started["id"], strength=0.7).tobytes() + b"\x01"


async def test_audio_is_held_no_longer_than_by_a_marker(running, pcm):
    async with opened(running) as (ws, started):
        marker = Marker(KEY, started["id"], 8000, clock=clock)
        for frame in pcm[:8000].reshape(-1, 160):
            await ws.send_bytes(frame.tobytes())
            if due := marker.feed(frame.tobytes()):
                assert await ws.receive_bytes(timeout=10) == due


async def test_messages_that_have_piled_up_are_marked_together(running, pcm, monkeypatch):
    steps, feed = [], Marker.feed
    monkeypatch.setattr(Marker, "feed", lambda *a: steps.append(len(a[1])) or feed(*a))
    async with opened(running) as (ws, _):
        await turn(ws, pcm[:16_000].tobytes())  # 100 messages, all sent before the server runs
    assert sum(steps) == 16_000
    assert len(steps) <= 10


@pytest.mark.parametrize(("encoding", "codec"), [("ulaw", "g711u"), ("alaw", "g711a")])
async def test_g711_comes_back_as_g711(running, pcm, encoding, codec):
    async with opened(running, f"encoding={encoding}") as (ws, started):
        audio, _ = await turn(ws, open_encoder(codec).encode(pcm), (160,))
    assert len(audio) == len(pcm)
    assert read(open_decoder(codec).decode(audio)) == ("verified", started["id"])


async def test_each_id_is_fresh_and_on_disk_before_any_audio(running, pcm):
    async with opened(running) as (_, first), opened(running, "rate=8000&reference=c-1") as both:
        ws, started = both
        with Ledger() as another:
            (record,), _ = another.trace(7, started["id"])
        assert (record["reference"], record["route"]) == ("c-1", "mark")
        assert first["id"] != started["id"]
        await turn(ws, pcm.tobytes())
    await running.until(lambda: not running.server.hub.calls)
    record = await running.get(f"/records/{record['key']}")
    assert (record["marked_seconds"], record["unmarked_seconds"]) == (6, 0)


async def test_clear_drops_the_tail_and_a_bad_message_drops_nothing(running, pcm):
    async with opened(running) as (ws, started):
        cut, _ = await turn(ws, pcm[:8000].tobytes() + b"\x01", end="clear")
        assert 14_400 <= len(cut) < 16_000
        assert await turn(ws, b"") == (b"", [])
        await ws.send_bytes(pcm[:100].tobytes())
        await ws.send_str("flush")
        audio, (event,) = await turn(ws, pcm[100:].tobytes())
    assert (len(audio), event["event"]) == (pcm.nbytes, "error")
    assert read(audio) == ("verified", started["id"])


async def test_a_failure_keeps_speech_flowing_and_is_told(running, pcm, monkeypatch):
    async with opened(running) as (ws, started):
        with monkeypatch.context() as patch:
            patch.setattr(Marker, "feed", lambda *_: 1 / 0)
            audio, (began,) = await turn(ws, pcm[:8000].tobytes())
        assert audio == pcm[:8000].tobytes()
        audio, (ended,) = await turn(ws, pcm.tobytes())
    assert read(audio) == ("verified", started["id"])
    assert (began["event"], began["ongoing"], ended["seconds"]) == ("marking_failed", True, 1)
    assert [type(event) for event in running.events] == [MarkingFailed] * 2
    assert running.metric("unmarked_seconds_total") == 1
    (record,) = await running.get("/records")
    assert record["failures"] == [ended]


async def test_speech_flows_unmarked_until_a_slow_ledger_gives_an_id(running, pcm, monkeypatch):
    answers, take_id = threading.Event(), Record.take_id
    monkeypatch.setattr(voice, "LEDGER_SECONDS", 0.05)
    monkeypatch.setattr(Record, "take_id", lambda *a: answers.wait(60) and take_id(*a))
    async with opened(running) as (ws, started):
        audio, (failure,) = await turn(ws, pcm[:8000].tobytes())
        assert (started["id"], audio) == (None, pcm[:8000].tobytes())
        assert "ledger" in failure["cause"]
        answers.set()
        while not (events := (await turn(ws, b""))[1]):  # noqa: ASYNC110
            await asyncio.sleep(0.01)
        audio, _ = await turn(ws, pcm.tobytes())
    assert read(audio) == ("verified", events[0]["id"])


async def test_a_silent_bot_stays_and_gets_its_tail_at_shutdown(start_marking, pcm):
    running = await start_marking(idle_seconds=0.6)
    async with opened(running) as (ws, _):
        await ws.send_bytes(pcm[:100].tobytes())
        receiving = asyncio.create_task(ws.receive_bytes())  # which answers pings
        await asyncio.sleep(1)
        (call,) = running.server.hub.calls
        call.end("the server is shutting down")
        assert len(await receiving) == 200
        assert (await ws.receive()).data == aiohttp.WSCloseCode.GOING_AWAY


@pytest.mark.parametrize(
    ("query", "cause"),
    [
        ("issuer=7", "rate"),
        ("issuer=7&rate=100", "sample rate"),
        ("issuer=7&rate=8k", "rate"),
        ("issuer=7&encoding=mp3", "encoding"),
        ("rate=8000", "issuer must be one of 7, 8"),
        ("rate=8000&issuer=9", "issuer must be one of 7, 8"),
        ("issuer=8&rate=8000&strength=nan", "strength"),
        ("issuer=8&rate=8000&reference=" + "x" * 257, "reference"),
        ("issuer=8&rate=8000", "WebSocket"),
    ],
    ids=range(9),
)
async def test_a_bad_request_names_its_cause_and_uses_no_id(start_marking, tmp_path, query, cause):
    OTHER.save(tmp_path / "other.key")
    running = await start_marking(tmp_path / "other.key")
    answer = await running.http.get(f"/mark?{query}")
    assert (answer.status, cause in (await answer.json())["error"]) == (400, True)
    assert await running.get("/records") == []


async def test_mark_keys_are_reloaded_and_never_ambiguous(start, start_marking, key_file, tmp_path):
    assert (await (await start()).http.post("/mark")).status == 404
    Key(7, bytes(32)).save(tmp_path / "second.key")
    with pytest.raises(LaidlineError, match="a second --mark-key"):
        await start_marking(tmp_path / "second.key")
    running = await start_marking()
    key_file.unlink()
    OTHER.save(key_file)
    assert (await (await running.http.post("/keys/reload")).json())["issuers"] == [8]
    async with opened(running) as (_, started):
        assert started["issuer"] == 8


async def test_a_file_comes_back_marked_and_recorded(running, pcm):
    answer = await running.http.post("/mark?reference=prompt-1", data=wav(pcm))
    id = int(answer.headers["Laidline-Id"])
    with wave.open(io.BytesIO(await answer.read())) as reader:
        audio = np.frombuffer(reader.readframes(1 << 20), "<i2")
    assert (answer.content_type, len(audio), read(audio)) == (
        "audio/wav",
        len(pcm),
        ("verified", id),
    )
    (record,) = await running.get("/records", q="prompt-1")
    assert (record["ids"][0]["id"], record["marked_seconds"]) == (id, 6)


async def test_a_file_keeps_its_format_and_each_channel_gets_an_id(running, pcm, tmp_path):
    both = np.stack([speech(8000, 4), speech(8000, 4, index=1)])
    write_audio(path := tmp_path / "two.flac", [both], 8000, 2)
    (form := aiohttp.FormData()).add_field("file", path.read_bytes(), filename=path.name)
    answer = await running.http.post("/mark", data=form)
    assert (await answer.read())[:4] == b"fLaC"
    assert len(set(answer.headers["Laidline-Id"].split(", "))) == 2

    bare = open_encoder("g711u").encode(pcm)
    answer = await running.http.post("/mark?encoding=ulaw", data=bare)
    assert len(await answer.read()) == len(bare)


@pytest.mark.parametrize("suffix", MEDIA_TYPES)
async def test_a_file_can_come_back_in_each_format(running, tmp_path, suffix):
    bare = to_int16(speech(24_000, 4)).tobytes()
    answer = await running.http.post(f"/mark?rate=24000&format={suffix}", data=bare)
    assert answer.content_type == MEDIA_TYPES[suffix], await answer.text()
    (path := tmp_path / f"marked.{suffix}").write_bytes(await answer.read())
    assert detect(read_mono(path, 8000))[-1].id == int(answer.headers["Laidline-Id"])


async def test_a_file_that_cannot_be_marked_is_refused(start_marking, pcm, tmp_path):
    running = await start_marking(max_upload_bytes=200_000)
    write_audio(quiet := tmp_path / "quiet.flac", [np.zeros(800_000, np.float32)], 8000, 1)
    for query, body, status, cause in [
        ("", wav(pcm[:2000]), 400, "marked.wav: not written: upload is too short"),
        ("", b"not audio" * 99, 400, "upload: not an audio file"),
        ("format=../x.ul", wav(pcm), 400, "format is one of"),
        ("format=wav", quiet.read_bytes(), 413, "the marked file is over"),
    ]:
        answer = await running.http.post(f"/mark?{query}", data=body)
        assert (answer.status, (await answer.json())["error"][: len(cause)]) == (status, cause)
