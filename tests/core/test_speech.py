import numpy as np
import pytest

from laidline_sims.path import parse_path
from laidline_stream.carriers import load_carrier
from laidline_stream.carriers.speech.detector import SpeechDetector
from support import detect, mark, speech

RATE, BLOCK = 8000, 800


def flags(audio, rate=RATE):
    return SpeechDetector(rate).feed(audio.astype(np.float32))


def seconds(audio):
    return flags(audio)[:, 0].sum() / 10


def through(path, audio):
    return parse_path(path).apply(audio.astype(np.float32), RATE, np.random.default_rng(0))


def voice(length=10):
    """A speaker whom the detector was not trained on, at an RMS of 0.02."""
    audio = speech(RATE, length)
    return audio * np.float32(0.02 / audio.std())


def hiss(length, level):
    return np.random.default_rng(1).normal(0, level, round(length * RATE))


def tones(hz, cadence=(1,), length=30):
    t, ends = np.arange(length * RATE) / RATE, np.cumsum(cadence)
    on = np.searchsorted(ends, t % ends[-1], "right") % 2 == 0
    return on * sum(0.1 * np.sin(2 * np.pi * f * t) for f in hz)


def melody(length):
    t = np.arange(RATE // 4) / RATE
    notes = 262 * 2 ** (np.random.default_rng(2).choice([0, 2, 4, 7, 9, 12], 4 * length) / 12)
    played = [sum(np.sin(2 * np.pi * n * hz * t) / n for n in range(1, 6)) for hz in notes]
    return 0.05 * np.ravel(played * np.exp(-5 * t))


SIGNALS = {
    "us ring-back": tones((440, 480), (2, 4)),
    "uk ring-back": tones((400, 450), (0.4, 0.2, 0.4, 2)),
    "eu ring-back": tones((425,), (1, 4)),
    "busy": tones((480, 620), (0.5, 0.5)),
    "dial": tones((350, 440)),
    "sit": sum(
        np.roll(tones((hz,), (0.33, 1.67)), 2640 * n) for n, hz in enumerate((950, 1400, 1800))
    ),
    "dtmf": tones((697, 1209), (0.08, 0.08)),
    "fax": tones((1100,), (0.5, 3)),
    "clicks": tones((1000,), (0.001, 0.31)),
    "melody": melody(30),
}


@pytest.mark.parametrize("path", ["g711u", "white:25 > gsm"])
@pytest.mark.parametrize("name", SIGNALS)
def test_line_signals_are_sound_but_not_speech(name, path):
    is_speech, is_sound = flags(through(path, SIGNALS[name])).T
    assert is_speech.sum() <= 3
    assert is_sound.sum() >= 40


@pytest.mark.parametrize("name", ["us ring-back", "busy", "melody"])
def test_a_call_of_line_signals_is_insufficient(name):
    [summary] = detect(through("g711u", np.tile(SIGNALS[name], 4)))
    assert summary.verdict == "insufficient"


@pytest.mark.parametrize("level", [0, 2e-5, 1e-3, 0.1])
def test_silence_and_steady_noise_are_neither(level):
    is_speech, is_sound = flags(hiss(30, level)).T
    assert not is_speech.any()
    assert is_sound.sum() <= 2


@pytest.mark.parametrize("db", [3.5, 10, 20])
@pytest.mark.parametrize("hz", [(200,), (1000,), (440, 480)])
def test_a_tone_does_not_hide_a_voice(hz, db):
    tone = tones(hz, length=10)
    mixed = voice() + tone * 0.02 * 10 ** (db / 20) / tone.std()
    assert seconds(through("g711u", mixed)) >= 0.85 * seconds(voice())


def test_music_does_not_hide_a_voice():
    music = melody(10)
    assert seconds(voice() + music * 0.02 / music.std()) >= 0.8 * seconds(voice())


@pytest.mark.parametrize(
    "path", ["amr-nb:4.75", "opus:8", "reverb:0.6", "white:5", "g711a > loss:10"]
)
def test_speech_counts_on_poor_lines(path):
    assert 7 < seconds(voice()) < 9.5
    assert seconds(through(path, voice())) == pytest.approx(seconds(voice()), rel=0.2)


@pytest.mark.parametrize(
    "before",
    [9 * tones((1000,), length=1), np.eye(1, RATE, RATE - 9)[0], 18 * voice(3)],
    ids=["beep", "click", "talker"],
)
def test_a_loud_sound_does_not_hide_the_voice_after_it(before):
    after = flags(np.concatenate([before, voice(2)]))[-20:, 0]
    assert after.sum() >= flags(voice(2))[:, 0].sum() - 2


@pytest.mark.parametrize("floor", [0, 3e-4])
def test_flags_follow_a_turn_within_a_block(floor):
    loudest = int(np.square(voice(5)).reshape(-1, BLOCK).sum(1).argmax())
    words = voice()[loudest * BLOCK :][: 3 * BLOCK]
    call = np.concatenate([words, np.zeros(20 * BLOCK), words, np.zeros(20 * BLOCK)])
    is_speech = flags(call + hiss(4.6, floor))[:, 0]
    assert is_speech[:2].all() and is_speech[24]  # from the first block, in mid-word
    assert not is_speech[4:23].any() and not is_speech[27:].any()


@pytest.mark.parametrize("dbfs", [-70, -40, -5])
def test_level_does_not_matter(dbfs):
    call = np.concatenate([voice(4), SIGNALS["busy"][: 2 * RATE] / 5]) + hiss(6, 3e-4)
    assert np.array_equal(flags(call * 10 ** (dbfs / 20) / call.std()), flags(call))


@pytest.mark.parametrize("rate", [8000, 16000])
def test_chunking_changes_no_flag(rate):
    audio, detector = speech(rate, 6), SpeechDetector(rate)
    cuts = np.cumsum(np.random.default_rng(0).integers(0, 2000, 40))
    pieces = [detector.feed(piece) for piece in np.split(audio, cuts)]
    assert np.array_equal(np.concatenate(pieces), flags(audio, rate))


def test_ripple_reports_the_same_flags_in_any_batch():
    calls = np.array([voice(4), SIGNALS["busy"][: 4 * RATE], np.zeros(4 * RATE)], np.float32)
    carrier = load_carrier("ripple", None)
    scanners = [carrier.scanner() for _ in calls]
    for piece in np.split(calls, [BLOCK, 3 * BLOCK, 9 * BLOCK], axis=1):
        carrier.score(scanners, piece)
    for scanner, call in zip(scanners, calls, strict=True):
        heard = [(e.speech, e.sound) for e in (scanner.step() for _ in range(40))]
        assert np.array_equal(heard, 0.1 * flags(call))


def test_a_mark_on_noise_is_still_read():
    assert detect(mark(hiss(8, 0.05).astype(np.float32)))[-1].id == 77
