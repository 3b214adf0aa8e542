import subprocess
import sys
import wave

import numpy as np
import pytest

from laidline_stream import Key
from laidline_stream.audio.pcm import to_int16
from laidline_stream.audiofile import AudioFile, read_mono, write_audio
from laidline_stream.cli.main import main
from support import clock, json_lines, mark, need_program, run_cli, speech


@pytest.fixture
def cli(capsys, tmp_path, key_file, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def run(line):
        status = main(line.split())
        return status, *capsys.readouterr()

    return run


def write_wav(name, *channels, rate=16000):
    with wave.open(name, "wb") as file:
        file.setparams((len(channels), 2, rate, 0, "NONE", ""))
        file.writeframes(to_int16(np.stack(channels, 1)).tobytes())


def ffmpeg(line):
    subprocess.run([need_program("ffmpeg", "ffmpeg"), "-v", "error", *line.split()], check=True)


def verdicts(out):
    return {e["stream"]: e["verdict"] for e in json_lines(out) if e["event"] == "summary"}


def test_keygen_mark_detect(cli):
    write_wav("in.wav", speech(16000, 5))
    status, out, _ = cli("keygen new.key --issuer 513 --name desk")
    assert status == 0 and "shared secret" in out and Key.load("new.key").secret.hex() not in out
    assert cli("mark in.wav out.wav --key new.key --id 99")[::2] == (0, "")
    assert len(read_mono("out.wav", 16000)) == 5 * 16000
    status, out, _ = cli("detect out.wav --key bot.key --key new.key --json")
    _, payload, verified, summary = json_lines(out)
    assert (status, payload["issuer"], payload["id"], payload["stream"]) == (0, 513, 99, "out.wav")
    assert (verified["event"], verified["name"]) == ("verified", "desk")
    assert summary["verdict"] == "verified" and "ripple" in summary["carriers"]
    text = cli("detect out.wav --key new.key --carrier ripple")[1]
    assert "issuer 513 id 99" in text and "audioseal not checked" in text and "\x1b" not in text


@pytest.mark.parametrize("suffix", ["flac", "mp3", "m4a", "opus", "aiff"])
def test_mark_writes_the_format_that_the_suffix_names(cli, suffix):
    write_wav("in.wav", speech(22050, 6), speech(22050, 6, 2), rate=22050)
    assert cli(f"mark in.wav out.{suffix} --key bot.key --id 5")[::2] == (0, "")
    out = cli(f"detect out.{suffix} --key bot.key --json")[1]
    assert verdicts(out) == {f"out.{suffix}#1": "verified", f"out.{suffix}#2": "verified"}


def test_channels_get_fresh_recorded_ids_and_near_identical_ones_share(cli):
    ours, theirs = speech(16000, 10), speech(16000, 10, 2)
    write_wav("in.wav", ours, theirs, 0.6 * ours + 0.01 * theirs)
    assert cli("mark in.wav out.wav --key bot.key --db sqlite:///db --reference R1")[::2] == (0, "")
    events = json_lines(cli("detect out.wav --key bot.key --json")[1])
    first, second, third = [(e["verdict"], e["id"]) for e in events if e["event"] == "summary"]
    assert first == third != second and first[0] == second[0] == "verified"
    ffmpeg("-i out.wav -af pan=mono|c0=0.5*c0+0.5*c2 mix.wav")
    assert verdicts(cli("detect mix.wav --key bot.key --json")[1]) == {"mix.wav": "verified"}
    status, out, _ = cli("trace out.wav --key bot.key --db sqlite:///db")
    assert (status, out.count("reference R1")) == (0, 2)


def test_only_an_id_of_ones_own_can_do_without_the_ledger(cli, tmp_path, monkeypatch):
    write_wav("in.wav", speech(16000, 3))
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path / "in.wav"))
    assert cli("mark in.wav out.wav --key bot.key")[0] == 2
    assert cli("mark in.wav out.wav --key bot.key --id 1 --db sqlite:///in.wav/db")[0] == 2
    assert not (tmp_path / "out.wav").exists()
    assert cli("mark in.wav out.wav --key bot.key --id 1")[0] == 0


def test_a_files_age_is_judged_only_if_asked(cli):
    write_wav("old.wav", mark(speech(16000, 10), 16000, clock=lambda: clock() - 3600))
    assert verdicts(cli("detect old.wav --key-dir . --json")[1]) == {"old.wav": "verified"}
    status, out, _ = cli("detect old.wav --key-dir . --max-age 300")
    assert status == 0 and "summary   replayed, issuer 7 id 77" in out


def test_mark_keeps_24_bits(cli):
    write_audio("in.wav", [speech(16000, 4)[None] / 1000], 16000, 1, deep=True)
    assert cli("mark in.wav out.flac --key bot.key --id 5")[::2] == (0, "")
    with AudioFile("out.flac") as file:
        assert file.deep


@pytest.mark.parametrize("count", [2, 3, 10])
def test_each_channel_is_read_on_its_own(cli, count):
    clean = speech(16000, 7)
    write_wav("call.wav", *[clean] * (count - 1), mark(clean, 16000))
    found = verdicts(cli("detect call.wav --key bot.key --json")[1])
    assert list(found.values()) == ["unmarked"] * (count - 1) + ["verified"]


@pytest.mark.parametrize(
    "conversion",
    [
        "-ar 8000 -c:a pcm_mulaw x.wav",
        "-c:a pcm_u8 x.wav",
        "-ar 96000 -c:a pcm_f64le x.wav",
        "-ar 8000 -c:a pcm_alaw x.au",
        "-metadata title=Zoë x.ogg",
        "-metadata title=Zo\udceb x.wav",  # a Latin-1 tag
        "-map 0 -map 0 -c:a libopus x.mkv",
    ],
)
def test_detect_reads_what_ffmpeg_writes(cli, conversion):
    write_wav("in.wav", mark(speech(16000, 5), 16000))
    ffmpeg(f"-i in.wav {conversion}")
    found = verdicts(cli(f"detect {conversion.split()[-1]} --key bot.key --json")[1])
    assert list(found.values()) == ["verified"] * max(1, conversion.count("-map"))


@pytest.mark.parametrize("length", [b"\xff\xff\xff\xff", b"\0\0\0\0", None])
def test_a_wav_cut_short_or_still_streaming_is_read_as_far_as_it_goes(cli, tmp_path, length):
    write_wav("a.wav", mark(speech(16000, 8), 16000))
    data = bytearray((tmp_path / "a.wav").read_bytes()[: 44 + 5 * 32000 + 1])
    if length:
        data[4:8] = data[40:44] = length
    (tmp_path / "a.wav").write_bytes(data)
    status, out, _ = cli("detect a.wav --key bot.key --json")
    assert (status, json_lines(out)[-1]["t"], verdicts(out)) == (0, 5, {"a.wav": "verified"})


def test_bad_files_get_a_line_each_and_do_not_stop_the_others(cli, tmp_path):
    write_wav("good.wav", speech(16000, 7))
    (tmp_path / "empty.wav").touch()
    (tmp_path / "text.wav").write_text("not audio\n" * 50)
    (tmp_path / "list.m3u8").write_text("#EXTM3U\n#EXT-X-TARGETDURATION:3\n#EXTINF:3,\ngood.wav\n")
    ffmpeg("-f lavfi -i aevalsrc=0/0:d=1 -c:a pcm_f32le nan.wav")
    bad = ["absent.wav", "empty.wav", "text.wav", "list.m3u8", "nan.wav", "."]
    status, out, err = cli(f"detect {' '.join(bad)} good.wav --json")
    assert (status, verdicts(out)) == (2, {"good.wav": "unmarked"})
    assert [line.split(": ")[1] for line in err.splitlines()] == bad
    assert "empty" in err and "NaN" in err and "No such file" in err


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("mark in.wav ./in.wav --key bot.key --id 1", "destroy"),
        ("mark in.wav bot.key --key bot.key --id 1", "destroy"),
        ("mark in.wav old.wav --key bot.key --id 67108864", "from 0 to 67108863"),
        ("mark in.wav old.wav --key in.wav --id 1", "not a key file"),
        ("mark nan.wav old.wav --key bot.key --id 1", "nan.wav: the audio holds NaN"),
        ("mark in.wav out.nonsense --key bot.key --id 1", "cannot be written"),
        ("mark in.wav absent/out.wav --key bot.key --id 1", "absent/out.wav"),
        ("keygen bot.key --issuer 1", "never overwritten"),
        ("keygen new.key --issuer 65536", "from 0 to 65535"),
    ],
)
def test_a_refusal_is_one_line_and_changes_no_file(cli, tmp_path, line, cause):
    write_wav("in.wav", speech(16000, 1))
    write_wav("old.wav", speech(16000, 2))
    ffmpeg("-f lavfi -i aevalsrc=0/lt(t\\,5):d=6:s=8000 -c:a pcm_f32le nan.wav")
    before = {path: path.read_bytes() for path in tmp_path.iterdir()}
    status, _, err = cli(line)
    assert status == 2 and cause in err and len(err.splitlines()) == 1
    assert {path: path.read_bytes() for path in tmp_path.iterdir()} == before


@pytest.mark.parametrize("audio", [speech(16000, 0.6), np.zeros(160_000, np.float32)])
def test_mark_fails_when_no_payload_fits(cli, tmp_path, audio):
    write_wav("in.wav", audio)
    status, _, err = cli("mark in.wav out.wav --key bot.key --id 1")
    assert status == 2 and "too short or too quiet" in err
    assert sorted(path.name for path in tmp_path.iterdir()) == ["bot.key", "in.wav"]


def test_the_demo_shows_a_genuine_call_a_copy_and_a_takeover():
    done = run_cli("demo", "--json")
    events = json_lines(done.stdout)
    verdicts = {e["stream"]: e["verdict"] for e in events if "verdict" in e}
    assert done.returncode == 0 and verdicts == {
        "genuine": "verified",
        "copied": "copied",
        "takeover": "mixed",
        "no mark": "unmarked",
    }
    assert [e["event"] for e in events if e["stream"] == "no mark"] == ["summary"]


def test_the_base_commands_import_no_extra(cli):
    write_wav("in.wav", speech(16000, 3))
    extras = {"torch", "soxr", "aiohttp", "laidline_sims", "onnx"}
    program = (
        "import sys; from laidline_stream.cli.main import main;"
        "main('mark in.wav out.wav --key bot.key --id 1'.split());"
        f"assert not {extras} & set(sys.modules)"
    )
    assert subprocess.run([sys.executable, "-c", program]).returncode == 0
