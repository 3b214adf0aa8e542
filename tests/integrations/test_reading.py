import asyncio

import pytest

from integrations.talk import (
    AUDIOSEAL,
    OTHER_KEY,
    RATE,
    ids_in,
    new_call,
    other_bot,
    pieces,
    say,
    stream_of,
    until,
    voice,
)
from laidline_stream import Detector, Keyring, LaidlineError
from laidline_stream.integrations import read_verdict
from laidline_stream.reading import lane, scorer
from support import KEY, clock, mark


async def verdict_of(audio, keys=(OTHER_KEY,)):
    return await read_verdict(stream_of(pieces(audio)), RATE, keys, timeout=60, carrier="ripple")


async def test_each_kind_of_caller_gets_its_verdict():
    bot = await verdict_of(other_bot(8))
    assert (bot.verified, bot.issuer, bot.id, bot.carrier) == (True, 9, 5, "ripple")
    stranger = await verdict_of(other_bot(8), keys=[KEY])
    assert (stranger.verdict, stranger.foreign_issuer) == ("present", 9)
    assert stranger.issuer is stranger.id is None
    assert (await verdict_of(voice(8))).verdict == "unmarked"
    assert (await verdict_of(voice(0.5))).cause == "too little speech"
    assert (await verdict_of(voice(0))).cause == "no audio"


async def test_a_verdict_does_not_wait_for_the_audio_to_end():
    async def endless(audio):
        yield audio
        await asyncio.Event().wait()

    options = {"keys": [OTHER_KEY], "carrier": "ripple"}
    assert (await read_verdict(endless(other_bot(8)), RATE, timeout=None, **options)).verified
    silent = await read_verdict(endless(voice(0.2)), RATE, timeout=0.05, **options)
    assert silent.verdict == "insufficient"


async def test_a_verdict_may_be_asked_again_as_the_call_goes_on():
    async with new_call(reference="CA1") as call:
        call.hear(voice(8), RATE)
        assert (await call.verdict(0)).verdict == "insufficient"  # not read yet
        while (await call.verdict(0.05)).verdict != "unmarked":
            pass
        call.hear(other_bot(8).tobytes(), RATE)
        later = await call.verdict(60)
        assert (later.verdict, later.id, later.verified) == ("mixed", 5, False)
    events = [event async for event in call.events()]
    assert [event.event for event in events] == ["presence", "payload", "verified", "summary"]
    assert {(event.stream, event.call_id) for event in events} == {("caller", "CA1")}


async def test_calls_are_scored_together_and_leave_no_task_behind(monkeypatch):
    advance, batches, tasks = scorer.advance, [], asyncio.all_tasks()
    monkeypatch.setattr(scorer, "advance", lambda s: batches.append(len(s)) or advance(s))
    calls = [new_call() for _ in range(4)]
    await asyncio.gather(*(call.start() for call in calls))
    for id, call in enumerate(calls):
        call.hear(other_bot(8, id), RATE)
    assert [(await call.verdict(60)).id for call in calls] == [0, 1, 2, 3]
    assert batches[0] == 4
    await asyncio.gather(*(call.close() for call in calls))
    await until(lambda: asyncio.all_tasks() == tasks)


async def test_old_speech_is_replayed_and_outranks_a_verified_stream():
    old = mark(voice(8), RATE, id=6, key=OTHER_KEY, clock=lambda: clock() - 3600)
    async with new_call() as call, new_call(max_age=None) as lenient:
        await call.read(stream_of([other_bot(8)]), RATE, "live")
        for each in (call, lenient):
            await each.read(stream_of([old]), RATE, "tape")
        assert (await lenient.verdict(60)).verified
    found = await call.verdict(0)
    assert (found.verdict, found.stream, found.id, found.verified) == ("replayed", "tape", 6, False)
    assert (await call.verdict(0, "live")).verified


async def test_strength_scales_the_mark():
    async with new_call() as full, new_call(strength=0.5) as half:
        marks = [await say(call, voice(2)) - voice(2).astype(float) for call in (full, half)]
    assert marks[1].std() / marks[0].std() == pytest.approx(0.5, abs=0.02)


async def test_participants_are_judged_apart():
    async with new_call() as call:
        await call.read(stream_of([voice(8)]), RATE, "ann")
        await call.read(stream_of([other_bot(8)]), RATE, "bot")
        assert (await call.verdict(60, "ann")).verdict == "unmarked"
        assert (await call.verdict(60)).stream == "bot"


async def test_a_key_added_to_a_keyring_reaches_a_call_in_progress():
    async with new_call(keyring := Keyring([KEY])) as call:
        keyring.replace([KEY, OTHER_KEY])
        call.hear(other_bot(8), RATE)
        assert (await call.verdict(60)).verified


async def test_a_failure_in_scoring_is_never_read_as_unmarked(monkeypatch):
    async with new_call() as call, new_call() as quiet:
        with monkeypatch.context() as patch:
            patch.setattr(scorer, "advance", lambda _: 1 / 0)
            call.hear(voice(8), RATE)
            assert (await call.verdict(60)).cause == "reading failed"
        for each in (call, quiet):
            each.hear(voice(1), RATE)
            assert each.failures == {"reading": 1}
        assert (await verdict_of(other_bot(8), [KEY, OTHER_KEY])).verified


async def test_mistakes_are_refused():
    with pytest.raises(LaidlineError, match="before the call's start"):
        new_call().hear(voice(1), RATE)
    with pytest.raises(LaidlineError, match="sample rate"):
        await read_verdict(stream_of([voice(1)]), 24, timeout=60, carrier="ripple")


async def test_a_fault_in_one_calls_reading_spares_the_others(monkeypatch):
    write = lane.Lane.write
    monkeypatch.setattr(lane.Lane, "write", lambda *args: 1 / (args[2] == RATE) and write(*args))
    async with new_call() as broken, new_call() as sound:
        broken.hear(voice(4, rate=8000), 8000)
        sound.hear(other_bot(8), RATE)
        assert (await broken.verdict(60)).verdict == "undecodable"
        assert (await sound.verdict(60)).id == 5
    assert (broken.failures, sound.failures) == ({"reading": 1}, {})


async def test_weights_meant_for_reading_leave_the_bot_marked():
    async with new_call(read_carriers=None, weights=AUDIOSEAL["weights"]) as call:
        assert ids_in(await say(call, voice(3))) == [77]
        await call.read(stream_of([voice(1)]), RATE)
    assert [event.carriers async for event in call.events()] == [("ripple", "audioseal")]
    assert not call.failures


@pytest.mark.parametrize("carrier", [None, "ripple", "audioseal", ["ripple", "audioseal"]])
def test_a_mistyped_weights_folder_is_never_ignored(carrier, tmp_path):
    with pytest.raises(LaidlineError, match="typo"):
        Detector([], 8000, carrier=carrier, weights=tmp_path / "typo")
