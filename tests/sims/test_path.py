import re
import sys

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.signal import correlate, hilbert

from laidline_codecs import CODECS, MissingLibrary
from laidline_sims import stages
from laidline_sims.path import STEPS, PhonePath, parse_path
from laidline_sims.sound import Signal, rms, scaled_to
from laidline_sims.stages.rooms import reverberation_time, synthetic_response
from laidline_stream.audiofile import write_audio
from laidline_stream.base.errors import LaidlineError
from support import speech

RATE = 16000
NEEDS = {
    "delay": "7", "drift": "300", "gain": "-6", "jitter": "60", "loss": "20",
    "pitch": "1", "resample": "8000",
    "reverb": "0.3", "tempo": "2", "trim": "0.1", "white": "10", "babble": "10", "talker": "10",
}  # fmt: skip
EVERY_STEP = [
    f"{name}:{NEEDS[name]}" if name in NEEDS else name
    for name in STEPS
    if name not in ("noise", "room")
]


def through(text, audio, seed=0, rate=RATE):
    return parse_path(text).apply(audio, rate, np.random.default_rng(seed))


def db(after, before):
    return 20 * np.log10(rms(after) / rms(before))


def tone(hz, seconds=1.0):
    return (0.3 * np.sin(2 * np.pi * hz * np.arange(seconds * RATE) / RATE)).astype(np.float32)


def pitch_of(audio):
    return np.abs(np.fft.rfft(audio, 8 * RATE)).argmax() / 8


@pytest.mark.parametrize("step", EVERY_STEP)
def test_every_step_acts_repeatably_on_any_length(step):
    audio = speech(RATE, 0.8)
    audio.flags.writeable = False
    heard = through(step, audio)
    assert heard.dtype == np.float32
    assert np.array_equal(heard, through(step, audio))
    assert not np.array_equal(heard, audio)
    for length in (0, 1, 333):
        assert np.isfinite(through(step, np.zeros(length, np.float32), rate=22050)).all()


@settings(max_examples=15)
@given(st.lists(st.sampled_from(EVERY_STEP), min_size=2, max_size=4))
def test_steps_chain_in_any_order(steps):
    heard = through(" > ".join(steps), speech(8000, 0.7), rate=8000)
    assert np.isfinite(heard).all()
    assert len(heard) > 1600


@pytest.mark.parametrize(
    "text",
    [*CODECS, "opus:12,nb", "opus:24,fec=10 > loss:0", "speex:27.8,wb", "mp3", "aac:96", "denoise",
     "delay:13 > trim:0.2 > drift:2000", "tempo:5", "slip:0.3", "stretch:0.3",
     "opus:6", "webrtc-ns", "webrtc-agc", "resample:48000 > webrtc-ns", "compressor"],
)  # fmt: skip
def test_landmarks_follow_the_audio(text):
    audio = through("bandpass:700,3000", speech(RATE, 1.5))  # clear of codecs' high-pass filters
    starts = 500 * (10 + np.argsort(audio[5000:23000].reshape(-1, 500).std(axis=1))[-9:])
    sent = Signal(audio, RATE, starts / RATE)
    heard = parse_path(text).process(sent, np.random.default_rng(1)).at_rate(RATE)
    level = np.sqrt(np.convolve(heard.samples**2, np.ones(480), "valid") + 1e-9)
    matches = [correlate(heard.samples, audio[start:][:480], "valid") / level for start in starts]
    found = np.abs(hilbert(matches)).argmax(axis=1) / RATE
    assert np.median(np.abs(found - heard.landmarks)) < 0.0006


def test_python_and_text_build_the_same_path():
    audio = speech(RATE, 1.0)
    built = PhonePath([stages.Reverb(0.3, 0), stages.Codec("opus", 12), stages.Loss(10)])
    expected = built.apply(audio, RATE, np.random.default_rng(0))
    assert np.array_equal(expected, through("reverb:0.3,0 > opus:12 > loss:10", audio))
    assert np.array_equal(expected, through(" Reverb : drr_db=0, 0.3>OPUS:12>loss:10\n", audio))
    assert not np.array_equal(expected, through("reverb:0.3,0 > opus:12 > loss:10", audio, seed=1))


@pytest.mark.parametrize("rate", [8000, 22050, 44100])
def test_codecs_keep_the_length(rate):
    assert len(through("g722 > g711a", speech(rate, 0.5)[:-7], rate=rate)) == rate // 2 - 7


@pytest.mark.parametrize(
    "noise", ["white:17", "babble:17", "talker:17", 'talker:17,"{folder}"', 'noise:17,"{folder}"']
)
def test_noise_has_the_stated_snr(noise, tmp_path):
    folder = tmp_path / "a, b > c"
    folder.mkdir()
    write_audio(folder / "hum.wav", [tone(440, 0.3)[None]], RATE, 1)
    audio = speech(RATE, 1.0)
    assert db(audio, through(noise.format(folder=folder), audio) - audio) == pytest.approx(17, 1e-3)


def test_a_synthetic_room_has_the_stated_rt60_and_drr():
    response = synthetic_response(0.5, 6, RATE, np.random.default_rng(0))
    assert -10 * np.log10(np.sum(response[1:] ** 2)) == pytest.approx(6, abs=0.01)
    assert reverberation_time(response[1:], RATE) == pytest.approx(0.5, rel=0.1)


def test_rooms_are_chosen_by_part_and_rt60(tmp_path):
    for name, rt60, delay in (("a", 0.3, 10), ("b", 0.3, 20), ("c", 1.2, 30)):
        response = synthetic_response(rt60, 0, RATE, np.random.default_rng(0))
        write_audio(tmp_path / f"{name}.wav", [0.5 * np.pad(response, (delay, 0))[None]], RATE, 1)
    split = "\ufeffFile \tPart\r\na.wav\ttrain\r\nb.wav\tTest\r\nc.wav\ttest\r\n"
    (tmp_path / "split.tsv").write_bytes(split.encode())
    path = parse_path(f"room:{tmp_path},part=test,max_rt60=1")
    for seed in range(5):
        heard = path.process(Signal(tone(500), RATE, np.zeros(1)), np.random.default_rng(seed))
        assert heard.landmarks[0] * RATE == pytest.approx(20)


@pytest.mark.parametrize(("text", "burst"), [("loss:20", 1.25), ("g711u > loss:20,burst=4", 4)])
def test_loss_has_the_stated_rate_and_bursts(text, burst):
    frames = through(text, np.full(8000 * 200, 0.1, np.float32), rate=8000).reshape(-1, 160)
    lost = ~frames.any(axis=1)
    assert lost.mean() == pytest.approx(0.2, abs=0.03)
    assert lost.sum() / np.sum(lost[1:] & ~lost[:-1]) == pytest.approx(burst, rel=0.15)


def test_each_concealment_fills_lost_packets_its_own_way():
    def frames(conceal):
        heard = through(f"amr-nb > loss:30,conceal={conceal}", tone(330)[::2], rate=8000)
        return heard.reshape(-1, 160)

    lost = np.flatnonzero(~frames("zero").any(axis=1))
    lost = lost[lost > 10]
    assert len(lost) > 5
    assert np.array_equal(frames("repeat")[lost], frames("repeat")[lost - 1])
    assert frames("codec")[lost].any(axis=1).all()
    assert not np.array_equal(frames("codec")[lost], frames("codec")[lost - 1])


def test_fec_is_used_when_packets_are_lost():
    audio = speech(RATE, 2.0)

    def damage(codec):
        return rms(through(f"{codec} > loss:15", audio) - through(f"{codec} > loss:0", audio))

    assert damage("opus:32,fec=20") < 0.8 * damage("opus:32")


def test_bandpass_is_the_telephone_band():
    gains = [db(through("bandpass", tone(hz))[4000:], tone(hz)) for hz in (100, 300, 1000, 3400)]
    assert gains[0] < -35
    assert gains[1:] == pytest.approx([-3, 0, -3], abs=0.1)


def test_levels():
    assert np.allclose(through("gain:-20 > invert", tone(400)), tone(400) / -10)
    assert through("clip:20", tone(400)).max() == pytest.approx(0.03)
    for level in (0.1, 3):
        assert rms(through("agc:-20", level * tone(400, 4))[-RATE:]) == pytest.approx(0.1, rel=0.05)


@pytest.mark.parametrize(
    ("text", "least_db"),
    [("denoise", 1), ("denoise:floor=measured", 12), ("rnnoise", 15), ("webrtc-ns", 8)],
)
def test_the_denoiser_takes_out_noise(text, least_db):
    audio = np.pad(speech(RATE, 2.0), (0, RATE))
    noisy = through("white:20", audio)
    assert db(through(text, noisy)[-8000:], noisy[-8000:]) < -least_db


def test_webrtc_gain_control_lifts_a_quiet_voice_more_than_a_loud_one():
    audio = speech(RATE, 4.0)
    quiet, loud = (scaled_to(audio, level) for level in (0.005, 0.15))
    assert db(through("webrtc-agc", quiet), quiet) > db(through("webrtc-agc", loud), loud) + 4


def test_the_compressor_divides_a_step_in_level_by_its_ratio():
    heard = through("compressor:4,-40", np.concatenate([tone(1000) / 10, tone(1000)]))
    assert db(heard[-4000:], heard[RATE - 4000 : RATE]) == pytest.approx(5, abs=0.1)


def test_rnnoise_keeps_its_landmarks_and_does_not_wrap_round_on_overload():
    audio = speech(RATE, 1.0)
    audio *= 2 / np.abs(audio).max()
    heard = parse_path("rnnoise").process(Signal(audio, RATE, np.zeros(1)), np.random.default_rng())
    late = heard.count(heard.landmarks[0])
    assert np.corrcoef(heard.samples[late:], audio[:-late])[0, 1] > 0.95


@pytest.mark.parametrize(
    ("step", "module"), [("rnnoise", "pyrnnoise.rnnoise"), ("webrtc-ns", "livekit.rtc")]
)
def test_a_missing_library_is_named(step, module, monkeypatch):
    monkeypatch.setitem(sys.modules, module, None)
    with pytest.raises(MissingLibrary, match=f"pip install {module.split('.')[0]}"):
        parse_path(step)


def test_tempo_pitch_and_drift_are_three_things():
    results = [through(text, tone(500)) for text in ("tempo:25", "pitch:12", "drift:100000")]
    assert [len(r) / RATE for r in results] == pytest.approx([0.8, 1, 1 / 1.1], abs=0.001)
    assert [pitch_of(r) for r in results] == pytest.approx([500, 1000, 550], abs=3)


def test_stretch_splices_without_the_clicks_of_slip():
    def roughness(text):
        return np.abs(np.diff(through(text, tone(130, 2)))).max()

    assert roughness("stretch:0.1") < 1.2 * roughness("clean") < roughness("slip:0.1") / 5


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("g711u > opsu:12", "step 2 ('opsu:12'): unknown stage 'opsu' (did you mean 'opus'?)"),
        ("amr-nb:12", "no rate of 12 kbit/s; choose from 4.75"),
        ("loss:101", "percent is from 0 to 100, not 101"),
        ("loss:nan", "percent is a number, not 'nan'"),
        ("loss:90,burst=2", "66.7 percent at most"),
        ("loss:5,brust=2", "unknown setting 'brust' (did you mean 'burst'?)"),
        ("loss:5,conceal=plc", "conceal is one of codec, zero, repeat"),
        ("loss:5,percent=6", "percent is given twice"),
        ("reverb", "reverb needs rt60"),
        ("invert:1", "too many values"),
        ("g722:band=nb", "only opus and speex"),
        ("g722:dtx", "g722 has no option 'dtx'"),
        ("talker:5,part=test", "part needs file"),
        ("mp3:33", "kbps is one of"),
        ("room:absent.wav", "absent.wav: no such file"),
        ('room:"a.wav', "quote is not closed"),
        ("g711u >", "step 2 (''): a stage is missing"),
    ],
)
def test_bad_paths_are_refused_with_the_place_and_the_choices(text, message):
    with pytest.raises(LaidlineError, match=re.escape(message)):
        parse_path(text)


@pytest.mark.parametrize("audio", [np.zeros((2, 9)), np.zeros(9, np.int16), np.full(9, np.nan)])
def test_bad_audio_is_refused(audio):
    with pytest.raises(LaidlineError):
        through("clean", audio)
