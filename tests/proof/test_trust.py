"""A reader with only the card gets what a reader with the key gets, or says why not."""

import asyncio
import socket
import time
from concurrent.futures import Future
from functools import partial

import numpy as np
import pytest

from laidline_sims.forgery import attacks, trials
from laidline_stream import Detector, Key, LaidlineError, Pipeline, RtpReader, Trust, read_verdict
from laidline_stream.audio.pcm import to_int16
from laidline_stream.audiofile import read_mono
from laidline_stream.cli.main import main
from laidline_stream.proof import posting
from laidline_stream.reading import asking
from laidline_stream.reading.questions import Answer, Unanswered
from laidline_stream.rtp.sender import packetize
from proving import copied, genuine, loot, names, served
from support import KEY, detect, json_lines, mark, speech

OTHER = Key(9, bytes(32))


class Tapped:
    """Notes each question, and passes it on unless it has an answer of its own."""

    def __init__(self, trust, instead=lambda count: None):
        self.covers, self.sent, self._trust, self._instead = trust.covers, [], trust, instead

    def ask(self, word, pcm):
        self.sent.append(pcm)
        if not (answer := self._instead(len(self.sent))):
            return self._trust.ask(word, pcm)
        (future := Future()).set_result(answer)
        return future


def asked(audio, trust, **options):
    return detect(audio, keys=(), trust=trust, **options)


@pytest.mark.parametrize(
    ("audio", "verdict"),
    [(genuine, "verified"), (copied, "copied"), (partial(genuine, 14, age=1000), "replayed")],
)
def test_the_card_gives_the_keys_verdict(trust, audio, verdict):
    events, keyed = asked(audio := audio(), trust, max_age=300), detect(audio, max_age=300)
    assert names(events) == names(keyed) == ["presence", "payload", verdict, "summary"]
    assert (events[1].id, events[1].name, events[1].key) == (77, "Acme", None)
    assert (events[-1].verdict, events[-1].issuer, events[-1].id) == (verdict, 7, 77)


def test_questions_come_often_until_there_is_a_decision(trust):
    asked(genuine(12), undecided := Tapped(trust, lambda _: Answer(77)))
    seconds = [len(pcm) / 16000 for pcm in undecided.sent]
    assert seconds[-1] > 11 and np.median(np.diff(seconds)) < 0.7


def test_events_do_not_depend_on_chunks(trust):
    detector = Detector([], 8000, carrier="ripple", trust=trust)
    events = [e for chunk in np.array_split(genuine(), 333) for e in detector.feed(chunk)]
    assert events + detector.close() == asked(genuine(), trust)


@pytest.mark.parametrize(
    "attack",
    [
        attacks.ratio,
        partial(attacks.copy, mixed_db=-12),
        partial(attacks.resemble, pool=speech(8000, 30, 1), kept=0.3, whole_frames=False),
        partial(attacks.hum, start=5, db=3.5, copied=True),
        partial(attacks.splice, start=5, seconds=2),
        partial(attacks.reorder, seconds=3, pause=0.4),
    ],
    ids=lambda attack: getattr(attack, "func", attack).__name__,
)
def test_no_forged_words_are_verified(trust, attack):
    forgery = attack(loot(12))
    *_, summary = asked(forgery.audio, trust)
    assert summary.id == 77 and summary.verdict != "verified"
    verified = [span for span in summary.spans if span.verdict == "verified"]
    assert not any(trials.covers_forgery(span.start, span.end, forgery) for span in verified)


def test_words_heard_before_are_not_verified_again_in_a_later_question(trust):
    *_, summary = asked(np.tile(genuine(), 3), trust)
    assert summary.verdict == "identified" and summary.verified_seconds < 10


def test_only_marked_stretches_are_sent_and_no_answer_reaches_past_them(trust):
    bot, before, between = genuine(12), speech(8000, 6, 2), speech(8000, 8, 3)
    audio = np.concatenate([before, bot[:48000], between, bot[48000:]])
    events = asked(audio, tapped := Tapped(trust))
    assert "lapsed" in names(events) and events[-1].verdict == "mixed"
    spans = [(span.start, span.end) for span in events[-1].spans if span.verdict == "verified"]
    assert np.array(spans) == pytest.approx(np.array([(6, 12), (20, 26)]), abs=0.6)
    sent, blocks = b"".join(tapped.sent), to_int16(audio).reshape(-1, 800)
    times = [n / 10 for n, block in enumerate(blocks) if block.any() and block.tobytes() in sent]
    (first, second), lost = (
        [event for event in events if event.event == name] for name in ("presence", "lost")
    )
    edges = first.start, lost[0].end, second.start
    assert edges == pytest.approx((6, 12, 20), abs=2) and len(times) > 110
    assert all(edges[0] - 0.5 < t < edges[1] or t > edges[2] - 0.5 for t in times)


def test_a_long_hold_is_not_sent_and_loses_nothing(trust):
    audio = np.concatenate([genuine()[:40000], np.zeros(160_000, np.float32), genuine()[40000:]])
    assert asked(audio, tapped := Tapped(trust))[-1].verdict == "verified"
    assert not any(bytes(2 * 8000 * 4) in pcm for pcm in tapped.sent)


def test_a_pause_for_breath_is_sent_whole(trust):
    audio = mark(np.concatenate([speech(8000, 3), np.zeros(16000, np.float32), speech(8000, 3, 1)]))
    asked(audio, tapped := Tapped(trust, lambda _: Answer(77)))
    assert to_int16(audio[8000:56000]).tobytes() in tapped.sent[-1]


@pytest.mark.parametrize(
    ("audio", "keys", "verdict"),
    [
        (lambda: speech(8000, 8), [], "unmarked"),
        (lambda: mark(speech(8000, 8), key=OTHER), [], "present"),
        (genuine, [KEY], "verified"),
    ],
)
def test_nothing_is_sent_without_need_or_to_another_issuer(trust, audio, keys, verdict):
    events = detect(audio(), keys=keys, trust=(tapped := Tapped(trust)))
    assert (events[-1].verdict, tapped.sent) == (verdict, [])
    assert ("foreign" in names(events)) == (verdict == "present")


def test_the_audio_sent_has_a_limit(trust, monkeypatch):
    monkeypatch.setattr(asking, "MOST_SENT_SECONDS", 6)
    *_, summary = asked(genuine(12), trust)
    assert summary.verdict == "identified" and "only 6 s" in summary.cause


def test_a_mark_made_up_in_the_issuers_name_is_disowned(trust):
    events = asked(mark(speech(8000, 8), key=Key(7, bytes(32))), tapped := Tapped(trust))
    assert names(events) == ["presence", "foreign", "summary"] and len(tapped.sent) == 1
    assert events[-1].verdict == "present" and "did not make" in events[-1].cause


def test_format_1_is_only_identified(tmp_path, pytestconfig):
    folder = pytestconfig.rootpath / "tests/format"
    with served(tmp_path, [Key.load(folder / "v1.key")], public_verify=True) as old:
        *_, summary = asked(read_mono(folder / "ripple-v1-clean.flac", 8000), Trust(old.card))
    assert summary.verdict == "identified" and "format 1" in summary.cause


def test_speech_after_the_issuer_has_gone_is_not_verified(trust):
    events = []
    gone = Tapped(trust, lambda _: "verified" in names(events) and Unanswered("it has gone"))
    detector = Detector([], 8000, carrier="ripple", trust=gone)
    for chunk in np.split(genuine(16), 160):
        events += detector.feed(chunk)
    events += detector.close()
    assert names(events) == ["presence", "payload", "verified", "lapsed", "summary"]
    assert (events[-1].verdict, events[-1].cause) == ("identified", "it has gone")


def test_a_refusal_or_two_lose_nothing(trust):
    busy = Tapped(trust, lambda count: count < 3 and Unanswered("busy", busy=True))
    events = asked(genuine(), busy)
    assert "foreign" not in names(events) and events[-1].verdict == "verified"


def test_an_answer_with_no_interval_verifies_nothing(trust):
    assert asked(genuine(), Tapped(trust, lambda _: Answer(77)))[-1].verdict == "identified"


@pytest.fixture
def silent(issuer, tmp_path):
    """The card of an issuer that takes connections, and never answers."""
    with socket.create_server(("127.0.0.1", 0)) as sock:
        url = f"http://127.0.0.1:{sock.getsockname()[1]}"
        yield issuer.save_card(tmp_path / "silent.json", url=url, issuers=[OTHER.issuer]), sock


async def test_a_silent_issuer_delays_no_other_call(issuer, silent):
    (card, sock), summaries = silent, []
    async with Pipeline(carrier="ripple", trust=Trust(issuer.card, card)) as pipeline:
        for name, audio in {"stuck": mark(speech(8000, 8), key=OTHER), "fine": genuine(20)}.items():
            (inlet := pipeline.open(name)).write(audio, 8000)
            inlet.close()
        async for event in pipeline:
            if event.event == "summary":
                summaries.append((event.stream, event.verdict, event.cause))
                sock.close()  # only now can the other call's question end
                if len(summaries) == 2:
                    break
    assert summaries[0] == ("fine", "verified", None)
    assert summaries[1][:2] == ("stuck", "present") and "issuer 9" in summaries[1][2]


async def test_whoever_waits_is_told_of_a_timeout(silent, monkeypatch):
    monkeypatch.setattr(posting, "ANSWER_SECONDS", 0.1)

    async def endless():
        yield mark(speech(8000, 5), key=OTHER)
        await asyncio.Event().wait()

    found = await read_verdict(endless(), 8000, timeout=None, trust=Trust(silent[0]))
    assert (found.verdict, found.foreign_issuer, found.id) == ("present", 9, None)
    assert "did not answer" in found.cause


async def test_a_bot_waits_for_the_answer(trust):
    async def endless():
        yield genuine()
        await asyncio.Event().wait()

    found = await read_verdict(endless(), 8000, timeout=60, trust=trust)
    assert (found.verdict, found.issuer, found.id) == ("verified", 7, 77)


def test_an_rtp_reader_takes_answers_later_and_waits_only_as_it_closes(trust):
    reader = RtpReader(carrier="ripple", trust=trust)
    for n, packet in enumerate(packetize(to_int16(genuine(20)))):
        reader.feed_packet(packet, n / 50)
    assert reader.close()[-1].verdict == "verified"


def test_detect_takes_a_card(issuer, tmp_path, capsys):
    (path := tmp_path / "call.raw").write_bytes(to_int16(genuine()).tobytes())
    args = ["detect", str(path), "--rate=8000", "--encoding=s16le", "--carrier=ripple", "--json"]
    assert main([*args, f"--trust={issuer.card}"]) == 0
    assert json_lines(capsys.readouterr().out)[-1]["verdict"] == "verified"


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"url": "http://issuer.example"}, "only over HTTPS"),
        ({"url": "file:///etc"}, "only over HTTPS"),
        ({"url": "http://[x"}, "only over HTTPS"),
        ({"expires": "2020-01-01T00:00:00Z"}, "expired on 2020-01-01"),
        ({"issuers": []}, "names no issuer"),
        ({"alg": "none"}, "damaged"),
        ({"keys": [{"kty": "oct", "kid": "a", "x": ""}]}, "damaged"),
        ({"version": 2}, "upgrade"),
        ({}, "both cards of issuer 7"),
    ],
)
def test_a_card_that_cannot_be_used_is_refused_at_once(issuer, tmp_path, changes, message):
    with pytest.raises(LaidlineError, match=message):
        Trust(issuer.card, issuer.save_card(tmp_path / "card.json", **changes))


def test_a_path_is_not_taken_for_a_card(issuer):
    with pytest.raises(TypeError, match=r"Trust\(CARD"):
        Detector([], 8000, trust=[issuer.card])


def test_a_card_that_expires_in_use_sends_nothing(trust, monkeypatch):
    later = time.time() + 91 * 86_400
    monkeypatch.setattr(time, "time", lambda: later)
    assert "expired" in trust.ask(KEY.seal(77), bytes(2)).result().cause
