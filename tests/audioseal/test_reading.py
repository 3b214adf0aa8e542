"""The whole chain on the stand-in. This shows that the machinery works, not how AudioSeal does."""

import gc
import tracemalloc
import weakref

import numpy as np
import pytest
import torch

from laidline_sims.path import parse_path
from laidline_stream import Detector, Key, Marker
from laidline_stream.audiofile import write_audio
from laidline_stream.carriers import audioseal
from laidline_stream.carriers.audioseal import scanner
from laidline_stream.carriers.audioseal.carrier import AudioSeal
from laidline_stream.carriers.audioseal.oracle import aligned_soft_bits
from laidline_stream.carriers.audioseal.scorer import Window
from laidline_stream.carriers.audioseal.tape import BLOCK
from laidline_stream.carriers.audioseal.torch_engine import TorchEngine
from laidline_stream.cli.main import main
from laidline_stream.payload.code import BCH
from laidline_stream.streams import StreamSet
from support import KEY, detect, json_lines, mark, speech

RATE = 16000
WORD = BCH.encode(KEY.seal(77))


@pytest.fixture
def read(standin):
    return lambda audio, keys=(KEY,): detect(audio, RATE, keys, carrier=standin)


@pytest.fixture
def spied(standin_folder):
    """A carrier that notes the windows of each batch."""
    carrier, batches = audioseal.load(standin_folder, "cpu"), []
    score = carrier.scorer
    carrier.scorer = lambda windows: batches.append(windows) or score(windows)
    return carrier, batches


def names(events):
    return [event.event for event in events[:-1]]


def test_the_stand_in_depends_on_the_grid(standin, marked):
    def errors(offset):
        [logits] = standin.scorer([Window(marked[2 * RATE + offset :][:RATE], 50)])
        return np.sum((logits.bits.mean(axis=0) > 0) != WORD[32:48])

    assert errors(0) == 0
    assert min(errors(offset) for offset in (7, 22, 95, 160)) >= 3


@pytest.mark.parametrize("start", [0, 1, 22, 159, 7777, 45_678, 101_203, 127_999])
def test_payload_by_8_seconds_from_any_sample(read, marked, start):
    presence, payload, summary = read(marked[start:][: 8 * RATE])
    assert presence.t <= 2.5
    assert (payload.issuer, payload.id, payload.carrier) == (KEY.issuer, 77, "audioseal")
    assert (summary.verdict, summary.id) == ("identified", 77)
    assert "AudioSeal" in summary.cause


def test_presence_within_a_second_and_a_half(standin):
    audio = mark(speech(8000, 3), 8000, carrier=standin)[2161:]
    presence, summary = detect(audio, 8000, carrier=standin)
    assert presence.t <= 1.5
    assert summary.verdict == "present"


@pytest.mark.parametrize("path", ["g711u", "g722", "g711u > loss:10", "opus:24"])
@pytest.mark.parametrize("polarity", [1, -1])
def test_phone_paths_in_either_polarity(read, marked, path, polarity):
    heard = parse_path(path).apply(marked[3333:][: 8 * RATE], RATE, np.random.default_rng(0))
    assert read(polarity * heard)[-1].id == 77


def test_lost_audio_keeps_the_grid(standin, marked):
    detector, events = Detector([KEY], RATE, carrier=standin), []
    for second in marked[: 9 * RATE].reshape(9, -1):
        events += detector.feed(second[:-2001]) + detector.skip(2001)
    assert names(events + detector.close()) == ["presence", "payload"]


def test_splices_move_the_grid_and_the_cells(read, marked):
    pieces = [marked[start:][:44_444] for start in (1000, 50_001, 97_003, 140_500)]
    assert read(np.concatenate(pieces))[-1].id == 77


def test_short_turns_add_up(standin, read):
    marker, call = Marker(KEY, 77, RATE, carrier=standin), []
    for n, turn in enumerate(np.array_split(speech(RATE, 10), 4)):
        call += [marker.feed(turn), marker.flush(), np.zeros(20_011 + 7001 * n, np.float32)]
    assert names(read(np.concatenate(call))) == ["presence", "payload"]


def test_a_new_id_replaces_a_long_held_one(standin, read, marked):
    second = mark(speech(RATE, 10, 2), RATE, id=5, carrier=standin)
    events = read(np.concatenate([marked, marked[:-77], marked[: 12 * RATE], second]))
    assert [e.id for e in events if e.event == "payload"] == [77, 5]


def test_a_mark_inside_a_longer_recording_is_located(read, marked):
    before = speech(RATE, 20.3, 1)
    events = read(np.concatenate([before, marked[5000:][: 9 * RATE], speech(RATE, 10, 3)]))
    assert names(events) == ["presence", "payload", "lost"]
    assert events[0].start == pytest.approx(20.3, abs=0.6)
    assert events[2].end == pytest.approx(29.3, abs=0.8)


def test_silence_does_not_lose_the_mark(read, marked):
    audio = np.concatenate([marked[: 7 * RATE], np.zeros(30 * RATE + 5, np.float32), marked])
    assert names(read(audio[: 45 * RATE])) == ["presence", "payload"]


def test_an_unknown_issuer_is_foreign(read, marked):
    events = read(marked, [Key.generate(8)])
    assert names(events) == ["presence", "foreign"]
    assert (events[1].issuer, events[-1].verdict) == (KEY.issuer, "present")


def test_the_wrong_key_for_the_issuer_gives_presence_only(read, marked):
    assert names(read(marked, [Key(KEY.issuer, bytes(32))])) == ["presence"]


def test_unmarked_speech_is_all_scored_and_never_searched(spied):
    carrier, batches = spied
    [summary] = detect(speech(RATE, 48), RATE, carrier=carrier)
    assert summary.verdict == "unmarked"
    windows = [window for batch in batches for window in batch]
    assert 2 * summary.speech_seconds <= len(windows) <= 48 * RATE // BLOCK + 1


def test_silence_is_not_scored(spied):
    carrier, batches = spied
    assert detect(np.zeros(10 * RATE, np.float32), RATE, carrier=carrier)[0].verdict != "unmarked"
    assert not batches


@pytest.mark.parametrize("sound", ["tone", "chord", "keypad", "buzz", "clicks"])
def test_tones_and_clicks_are_not_a_mark_even_to_a_fooled_detector(standin_folder, sound):
    t = np.arange(5 * RATE) / RATE

    def tones(*hz):
        return sum(0.1 * np.sin(2 * np.pi * f * t) for f in hz)

    audio = {
        "tone": tones(1075),
        "chord": tones(262, 330, 392, 523, 659, 784),
        "keypad": tones(697, 1209) * (t % 0.2 < 0.1),
        "buzz": 2 * np.sign(tones(200)) / 10,
        "clicks": 0.8 * (np.arange(len(t)) % 1500 == 0),
    }[sound] + np.random.default_rng(0).normal(0, 0.002, len(t))
    carrier = audioseal.load(standin_folder, "cpu")
    score = carrier.scorer

    def fooled(windows):
        scored = score(windows)
        for logits in scored:
            logits.presence[:] = 9
        return scored

    carrier.scorer = fooled
    assert names(detect(speech(RATE, 3), RATE, carrier=carrier)) == ["presence"]
    assert names(detect(audio.astype(np.float32), RATE, carrier=carrier)) == []


def test_a_keyed_mark_has_no_plain_bits(standin_folder, marked):
    events = detect(marked, RATE, carrier="audioseal", weights=standin_folder, plain_bits=True)
    assert names(events) == ["presence", "payload"]


def test_chunking_and_batching_change_no_event(standin, read, marked):
    other = mark(speech(RATE, 9, 1), RATE, id=5, carrier=standin)
    calls = [np.concatenate([marked[999:][: 7 * RATE], other]), -marked[: 16 * RATE]]
    alone = [read(call) for call in calls]
    assert names(alone[0]) == ["presence", "payload", "payload"]
    streams = StreamSet([KEY], carrier=standin)
    inlets, events = [streams.open("audio", call_id=str(n)) for n in range(2)], []
    for start in range(0, 16 * RATE, 3001):
        for inlet, call in zip(inlets, calls, strict=True):
            inlet.write(call[start : start + 3001], RATE)
        events += streams.score()
    events += streams.close()
    for n, expected in enumerate(alone):
        got = [event.to_dict() for event in events if event.call_id == str(n)]
        assert got == [{**event.to_dict(), "call_id": str(n)} for event in expected]


def test_the_torch_engine_decides_as_numba_does(standin_folder, read, marked):
    carrier = AudioSeal(standin_folder, TorchEngine("cuda" if torch.cuda.is_available() else "cpu"))
    audio = marked[555:][: 7 * RATE]
    assert detect(audio, RATE, carrier=carrier) == read(audio)


def test_a_search_is_spread_over_blocks(spied, marked):
    carrier, batches = spied
    detector, work = Detector([KEY], RATE, carrier=carrier), []
    for block in marked[100:][: 17 * BLOCK].reshape(-1, BLOCK):
        detector.feed(block)
        work.append(sum(map(scanner.work_of, batches)))
        batches.clear()
    assert max(work) < 2 * scanner.WORK_A_BLOCK
    assert sum(work) > 4 * scanner.WORK_A_BLOCK
    assert sum(work[-3:]) < 6 * 26  # and once locked, about one window a block


def test_memory_is_flat_and_freed_without_the_collector(standin, marked):
    # The worst case: no word ever settles, so nothing is ever forgotten.
    detector = Detector([KEY], RATE, carrier=standin)
    scrambled = marked[: 8 * RATE].reshape(8, -1)[[0, 2, 1, 5, 7, 3, 6, 4]].ravel()

    def most_held(cycles):
        held = []
        for _ in range(cycles):
            detector.feed(scrambled)
            held.append(tracemalloc.get_traced_memory()[0])
        return max(held)

    tracemalloc.start()
    try:
        while_logs_fill = most_held(16)
        assert most_held(10) < while_logs_fill + 50_000 < 2_000_000
    finally:
        tracemalloc.stop()

    gc.disable()
    try:
        one = standin.scanner()
        standin.score([one], marked[None, : 4 * BLOCK])
        assert [one.step().present for _ in range(4)][-1]  # so a search is under way
        gone = weakref.ref(one)
        del one
        assert gone() is None
    finally:
        gc.enable()


@pytest.mark.parametrize("polarity", [1, -1])
def test_the_oracle_reads_with_the_alignment_given(standin, marked, polarity):
    heard = polarity * marked[20_007:][: 8 * RATE]
    soft = aligned_soft_bits(standin, heard, 320 * np.arange(1200) - 20_007)
    assert np.array_equal(soft > 0, WORD)
    assert not aligned_soft_bits(standin, heard, 320 * np.arange(50) - 10**6).any()


def test_the_commands_mark_and_detect(standin_folder, key_file, tmp_path, capsys):
    def run(*args):
        assert main([*map(str, (*args, "--key", key_file, "--weights", standin_folder))]) == 0
        return capsys.readouterr().out

    write_audio(tmp_path / "in.wav", [speech(24000, 9)[None]], 24000, 1)
    run("mark", tmp_path / "in.wav", tmp_path / "out.wav", "--id", 12, "--carrier", "audioseal")
    summary = json_lines(run("detect", tmp_path / "out.wav", "--json"))[-1]
    assert (summary["id"], summary["carrier"]) == (12, "audioseal")
    assert summary["carriers"] == ["ripple", "audioseal"]


def test_a_fault_in_one_scanner_spares_the_rest_of_its_batch(standin, marked, monkeypatch):
    def fail(*_):
        raise ZeroDivisionError

    audio = marked[: 4 * BLOCK]
    broken, sound, alone = (standin.scanner() for _ in range(3))
    monkeypatch.setattr(broken._watcher, "watch", fail)
    standin.score([broken, sound], np.stack([audio, audio]))
    standin.score([alone], audio[None])
    with pytest.raises(ZeroDivisionError):
        broken.step()
    seen = [[(e.speech, e.present) for e in (s.step() for _ in range(4))] for s in (sound, alone)]
    assert seen[0] == seen[1] and seen[0][-1][1]


def test_a_busy_tone_is_sound_but_not_speech(standin):
    t = np.arange(10 * BLOCK) / RATE
    busy = sum(0.1 * np.sin(2 * np.pi * hz * t) for hz in (480, 620)) * (t % 1 < 0.5)
    one = standin.scanner()
    standin.score([one], busy.astype(np.float32)[None])
    heard = [one.step() for _ in range(10)]
    assert sum(e.speech for e in heard) == 0
    assert sum(e.sound for e in heard) == pytest.approx(2.7, abs=0.4)
