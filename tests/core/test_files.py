"""Recordings as PBXs, dying recorders and players' speed buttons leave them."""

import subprocess
from pathlib import Path

import numpy as np
import pytest

from laidline_stream import LaidlineError, Marker
from laidline_stream.audio.headerless import Headerless
from laidline_stream.audio.pcm import to_int16
from laidline_stream.audiofile import read_mono, write_audio
from laidline_stream.captures.files import read_file
from laidline_stream.captures.marking import mark_file
from laidline_stream.carriers.base import Claim
from laidline_stream.carriers.ripple.binder import RippleBinder
from laidline_stream.streams import StreamSet
from support import COMMAND, KEY, json_lines, mark, need_program, speech


@pytest.fixture(autouse=True)
def _in_scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture(scope="module")
def plain():
    return speech(16000, 8)


@pytest.fixture(scope="module")
def marked(plain):
    return mark(plain, 16000)


def ffmpeg(audio, line):
    command = f"{need_program('ffmpeg', 'ffmpeg')} -v error -f f32le -ar 16000 -i - {line}"
    subprocess.run(command.split(), input=audio.tobytes(), check=True)
    return line.split()[-1]


def read(path, keys=(KEY,), **options):
    return list(read_file(path, StreamSet(keys, carrier="ripple"), **options))


def mark_to(target, source="in.wav"):
    return mark_file(source, target, KEY, lambda rate: Marker(KEY, 5, rate))


FORMATS = {
    "a.UL": "-ar 8000 -f mulaw",
    "a.alaw": "-ar 8000 -f alaw",
    "a.sw": "-ar 8000 -f s16le",
    "a.Sln48": "-ar 48000 -f s16le",
    "a.G722": "-f g722",
}


@pytest.mark.parametrize(("name", "form"), [*FORMATS.items(), ("a.ul", "-f wav")])
def test_a_suffix_gives_the_format_unless_there_is_a_header(marked, name, form):
    summary = read(ffmpeg(marked, f"{form} {name}"))[-1]
    assert (summary.id, summary.t, summary.speed) == (77, 8, None)


def test_bare_samples_are_unmarked_only_in_a_format_that_is_known_and_fits(plain):
    ffmpeg(plain, "-f s16le a.pcm")
    ffmpeg(plain, "-ar 8000 -f alaw a.ul")
    assert read("a.pcm", headerless=Headerless.given(None, 16000))[-1].verdict == "unmarked"
    assert "guess" in read("a.pcm")[-1].cause
    assert "16-bit" in read("a.pcm", headerless=Headerless.given("ulaw", None))[-1].cause
    assert "A-law" in read("a.ul")[-1].cause
    with pytest.raises(LaidlineError, match="give its rate and encoding"):
        read("a.ul", name="a.dat")


@pytest.mark.parametrize("form", ["a.wav", "-rf64 always a.wav", "a.aiff", "a.w64", "a.caf"])
def test_audio_past_a_stale_length_is_read(plain, form):
    path = Path(ffmpeg(plain[:16000], form))
    assert len(read_mono(path, 16000)) == 16000
    path.write_bytes(path.read_bytes() + to_int16(plain[16000:]).tobytes())
    assert len(read_mono(path, 16000)) == len(plain)


@pytest.mark.parametrize("tail", [b"LIST\x64\0\0\0" + b"x" * 100, b"TAG" + b"x" * 125])
def test_tags_after_the_audio_are_no_audio(plain, tail):
    write_audio(path := Path("a.wav"), [plain], 16000, 1)
    path.write_bytes(path.read_bytes() + tail)
    assert len(read_mono(path, 16000)) == len(plain)


@pytest.mark.parametrize("name", ["a.m4a", "a.opus", "a.flac", "a.webm"])
def test_damage_is_counted_and_never_ends_unmarked(plain, name):
    path = Path(ffmpeg(plain, name))
    data = bytearray(path.read_bytes())
    data[20000:40000] = np.random.default_rng(0).bytes(20000)
    path.write_bytes(data)
    summary = read(path)[-1]
    assert summary.verdict == "undecodable" and "damaged" in summary.cause


@pytest.mark.parametrize(
    ("change", "speed", "tempo"),
    [
        ("atempo=1.5", None, 1.5),
        ("atempo=0.75", None, 0.75),
        ("asetrate=17600", 1.1, None),
        ("asetrate=13600", 0.85, None),
        ("asetrate=8000", 0.5, None),
        ("aresample=24000,asetrate=16000,aresample=48000", 0.667, None),
        ("aresample=8000,asetrate=44100", 5.513, None),
    ],
)
def test_a_change_of_speed_is_found_and_times_stay_the_files(marked, change, speed, tempo):
    late = np.concatenate([np.zeros(4 * 16000, np.float32), marked])
    presence, *_, summary = read(ffmpeg(late, f"-af {change} a.wav"))
    assert summary.id == 77 and summary.verdict in ("verified", "identified")
    assert summary.speed == (speed and pytest.approx(speed, abs=0.011))
    assert summary.tempo == (tempo and pytest.approx(tempo, abs=0.051))
    assert summary.t == pytest.approx(12 / (speed or tempo), abs=0.1)
    assert presence.start * (speed or tempo) == pytest.approx(4, abs=0.8)


def test_a_corrected_speed_never_accuses(marked, monkeypatch):
    def always_copied(_, placed, t):
        return [Claim("copied", max(t - 1, 0), t)]

    monkeypatch.setattr(RippleBinder, "hear", always_copied)
    monkeypatch.setattr(RippleBinder, "finish", lambda _: [])
    assert read(ffmpeg(marked, "same.wav"))[-1].verdict == "copied"
    *events, summary = read(ffmpeg(marked, "-af atempo=1.4 a.wav"))
    assert (summary.verdict, summary.id) == ("identified", 77) and "speed" in summary.cause
    assert "copied" not in [e.event for e in events] + [span.verdict for span in summary.spans]


def test_each_channel_has_its_own_speed_and_needs_no_key(marked, plain):
    fast = read_mono(ffmpeg(marked, "-af atempo=1.4 a.wav"), 16000)
    write_audio("b.wav", [np.stack([plain[: len(fast)], fast, marked[: len(fast)]])], 16000, 3)
    summaries = sorted(
        (e for e in read("b.wav", ()) if e.event == "summary"), key=lambda e: e.stream
    )
    assert [(s.carrier, bool(s.tempo)) for s in summaries] == [
        (None, False),
        ("ripple", True),
        ("ripple", False),
    ]


@pytest.mark.parametrize(
    ("name", "size"),
    [("b.ul", 8000), ("b.AL", 8000), ("b.sw", 16000), ("b.g722", 8000), ("b.pcm", 48000)],
)
def test_bare_formats_are_written_at_their_own_rate(name, size):
    write_audio("in.wav", [speech(24000, 4)], 24000, 1)
    written = mark_to(name).headerless
    assert Path(name).stat().st_size == pytest.approx(4 * size, abs=160)
    assert read(name, headerless=written)[-1].id == 5


@pytest.mark.parametrize("rate", [8000, 11025, 44100])
def test_ogg_is_written_at_any_rate(rate):
    write_audio("in.wav", [speech(rate, 4)], rate, 1)
    mark_to("b.ogg")
    summary = read("b.ogg")[-1]
    assert (summary.id, round(summary.t, 1)) == (5, 4)


def test_a_format_that_loses_the_mark_is_blamed_and_the_old_file_stays(plain):
    write_audio("in.wav", [plain / 300], 16000, 1, deep=True)
    Path("b.ub").write_text("old")
    with pytest.raises(LaidlineError, match="does not survive this format"):
        mark_to("b.ub")
    assert Path("b.ub").read_text() == "old"


def test_a_dash_is_standard_input(plain, key_file):
    def piped(line, data):
        command = [*COMMAND, *line.split(), "--key", key_file, "--carrier", "ripple"]
        return subprocess.run(command, input=data, capture_output=True, check=True).stdout

    piped("mark - b.m4a --rate 16000 --id 5", to_int16(plain).tobytes())
    summary = json_lines(piped("detect - --json", Path("b.m4a").read_bytes()))[-1]
    assert (summary["stream"], summary["id"]) == ("-", 5)
