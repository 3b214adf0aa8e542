"""What the shipped detector counts, on voices, rooms and music that it was not trained on."""

from collections.abc import Callable, Iterator
from pathlib import Path

import numpy as np

from laidline_sims.null.signals import SIGNALS
from laidline_sims.path import parse_path
from laidline_sims.sound import amplitude, rms, scaled_to
from laidline_sims.stages.noise import excerpt
from laidline_sims.training.speech import SPEECH_FOLDERS, files_in
from laidline_sims.training.speech_detector.scenes import loudness, music_files
from laidline_stream.audiofile import read_mono
from laidline_stream.base.arrays import Floats
from laidline_stream.carriers.spectra import RATE
from laidline_stream.carriers.speech.detector import BLOCK_SECONDS, Flags, SpeechDetector

_MINUTE = 60 * RATE
_LINES = ("g711u", "white:25 > g711a", "white:30 > amr-nb:12.2", "opus:8,nb")


def speech_in(audio: Floats) -> Flags:
    return SpeechDetector(RATE).feed(audio)[:, 0]


def measure(
    corpus: Path, music: Path, part: str, flag: Callable[[Floats], Flags] = speech_in
) -> Iterator[str]:
    """A line of text for each condition."""
    rng = np.random.default_rng(0)
    files = files_in(corpus, part, SPEECH_FOLDERS)
    voices = [read_mono(file, RATE) for file in files[:: 1 + len(files) // 48]]
    tracks = [read_mono(file, RATE) for file in music_files(music, held_out=True)]

    def through(path: str) -> Callable[[Floats], Floats]:
        parsed = parse_path(path)
        return lambda audio: parsed.apply(audio, RATE, rng)

    def under(sound: Callable[[int], Floats], db: float) -> Callable[[Floats], Floats]:
        return lambda voice: voice + scaled_to(sound(len(voice)), rms(voice) * amplitude(db))

    def hum(length: int) -> Floats:
        return np.sin(2 * np.pi * 200 / RATE * np.arange(length)).astype(np.float32)

    def signal(name: str) -> Callable[[int], Floats]:
        return lambda length: SIGNALS[name](np.arange(length) / RATE, rng).astype(np.float32)

    def tune(length: int) -> Floats:
        return excerpt(tracks[rng.integers(len(tracks))], length, rng)

    paths = ("g711u", "amr-nb:4.75", "opus:8,nb", "g711u > loss:10", "white:10", "white:5")
    conditions = {path: through(path) for path in paths}
    conditions["rooms"] = through(f'room:"{corpus / "rir"}",{part}')
    conditions |= {f"hum at {db:+} dB": under(hum, db) for db in (3.5, 10, 20)}
    conditions["ring-back at +10 dB"] = under(signal("ringing tone"), 10)
    conditions |= {f"music at {db:+} dB": under(tune, db) for db in (-10, 0, 5)}
    spoken = [loudness(voice) > 1 for voice in voices]
    for name, change in conditions.items():
        flags = [flag(change(voice)) for voice in voices]
        found = [got[wanted].mean() for got, wanted in zip(flags, spoken, strict=True)]
        ratio = np.concatenate(flags).sum() / np.concatenate(spoken).sum()
        yield (
            f"voice, {name}: {np.mean(found):.0%} of speech found (worst clip {min(found):.0%}), "
            f"{ratio:.2f} s counted for each second spoken"
        )

    lines = [through(path) for path in _LINES]
    for name in SIGNALS:
        minutes = [line(0.1 * signal(name)(_MINUTE)) for line in lines for _ in range(2)]
        seconds = [flag(minute).sum() * BLOCK_SECONDS for minute in minutes]
        yield f"{name}: {np.mean(seconds):.2f} s a minute (worst {max(seconds):.1f})"
    minutes = [t[at:][:_MINUTE] for t in tracks for at in range(0, len(t) - _MINUTE + 1, _MINUTE)]
    for path, line in zip(_LINES, lines, strict=True):
        heard = [flag(line(scaled_to(minute, 0.05))).sum() * BLOCK_SECONDS for minute in minutes]
        yield (
            f"music, {path}: under 1.5 s in {sum(s < 1.45 for s in heard)} of {len(heard)} minutes "
            f"(median {np.median(heard):.1f} s, worst {max(heard):.1f})"
        )
