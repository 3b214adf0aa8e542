import asyncio
import itertools
import json
import threading
from contextlib import aclosing
from datetime import UTC, datetime

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from integrations.talk import (
    AUDIOSEAL,
    FRAME,
    RATE,
    break_marker,
    ids_in,
    is_close,
    new_call,
    pieces,
    say,
    stream_of,
    until,
    voice,
)
from laidline_stream import LaidlineError, Marker
from laidline_stream.integrations import (
    BotCall,
    IdCounter,
    IdsExhausted,
    failure_counts,
    safe_marker,
    side,
)
from laidline_stream.integrations.outlet import Outlet
from support import KEY, mark, speech


@pytest.mark.usefixtures("no_stalls")
async def test_a_turn_comes_back_marked_in_the_same_chunks():
    audio = voice(4)
    async with new_call() as call:
        chunks = [out async for out in call.mark(stream_of(pieces(audio)), RATE)]
    assert [len(chunk) for chunk in chunks] == [FRAME] * 200
    marked = np.concatenate(chunks)
    assert np.abs(marked - mark(audio, RATE).astype(int)).max() <= 1
    assert ids_in(marked) == [77]


async def test_floats_and_bytes_cut_anywhere_come_back_as_they_came():
    async with new_call() as call:
        floats = await say(call, speech(RATE, 1))
        data = [out async for out in call.mark(stream_of(pieces(voice(1).tobytes(), 333)), RATE)]
    assert floats.dtype == np.float32
    assert is_close(floats, speech(RATE, 1))
    assert is_close(np.frombuffer(b"".join(data), "<i2"), voice(1))


@pytest.mark.parametrize("size", [240, 480, 700, 1200, 2400, 12_000])
async def test_at_most_100_ms_is_held_back(size):
    sent = []

    async def send(part):
        sent.append(len(part.audio))

    async with new_call() as call:
        outlet = Outlet(call.new_marker(), send)
        for count, frame in enumerate(pieces(voice(2), size), 1):
            await outlet.put(count, frame[:, None], RATE)
            for _ in range(3):
                await asyncio.sleep(0)
            assert count * size - sum(sent) <= RATE // 10
        outlet.close()


@pytest.mark.parametrize("threaded", [False, True])
@given(st.lists(st.integers(0, 30_000) | st.sampled_from(["text", "end", "barge-in"]), max_size=12))
def test_frames_keep_their_order_and_length_whatever_happens(threaded, script):
    audio, sent, expected = voice(2), {}, {}

    async def send(part):
        assert part.offset == sent.get(part.frame, 0)
        sent[part.frame] = part.offset + len(part.audio)

    async def run():
        call = new_call()
        await call.start_marking()
        call._voice.threaded = threaded  # as for AudioSeal, where a barge-in can land mid-step
        outlet = Outlet(call.new_marker(), send)
        for number, step in enumerate([*script, "end"]):
            if step == "barge-in":
                for dropped in outlet.discard(keep=lambda frame: frame % 2):
                    expected[dropped] = sent.get(dropped)
            elif isinstance(step, str):
                outlet.put_silent(number, ends_turn=step == "end")
                expected[number] = 0
            else:
                await outlet.put(number, audio[:step, None], RATE)
                expected[number] = step
            await asyncio.sleep(0)
        await asyncio.wait_for(outlet.drained(), 60)
        outlet.close()
        assert not call.failures

    asyncio.run(run())
    assert list(sent.items()) == [item for item in expected.items() if item[1] is not None]


async def test_a_stalled_source_still_gets_its_tail_played():
    async def stalling():
        yield voice(0.3)
        await asyncio.Event().wait()

    heard = 0
    async with new_call() as call, aclosing(call.mark(stalling(), RATE)) as turn:
        while heard < len(voice(0.3)):
            heard += len(await asyncio.wait_for(anext(turn), 60))
    assert heard == len(voice(0.3))


async def test_nothing_of_an_interrupted_turn_sounds_in_the_next():
    async with new_call() as call:
        async with aclosing(call.mark(stream_of(pieces(voice(5))), RATE)) as turn:
            await anext(turn)
        quiet = np.ones(RATE // 2, np.int16)
        assert np.abs(await say(call, quiet)).max() <= 2


async def test_an_error_in_the_source_follows_its_audio():
    async def failing():
        yield voice(1)
        raise ConnectionError

    heard = 0
    async with new_call() as call:
        with pytest.raises(ConnectionError):
            async for out in call.mark(failing(), RATE):
                heard += len(out)
    assert heard == RATE


async def test_a_failure_passes_audio_through_and_marking_resumes(monkeypatch, caplog):
    audio, errors, before = voice(8), [], failure_counts()["marking"]
    async with new_call(on_failure=errors.append) as call:
        break_marker(monkeypatch, {1})
        out = await say(call, audio)
    assert np.array_equal(out[RATE // 2 : 2 * RATE], audio[RATE // 2 : 2 * RATE])
    assert is_close(out, audio)
    assert ids_in(out[4 * RATE :]) == [77]
    assert call.failures == {"marking": 1}
    assert failure_counts()["marking"] == before + 1
    assert [str(error) for error in errors] == ["broken on purpose"]
    assert "broken on purpose" in caplog.text
    assert call.record.unmarked_seconds > 2
    assert call.record.marked_seconds + call.record.unmarked_seconds == pytest.approx(8, abs=0.01)


@pytest.mark.parametrize("bad", [np.nan, np.inf, 30_000.0])
async def test_a_bad_sample_costs_some_marking_and_no_speech(bad):
    audio = speech(RATE, 8).copy()
    audio[RATE // 2] = bad
    async with new_call() as call:
        out = await say(call, audio)
    assert (len(out), call.failures) == (len(audio), {"marking": 1})
    assert np.array_equal(out[RATE // 2 : 2 * RATE], audio[RATE // 2 : 2 * RATE], equal_nan=True)
    assert ids_in(out[4 * RATE :]) == [77]


@pytest.mark.parametrize(
    ("options", "stages"),
    [
        ({"weights": "no/such/folder"}, ["marking", "reading"]),
        ({"id": lambda issuer: 2**26}, ["marking"]),
    ],
)
async def test_a_call_that_cannot_be_marked_goes_on(options, stages):
    records = []
    async with new_call(on_record=records.append, **options) as call:
        assert np.array_equal(await say(call, voice(1)), voice(1))
    assert call.failures == dict.fromkeys(stages, 1)
    assert not records


async def test_ids_are_never_reused_when_they_run_out(tmp_path):
    counter, errors = IdCounter(tmp_path / "few", range(5, 6)), []
    db = f"sqlite:///{tmp_path}/ledger"  # in which no other test has used id 5
    async with new_call(id=counter, db=db) as first:
        await first.start_marking()
    async with new_call(id=counter, db=db, on_failure=errors.append) as call:
        assert np.array_equal(await say(call, voice(1)), voice(1))
    assert first.record.id == 5
    assert [type(error) for error in errors] == [IdsExhausted]


async def test_a_slow_start_does_not_hold_the_call(monkeypatch):
    monkeypatch.setattr(side, "START_SECONDS", 0.01)
    answered = asyncio.Event()

    async def slow_database(issuer):
        await answered.wait()
        return 123

    call = new_call(id=slow_database)
    assert np.array_equal(await say(call, voice(1)), voice(1))
    answered.set()
    await until(lambda: call.record)
    assert ids_in(await say(call, voice(4))) == [123]
    assert call.failures == {"marking": 1}
    await call.close()


async def test_an_id_read_later_leads_back_to_its_call():
    started, records, recordings = [], {}, {}

    async def store(record):
        await asyncio.sleep(0.01)
        records[record.id] = record

    begun = datetime.now(UTC)
    for reference in ("CA1", "CA2"):
        options = {"reference": reference, "on_start": started.append, "on_record": store}
        async with new_call(id=None, **options) as call:
            recordings[reference] = await say(call, voice(4))
        await call.close()
    for reference, recording in recordings.items():
        record = records[ids_in(recording)[0]]
        assert (record.issuer, record.reference, record.marked_seconds) == (7, reference, 4)
        assert begun <= record.start <= datetime.now(UTC)
        assert json.loads(json.dumps(record.to_dict()))["start"].endswith("+00:00")
    assert [(r.id, r.marked_seconds) for r in started] == [(id, 0) for id in records]


async def test_a_failing_callback_is_counted():
    async def fail_later(record):
        raise OSError

    async with new_call(on_start=lambda record: 1 / 0, on_record=fail_later) as call:
        assert is_close(await say(call, voice(1)), voice(1))
    assert call.failures == {"callback": 2}


async def test_the_loop_runs_while_a_long_clip_is_marked(monkeypatch):
    feed, ticks, steps = Marker.feed, itertools.count(), []
    now = 0

    async def tick():
        nonlocal now
        while True:
            now = next(ticks)
            await asyncio.sleep(0)

    monkeypatch.setattr(Marker, "feed", lambda m, a: steps.append((now, len(a))) or feed(m, a))
    ticking = asyncio.create_task(tick())
    async with new_call() as call:
        assert sum([len(out) async for out in call.mark(stream_of([voice(10)]), RATE)]) == 10 * RATE
    ticking.cancel()
    assert len(dict(steps)) == len(steps)
    assert max(size for _, size in steps) <= RATE // 2


@pytest.mark.usefixtures("no_stalls")
async def test_audioseal_runs_off_the_loop_and_a_stuck_step_is_given_up(monkeypatch):
    feed, threads, stuck = Marker.feed, set(), threading.Event()
    call = new_call(**AUDIOSEAL)
    monkeypatch.setattr(side, "START_SECONDS", 300)
    monkeypatch.setattr(safe_marker, "STUCK_SECONDS", 300)
    await call.start_marking()
    monkeypatch.setattr(
        Marker, "feed", lambda m, a: threads.add(threading.get_ident()) or feed(m, a)
    )
    marked = await say(call, voice(1))
    assert threads
    assert threading.get_ident() not in threads
    assert np.abs(marked - mark(voice(1), RATE, **AUDIOSEAL).astype(int)).max() <= 1

    monkeypatch.setattr(safe_marker, "STUCK_SECONDS", 0.01)
    monkeypatch.setattr(Marker, "feed", lambda *_: stuck.wait())
    try:
        assert np.array_equal(await say(call, voice(1)), voice(1))
    finally:
        stuck.set()
    assert call.failures == {"marking": 1}
    await call.close()


async def test_mistakes_are_refused():
    with pytest.raises(TypeError, match=r"Key\.load"):
        BotCall("bot.key")
    with pytest.raises(LaidlineError, match="id must be"):
        BotCall(KEY, id=-1)
    with pytest.raises(LaidlineError, match="no key"):
        await say(BotCall(), voice(1))
    async with new_call() as call:
        with pytest.raises(LaidlineError, match="one channel"):
            await say(call, np.zeros((100, 2), np.int16))
    with pytest.raises(LaidlineError, match="closed"):
        await say(call, voice(1))
