import asyncio
import os
import signal
import subprocess

import numpy as np
import pytest

from gateways import frames
from laidline_stream import LaidlineError, Summary, listen
from laidline_stream.audiofile import write_audio
from laidline_stream.cli.main import main
from laidline_stream.sources import open_source
from support import COMMAND, KEY, detect, json_lines, mark, need_program, speech


@pytest.fixture
def read(tmp_path):
    async def read(data, **options):
        (path := tmp_path / "input").write_bytes(data)
        with path.open("rb") as file:
            source = open_source("-", fd=file.fileno(), **options)
            return [event async for event in listen(source, [KEY], carrier="ripple")]

    return read


def verdicts(events):
    return [(event.stream, event.verdict) for event in events if isinstance(event, Summary)]


async def test_a_pipe_cut_anywhere_gives_the_events_of_detect():
    data = b"".join(frames(mark(speech(16000, 8), 16000), rate=16000))
    ours, theirs = os.pipe()

    def write():
        with os.fdopen(theirs, "wb", buffering=0) as pipe:
            for start in range(0, len(data), 3333):
                pipe.write(data[start : start + 3333])

    writing = asyncio.create_task(asyncio.to_thread(write))
    source = open_source("-", sample_rate=16000, fd=ours)
    events = [(e.event, e.t) async for e in listen(source, [KEY], carrier="ripple")]
    await writing
    os.close(ours)
    assert events == [(e.event, e.t) for e in detect(np.frombuffer(data, "<i2"), 16000)]
    assert [name for name, _ in events] == ["presence", "payload", "verified", "summary"]


async def test_encodings_and_wrong_ones(read):
    marked, plain = mark(speech(8000, 8)), speech(8000, 8)
    ringing = 0.2 * np.sin(2 * np.pi * 400 * np.arange(16000) / 8000)
    for audio, sent, declared, verdict in [
        (marked, "alaw", "alaw", "verified"),
        (marked, "s16be", "s16be", "verified"),
        (plain, "ulaw", "ulaw", "unmarked"),
        (plain, "s16be", "s16le", "undecodable"),
        (plain, "alaw", "s16le", "undecodable"),
        (plain, "alaw", "ulaw", "undecodable"),
        (np.concatenate([ringing, plain]), "alaw", "alaw", "unmarked"),
        (plain, "s16le", "ulaw", "undecodable"),
    ]:
        events = await read(b"".join(frames(audio, sent)), sample_rate=8000, encoding=declared)
        assert verdicts(events) == [("stdin", verdict)], (sent, declared)


async def test_a_streamed_wav_says_its_own_format(read, tmp_path):
    plain = speech(16000, 8)
    write_audio(path := tmp_path / "in.flac", [np.stack([plain, mark(plain, 16000)])], 16000, 2)
    command = [need_program("ffmpeg", "ffmpeg"), "-v", "error", "-i", path, "-f", "wav", "-"]
    wav = await asyncio.to_thread(subprocess.check_output, command, stdin=subprocess.DEVNULL)
    assert verdicts(await read(wav)) == [("stdin#1", "unmarked"), ("stdin#2", "verified")]
    for data, cause in ((wav[:40], "cut short"), (path.read_bytes(), "detect")):
        with pytest.raises(LaidlineError, match=cause):
            await read(data, sample_rate=8000)


@pytest.mark.parametrize(("data", "cause"), [(b"", "empty"), (bytes(99), "--rate")])
async def test_input_that_cannot_be_read(read, data, cause):
    with pytest.raises(LaidlineError, match=cause):
        await read(data)


def test_a_signal_ends_an_open_pipe_with_its_summary(key_file):
    command = [
        *COMMAND,
        "listen",
        "-",
        "--rate=8000",
        "--key",
        key_file,
        "--carrier=ripple",
        "--json",
    ]
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    with subprocess.Popen(command, **pipes) as process:
        assert b"listening" in process.stderr.readline()
        process.stdin.write(b"".join(frames(mark(speech(8000, 8)))))
        process.stdin.flush()
        assert b"presence" in process.stdout.readline()
        process.send_signal(signal.SIGTERM)
        assert json_lines(process.stdout.read())[-1]["event"] == "summary"
        assert (process.wait(), process.stderr.read()) == (0, b"")


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("", "name a source"),
        ("call.wav", "detect"),
        ("rtp://127.0.0.1", "HOST:PORT"),
        ("rtp://127.0.0.1:70000", "65535"),
        ("- --rate 16", "8000"),
        ("- --rate 8000 --channels 0", "channels"),
        ("- --encoding mp3", "s16le"),
    ],
)
def test_a_bad_source_gets_one_line(arguments, cause, capsys):
    assert main(["listen", *arguments.split()]) == 2
    (line,) = capsys.readouterr().err.splitlines()
    assert cause in line
