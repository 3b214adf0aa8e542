import tracemalloc

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from laidline_sims.path import parse_path
from laidline_stream import Detector, Key, Keyring, LaidlineError, Marker
from support import KEY, clock, detect, mark, speech

pytestmark = pytest.mark.usefixtures("one_date")

RATE = 8000


def story(events):
    """Of the mark and its payload. test_binding.py follows the words."""
    told = [e for e in events if e.event not in ("verified", "lapsed")]
    return [e.id if e.event == "payload" else getattr(e, "verdict", e.event) for e in told]


def through(path, audio, seed=0):
    return parse_path(path).apply(audio, RATE, np.random.default_rng(seed))


def silence(seconds):
    return np.zeros(round(seconds * RATE), np.float32)


@pytest.mark.parametrize("start", [2400, 2437, 9999, 31_313])
@pytest.mark.parametrize(
    "path", ["bandpass > g711u", "g722", "g711a > loss:10", "invert > gain:-30"]
)
def test_presence_and_payload_come_in_time_from_any_sample(start, path):
    heard = through(path, mark(speech(RATE, 12))[start:])[: 8 * RATE]
    presence, payload, _, summary = detect(heard)
    assert presence.t <= 1.5
    assert (payload.issuer, payload.id) == (7, 77) and payload.t <= 4
    assert (summary.verdict, summary.carrier, summary.t) == ("verified", "ripple", 8), summary.spans


@settings(max_examples=15)
@given(st.sampled_from([8000, 22050]), st.lists(st.integers(0, 9000), min_size=1).filter(any))
def test_chunking_changes_no_event(rate, sizes):
    call = np.concatenate([mark(speech(rate, 4), rate), speech(rate, 5, 1)])
    whole = detect(call, rate)
    assert story(whole) == ["presence", 77, "lost", "mixed"] and len(whole) == 6
    cuts = np.cumsum(np.resize(sizes, 300))
    detector = Detector([KEY], rate, carrier="ripple", clock=clock)
    assert [e for c in np.split(call, cuts) for e in detector.feed(c)] + detector.close() == whole


def test_an_event_is_returned_as_soon_as_its_audio_is_in():
    call, detector, late = mark(speech(16000, 6), 16000), Detector([KEY], 16000, clock=clock), []
    for end in range(160, len(call), 160):
        late += [end / 16000 - event.t for event in detector.feed(call[end - 160 : end])]
    assert len(late) == 3 and all(-0.001 <= lag <= 0.011 for lag in late)


@pytest.mark.parametrize("dbfs", [-70, -40, -5])
def test_level_does_not_matter(dbfs):
    marked = mark(speech(RATE, 4))
    scaled = marked * np.float32(10 ** (dbfs / 20) / marked.std())
    assert [(e.event, e.t) for e in detect(scaled)] == [(e.event, e.t) for e in detect(marked)]


def test_a_splice_reads_as_a_then_lost_then_b():
    parts = mark(speech(RATE, 6), id=1), speech(RATE, 5, 1), mark(speech(RATE, 6, 2), id=2)
    events = detect(through("g711u", np.concatenate(parts)))
    assert story(events) == ["presence", 1, "lost", "presence", 2, "mixed"]
    events = [event for event in events if event.event not in ("verified", "lapsed")]
    assert events[2].end == pytest.approx(6, abs=1)
    assert events[3].start == pytest.approx(11, abs=0.7)


@pytest.mark.parametrize("path", ["g711u", "white:20 > g711u"])
@pytest.mark.parametrize("seconds", [60, 61.44])  # the second keeps the pilots in step
def test_b_straight_after_a_minute_of_a(path, seconds):
    call = np.concatenate([mark(speech(RATE, seconds), id=1), mark(speech(RATE, 12, 1), id=2)])
    events = detect(through(path, call))
    assert story(events) == ["presence", 1, 2, "verified"]
    assert seconds < [e.t for e in events if e.event == "payload"][1] <= seconds + 8


def test_silence_noise_and_gaps_never_lose_the_mark():
    marked, detector = mark(speech(RATE, 8)), Detector([KEY], RATE)
    hiss = np.random.default_rng(0).normal(0, 3e-4, 20 * RATE).astype(np.float32)
    events = detector.feed(np.concatenate([marked[: 4 * RATE], silence(20), hiss]))
    events += detector.skip(10**12) + detector.feed(marked[4 * RATE :]) + detector.close()
    assert story(events) == ["presence", 77, "verified"]
    assert events[-1].lost_seconds == 10**12 / RATE
    assert events[-1].t == 48 + 10**12 / RATE


@pytest.mark.parametrize(("turn", "path"), [(0.5, "g711u"), (1, "white:20 > g711u")])
def test_evidence_adds_up_across_short_turns(turn, path):
    marker, rng, call = Marker(KEY, 77, RATE, clock=clock), np.random.default_rng(3), []
    for words in np.split(speech(RATE, 12), round(12 / turn)):
        call += [marker.feed(words), marker.flush(), silence(rng.uniform(0.5, 3))]
    events = detect(through(path, np.concatenate(call)))
    assert [event.event for event in events] == ["presence", "payload", "verified", "summary"]
    assert events[-1].id == 77


@pytest.mark.parametrize("path", ["slip", "tempo:5", "tempo:-5", "drift:2000"])
def test_slips_tempo_and_drift_are_followed(path):
    events = detect(through(path, mark(speech(RATE, 20))))
    assert story(events) == ["presence", 77, "verified"]
    assert events[1].t <= 4


def test_a_wrong_key_for_the_issuer_shows_no_id():
    events = detect(mark(speech()), keys=[Key.generate(KEY.issuer)])
    assert story(events) == ["presence", "present"]
    assert all("id" not in event.to_dict() for event in events)


def test_an_unknown_issuer_is_foreign_until_its_key_arrives():
    keyring, marked = Keyring([Key.generate(8)]), mark(speech(RATE, 16))
    detector = Detector(keyring, RATE)
    _, foreign = detector.feed(marked[: 8 * RATE])
    assert (foreign.event, foreign.issuer) == ("foreign", 7) and "id" not in foreign.to_dict()
    keyring.replace([KEY])
    assert story(detector.feed(marked[8 * RATE :]) + detector.close()) == [77, "verified"]


def test_unmarked_speech_is_unmarked():
    assert story(detect(through("g711u", speech(RATE, 48)))) == ["unmarked"]


@pytest.mark.parametrize(
    ("tones", "on", "period"),
    [((350, 440), 1, 1), ((480, 620), 0.5, 1), ((697, 1209), 0.08, 0.16), ((1000,), 1e-3, 0.02)],
    ids=["dial", "busy", "dtmf", "clicks"],
)
def test_minutes_of_line_signals_raise_nothing(tones, on, period):
    t = np.arange(120 * RATE) / RATE
    signal = sum(0.1 * np.sin(2 * np.pi * hz * t) for hz in tones) * (t % period < on)
    (summary,) = detect(signal.astype(np.float32))
    assert summary.verdict == "insufficient"


@pytest.mark.parametrize("audio", [silence(0), silence(10), speech(RATE, 1)])
def test_too_little_speech_is_insufficient(audio):
    assert story(detect(audio)) == ["insufficient"]


@pytest.mark.parametrize("key", [KEY, None])
def test_state_stays_under_a_megabyte(key):
    minute = through("white:10", mark(speech(RATE, 60))) if key else speech(RATE, 60)
    detect(mark(speech(RATE, 4)))
    tracemalloc.start()
    detector, sizes = Detector([], RATE, carrier="ripple"), []
    for _ in range(3):
        detector.feed(minute)
        sizes.append(tracemalloc.get_traced_memory()[0])
    tracemalloc.stop()
    assert max(sizes) < 500_000 and sizes[2] < sizes[0] + 50_000


def test_a_closed_detector_refuses_audio():
    detector = Detector([KEY], RATE)
    assert len(detector.close()) == 1 and detector.close() == []
    with pytest.raises(LaidlineError, match="closed"):
        detector.feed(b"\0\0")
