"""Whole conversations over G.711. Audio is fed faster than real time, turn by turn."""

from contextlib import aclosing, asynccontextmanager

import numpy as np
import pytest

from integrations.talk import (
    OTHER_KEY,
    RATE,
    ids_in,
    new_call,
    over_g711,
    pieces,
    say,
    stream_of,
    voice,
)
from laidline_stream import Key
from laidline_stream.integrations import BotCall
from support import KEY, clock, detect

STRANGER = Key(11, bytes(range(2, 34)))

pytestmark = pytest.mark.usefixtures("one_date")


@pytest.fixture
def no_payloads(monkeypatch):
    """As on a line that lets presence through, but no word."""
    monkeypatch.setattr("laidline_stream.payload.verifier.Verifier.judge", lambda *_: None)


def pause(seconds):
    return np.zeros(round(seconds * RATE), np.int16)


def turns(lengths, index=0):
    ends = (np.cumsum(lengths) * RATE).astype(int)
    return np.split(voice(sum(lengths), index), ends[:-1])


def names(events):
    return [event.event for event in events]


def bot(key, id):
    return BotCall(key, id=id, read_carriers="ripple", clock=clock)


def echo_of(audio, gain=0.3):
    return (np.concatenate([pause(0.25), audio]) * gain).astype(np.int16)


def hear(call, audio):
    for frame in pieces(over_g711(audio), 160):
        call.hear(frame, 8000)


@asynccontextmanager
async def connected():
    """The caller's leg is open before we speak, so that only its audio tells the time."""
    async with new_call() as call:
        hear(call, pause(0.02))
        yield call


async def events_of(call):
    await call.close()
    return [event async for event in call.events()]


@pytest.mark.parametrize("index", range(4))
@pytest.mark.parametrize("lengths", [[1] * 12, [0.5] * 12, [0.5, 3, 0.8, 2, 1.3, 0.6]], ids=str)
async def test_short_turns_with_pauses_give_the_payload_once(lengths, index):
    rng, line = np.random.default_rng(index), []
    async with new_call() as call:
        for turn in turns(lengths, index):
            line += [await say(call, turn), pause(rng.uniform(0.3, 2.5))]
    events = detect(over_g711(np.concatenate(line)), 8000)
    assert names(events) == ["presence", "payload", "verified", "summary"]
    assert events[1].id == 77 and events[-1].verdict == "verified"


@pytest.mark.parametrize("index", range(4))
async def test_turns_cut_short_by_barge_ins_give_the_payload(index):
    rng, line = np.random.default_rng(index), []
    async with new_call() as call:
        for turn in turns([3] * 8, index):
            async with aclosing(call.mark(stream_of(pieces(turn)), RATE)) as spoken:
                line += [await anext(spoken) for _ in range(rng.integers(25, 60))]
            line.append(pause(rng.uniform(0.5, 2)))
    assert ids_in(over_g711(np.concatenate(line)), 8000) == [77]


@pytest.mark.parametrize("seconds", [2, 3])
async def test_two_bots_in_turn_on_one_leg_are_each_named_and_verified(seconds):
    line = []
    async with bot(KEY, 1) as first, bot(KEY, 2) as second:
        for ours, theirs in zip(turns([seconds] * 3), turns([seconds] * 3, 2), strict=True):
            line += [await say(first, ours), pause(0.413), await say(second, theirs), pause(0.67)]
    *events, summary = detect(over_g711(np.concatenate(line)), 8000)
    assert [event.id for event in events if event.event == "payload"] == [1, 2] * 3
    assert summary.verdict == "verified"


@pytest.mark.parametrize("seconds", [0.7, 3])
async def test_our_echo_on_a_persons_leg_is_not_another_bot(seconds):
    async with connected() as call:
        for ours, theirs in zip(turns([seconds] * 4), turns([3] * 4, 2), strict=True):
            hear(call, np.concatenate([echo_of(await say(call, ours)), pause(0.3), theirs]))
        events = await events_of(call)
    assert call.echo_heard
    assert names(events) == ["summary"]
    assert (events[0].verdict, events[0].id, events[0].carrier) == ("unmarked", None, None)
    assert (await call.verdict(0)).verdict == "unmarked"


@pytest.mark.usefixtures("no_payloads")
async def test_an_echo_too_weak_for_a_payload_is_not_another_bot():
    async with connected() as call:
        line = np.concatenate([echo_of(await say(call, voice(3))), voice(5, 2)])
        assert names(detect(over_g711(line), 8000))[:2] == ["presence", "lost"]
        hear(call, line)
        events = await events_of(call)
    assert names(events) == ["summary"]
    assert "only while our own bot spoke" in events[0].cause


@pytest.mark.parametrize(
    ("seconds", "delay", "marked"), [(6, 0, True), (12, 0, True), (12, 4, True), (12, 0, False)]
)
async def test_echo_alone_is_not_a_person_either(seconds, delay, marked):
    async with connected() as call:
        said = await say(call, voice(seconds))
        hear(call, np.concatenate([pause(delay), echo_of(said if marked else voice(seconds))]))
        assert [event.verdict for event in await events_of(call)] == ["insufficient"]


@pytest.mark.parametrize("past", [1.5, 2.2, 2.9])
async def test_a_bot_that_outlasts_our_echo_is_never_unmarked(past):
    async with connected() as call, bot(STRANGER, 5) as other:
        line = await say(other, voice(6 + past, 2)) // 8
        line[: 6 * RATE] += echo_of(await say(call, voice(6)), gain=0.6)[: 6 * RATE]
        hear(call, line)
        *_, summary = await events_of(call)
    assert summary.verdict in ("present", "insufficient")


@pytest.mark.parametrize(
    ("key", "found", "verdict"),
    [
        (OTHER_KEY, ["payload", "verified"], "verified"),
        (KEY, ["payload", "verified"], "verified"),
        (STRANGER, ["foreign"], "present"),
    ],
    ids=["partner", "our other call", "stranger"],
)
async def test_another_bot_is_reported_once_between_our_echoes(key, found, verdict):
    async with connected() as call, bot(key, 5) as other:
        for ours, theirs in zip(turns([3] * 3), turns([3] * 3, 2), strict=True):
            answer = await say(other, theirs)
            hear(call, np.concatenate([echo_of(await say(call, ours)), pause(0.3), answer]))
        events = await events_of(call)
    assert call.echo_heard
    assert names(events) == ["presence", *found, "summary"]
    assert 3 <= events[0].start < 6.6
    assert events[1].issuer == key.issuer and events[-1].verdict == verdict


async def test_a_bot_that_talks_over_us_gives_its_own_payload():
    async with connected() as call, bot(OTHER_KEY, 5) as other:
        echo = echo_of(await say(call, voice(6)), gain=0.1)[: 6 * RATE]
        hear(call, echo + (await say(other, voice(6, 2))) // 2)
        *_, summary = await events_of(call)
    assert summary.id == 5 and summary.verdict in ("verified", "identified")


@pytest.mark.usefixtures("no_payloads")
async def test_a_mark_that_outlasts_our_speech_is_reported_without_a_payload():
    async with connected() as call, bot(OTHER_KEY, 5) as other:
        await say(call, voice(2))
        hear(call, await say(other, voice(8, 2)))
        presence, summary = await events_of(call)
    assert presence.t > 3
    assert summary.verdict == "present"
