import numpy as np
import pytest

from laidline_sims.path import STEPS
from laidline_sims.timeline import Timeline
from laidline_stream.audiofile import AudioFile, write_audio
from laidline_stream.base.errors import LaidlineError
from laidline_stream.carriers.base import Evidence
from laidline_stream.cli.main import main
from support import detect, mark, speech


@pytest.fixture
def stereo(tmp_path):
    write_audio(file := tmp_path / "in.wav", [np.stack([speech(24000, 1.0)] * 2)], 24000, 2)
    return file


def simulate(*args):
    return main(["simulate", *map(str, args)])


def test_the_seed_decides_the_output_and_channels_are_separate_calls(stereo, tmp_path):
    def output(seed):
        path = "reverb:0.3,0 > g722 > loss:10"
        assert simulate(stereo, tmp_path / "out.wav", "--path", path, "--seed", seed) == 0
        with AudioFile(tmp_path / "out.wav") as file:
            assert file.sample_rate == 24000
            return np.concatenate(list(file), axis=1)

    first = output(1)
    assert first.shape == (2, 24000)
    assert not np.array_equal(*first)
    assert np.array_equal(first, output(1))
    assert not np.array_equal(first, output(2))


@pytest.mark.parametrize(
    ("output", "path", "message"),
    [
        ("in.wav", "g711u", "is the input"),
        ("out.wav", "opus:2", "6 to 256 kbit/s"),
        ("out.wav", "trim:5", "leaves none of the audio"),
    ],
)
def test_a_mistake_writes_nothing(output, path, message, stereo, tmp_path, capsys):
    before = stereo.read_bytes()
    assert simulate(stereo, tmp_path / output, "--path", path) == 2
    assert message in capsys.readouterr().err
    assert [file.read_bytes() for file in tmp_path.iterdir()] == [before]


def test_every_stage_is_listed(capsys):
    with pytest.raises(SystemExit, match="0"):
        simulate("--stages")
    assert [line.split()[0] for line in capsys.readouterr().out.splitlines()] == list(STEPS)


def test_a_timeline_shows_a_calls_events(tmp_path):
    timeline, name = Timeline({"ripple": 26.0}), "$a^$ <b>.wav"
    for event in detect(
        mark(speech(8000, 8.0)), stream=name, trace=lambda *seen: timeline.trace(name, *seen)
    ):
        timeline.add(event)
    timeline.save(tmp_path / "call.svg")
    drawn = (tmp_path / "call.svg").read_text()
    for words in (
        "$a^$ &lt;b&gt;.wav: verified",
        "presence",
        "issuer 7 id 77",
        "threshold",
        "verified speech",
        " s: from ",
    ):
        assert words in drawn
    with pytest.raises(LaidlineError, match=r"ends in \.png"):
        timeline.save(tmp_path / "call.wav")


def test_a_timeline_says_how_many_streams_it_left_out(tmp_path, monkeypatch):
    monkeypatch.setattr("laidline_sims.timeline.MOST_STREAMS", 1)
    timeline = Timeline()
    for stream in "abc":
        timeline.trace(stream, "ripple", 0.1, Evidence(speech=0.1, score=1.0))
    timeline.save(tmp_path / "calls.svg")
    assert "2 more streams are not shown" in (tmp_path / "calls.svg").read_text()
