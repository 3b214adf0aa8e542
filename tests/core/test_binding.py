"""`verified` means that this bot spoke these words, now."""

from datetime import datetime
from functools import partial

import numpy as np
import pytest

from laidline_sims.forgery import attacks, trials
from laidline_sims.forgery.attacks import Loot
from laidline_sims.path import parse_path
from laidline_stream import Detector, Key, Keyring, LaidlineError, Marker
from laidline_stream.carriers import load_carrier
from laidline_stream.carriers.ripple.chips import MOST_LEAD_SECONDS
from laidline_stream.samples import speech_paths
from support import KEY, detect, mark, speech

RATE = 8000
NOW, YEAR = 1.9e9, 365.25 * 86_400


def at(time):
    return {"clock": lambda: time}


def g711(audio):
    return parse_path("g711u").apply(audio, RATE, np.random.default_rng(0))


def names(events):
    return [event.event for event in events]


def spoken_at(found):
    return datetime.fromisoformat(found.spoken_at).timestamp()


def long_spans(summary):
    return [span for span in summary.spans if span.end - span.start > 1]


@pytest.fixture(scope="module")
def marked():
    return mark(speech(RATE, 12), **at(NOW))


@pytest.fixture
def loot(marked):
    other, rng = speech(RATE, 12, 2), np.random.default_rng(0)
    return Loot(load_carrier("ripple"), marked, other, rng, speech(RATE, 12))


@pytest.mark.parametrize("years", [0, 1, 10, -3])
def test_a_recording_of_any_age_is_verified_and_dated(marked, years):
    named = Key(KEY.issuer, KEY.secret, "sales")
    events = detect(g711(marked)[9999:], keys=[named], **at(NOW + years * YEAR))
    assert names(events) == ["presence", "payload", "verified", "summary"]
    _, payload, verified, summary = events
    assert verified.t < 6 and summary.verdict == "verified"
    assert summary.verified_seconds > 0.95 * summary.speech_seconds
    for found in (payload, verified, *long_spans(summary)):
        assert (found.issuer, found.id, found.key, found.name) == (7, 77, KEY.fingerprint, "sales")
    assert spoken_at(verified) == pytest.approx(NOW + 1.25 + verified.start, abs=5.3)


@pytest.mark.parametrize(
    ("age", "verdict"), [(0, "verified"), (280, "verified"), (330, "replayed"), (YEAR, "replayed")]
)
def test_old_words_are_replayed_where_age_is_judged(marked, age, verdict):
    events = detect(marked, max_age=300, **at(NOW + age))
    assert names(events) == ["presence", "payload", verdict, "summary"]
    assert (events[-1].verdict, events[-1].id, events[-1].max_age) == (verdict, 77, 300)


def test_a_mark_dated_ahead_is_not_verified_where_age_is_judged(marked):
    *_, summary = detect(marked, max_age=300, **at(NOW - 3600))
    assert summary.verdict == "identified" and "dated ahead" in summary.cause


@pytest.mark.parametrize("years", [0, 10])
def test_a_copied_mark_is_called_copied(loot, years):
    events = detect(g711(attacks.copy(loot).audio), **at(NOW + years * YEAR))
    assert names(events) == ["presence", "payload", "copied", "summary"]
    assert events[2].t <= 10 and (events[3].verdict, events[3].id) == ("copied", 77)


@pytest.mark.parametrize(
    "attack",
    [
        attacks.ratio,
        partial(attacks.copy, mixed_db=-12),
        partial(attacks.impose, share=0.5),
        partial(attacks.steer, db=3),
        partial(attacks.resemble, pool=speech(RATE, 30, 1), kept=0.3, whole_frames=False),
        partial(attacks.resemble, pool=speech(RATE, 30, 1), kept=0.5, whole_frames=True),
        partial(attacks.hum, start=5, db=3.5, copied=True),
        partial(attacks.splice, start=5, seconds=2),
        partial(attacks.reorder, seconds=1, pause=0),
        partial(attacks.reorder, seconds=3, pause=0.4),
    ],
    ids=lambda attack: getattr(attack, "func", attack).__name__,
)
def test_no_forged_words_are_verified(loot, attack):
    forgery = attack(loot)
    *_, summary = detect(g711(forgery.audio), **at(NOW))
    assert summary.id == 77 and summary.verdict != "verified"
    verified = [span for span in summary.spans if span.verdict == "verified"]
    assert not any(trials.covers_forgery(span.start, span.end, forgery) for span in verified)


@pytest.mark.parametrize("hum_db", [-100, 3.5])
def test_a_takeover_lapses_and_ends_mixed(loot, hum_db):
    events = detect(g711(attacks.hum(loot, 6, hum_db, copied=False).audio), **at(NOW))
    (lapsed,) = (event for event in events if event.event == "lapsed")
    bot, other = long_spans(events[-1])
    assert lapsed.t <= 10 and events[-1].verdict == "mixed"
    assert (bot.verdict, other.verdict, other.id) == ("verified", "unmarked", None)
    assert bot.end == pytest.approx(6, abs=0.5) == lapsed.end


def test_two_seconds_of_the_bot_vouch_for_nothing_after_them(marked):
    *_, summary = detect(np.concatenate([marked[: 2 * RATE], speech(RATE, 60, 2)]))
    assert (summary.verdict, summary.id, summary.verified_seconds) == ("mixed", 77, 0)


def test_another_issuers_speech_makes_it_mixed_but_another_id_does_not(marked):
    other = Key(9, bytes(32))
    for key, verdict in ((other, "mixed"), (KEY, "verified")):
        second = mark(speech(RATE, 8, 2), id=5, key=key)
        *_, summary = detect(np.concatenate([marked, second]), keys=[KEY, other])
        assert summary.verdict == verdict
        assert [(s.verdict, s.id) for s in long_spans(summary)] == [
            ("verified", 77),
            ("verified", 5),
        ]


def test_the_same_words_twice_are_verified_once(marked):
    *_, summary = detect(np.concatenate([marked, marked]))
    assert summary.verdict == "identified" and "out of order" in summary.cause
    assert [span.verdict for span in long_spans(summary)] == ["verified", "identified"]


@pytest.mark.parametrize("number", range(6))
def test_turns_barge_ins_and_a_long_hold_stay_verified(number):
    files = tuple(map(str, speech_paths()))
    call = trials.TrialCall(trials.Material(files, 0, None), "turns", number)
    record = trials.conversation(call, "g711u")
    assert record["verdict"] == "verified" and "replayed" not in record["first"]


def test_speech_that_is_thrown_away_does_not_date_marks_far_ahead():
    marker = Marker(KEY, 77, RATE, **at(NOW))
    for _ in range(10):
        marker.feed(speech(RATE, 30))
        marker.discard()
    *_, verified, _ = detect(marker.feed(speech(RATE, 8)), **at(NOW))
    assert -6 < spoken_at(verified) - NOW < MOST_LEAD_SECONDS + 6


def test_markers_with_one_id_differ_unless_the_clock_and_the_audio_are_the_same():
    audio = speech(RATE, 2)
    assert np.array_equal(mark(audio, **at(NOW)), mark(audio, **at(NOW)))
    assert len({mark(audio, **at(NOW + n / 1e4)).tobytes() for n in range(40)}) > 25


def test_a_thousand_keys_delay_nothing(marked):
    alone = detect(marked, **at(NOW))
    same = detect(marked, keys=[*(Key.generate(7) for _ in range(999)), KEY], **at(NOW))
    many = detect(marked, keys=[*map(Key.generate, range(8, 1007)), KEY], **at(NOW))
    assert same == alone
    # Naming one issuer in a thousand takes ten more bits.
    assert many[1].t <= alone[1].t + 0.21 and many[2].t <= alone[2].t + 0.21
    assert many[3].verdict == "verified"


def test_a_key_that_is_withdrawn_verifies_no_more(marked):
    detector = Detector(keyring := Keyring([KEY]), RATE, carrier="ripple")
    assert "verified" in names(detector.feed(marked[: 6 * RATE]))
    keyring.replace([])
    *_, summary = detector.feed(marked[6 * RATE :]) + detector.close()
    assert summary.verdict != "verified" and summary.verified_seconds < 6


@pytest.mark.parametrize("strength", [0.3, 0.6])
def test_a_quieter_mark_is_quieter_and_still_verifies(marked, strength):
    plain = speech(RATE, 12)
    quiet = mark(plain, strength=strength, **at(NOW))
    assert (quiet - plain).std() == pytest.approx(strength * (marked - plain).std(), rel=0.01)
    assert detect(quiet, **at(NOW))[-1].id == 77


@pytest.mark.parametrize("strength", [0.29, 1.1, float("nan"), "1"])
def test_a_strength_out_of_range_is_refused(strength):
    with pytest.raises(LaidlineError, match="strength"):
        Marker(KEY, 77, RATE, strength=strength)


@pytest.mark.parametrize("seconds", [1, 3, 5, 7])
@pytest.mark.parametrize("index", range(4))
def test_a_short_call_on_a_weak_line_is_never_unmarked(seconds, index):
    line = parse_path("bandpass > amr-nb:4.75")
    heard = line.apply(mark(speech(RATE, seconds, index)), RATE, np.random.default_rng(0))
    assert detect(heard)[-1].verdict != "unmarked"
