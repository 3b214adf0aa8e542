"""Speech for training and tuning, kept to the corpus's split."""

import csv
from pathlib import Path

import numpy as np
import soxr

from laidline_stream.audiofile import read_mono
from laidline_stream.base.arrays import Floats
from laidline_stream.base.errors import LaidlineError
from laidline_stream.carriers.ripple.layout import RATE

SPEECH_FOLDERS = ("speech", "tts")


def files_in(corpus: Path, part: str, folders: tuple[str, ...]) -> list[Path]:
    """The files that split.tsv gives to `part` (train, tune or test)."""
    with (corpus / "split.tsv").open(encoding="utf-8-sig", newline="") as table:
        rows = list(csv.DictReader(table, delimiter="\t"))
    files = [Path(row["file"]) for row in rows if row["part"] == part]
    chosen = [corpus / file for file in files if file.parts[0] in folders]
    if not chosen:
        raise LaidlineError(f"{corpus / 'split.tsv'} has no {part} files in {', '.join(folders)}")
    return chosen


class Voices:
    """Random crops, with each voice's speed and colour changed to make it a new one."""

    def __init__(self, files: list[Path]) -> None:
        self._clips = [read_mono(file, RATE) for file in files]

    def crop(self, length: int, rng: np.random.Generator) -> Floats:
        speed = rng.integers(16, 26) / 20
        needed = int(length * speed) + 8
        while True:
            clip = self._clips[rng.integers(len(self._clips))]
            start = rng.integers(len(clip) - needed)
            piece = clip[start : start + needed]
            if piece.std() > 0.25 * clip.std():
                break
        spectrum = np.fft.rfft(soxr.resample(piece, RATE * speed, RATE, "LQ")[:length], length)
        across = np.linspace(0, 1, len(spectrum))
        colour_db = np.interp(across, np.linspace(0, 1, 7), rng.normal(0, 2.5, 7))
        audio = np.fft.irfft(spectrum * 10 ** ((colour_db + rng.normal(0, 4) * across) / 20))
        if rng.random() < 0.15:  # steady room noise, in which a mark shows most
            audio += rng.normal(0, audio.std() * 10 ** (-rng.uniform(22, 45) / 20), length)
        if rng.random() < 0.1:  # a turn that starts or ends in digital silence
            cut = int(rng.integers(length // 4))
            audio[slice(cut) if rng.random() < 0.5 else slice(length - cut, None)] = 0
        level = 10 ** (rng.uniform(-32, -20) / 20) / (audio.std() + 1e-9)
        return np.asarray(audio * level, np.float32)

    def babble(self, length: int, count: int, rng: np.random.Generator) -> Floats:
        clips = [self._clips[i] for i in rng.integers(len(self._clips), size=count)]
        starts = [rng.integers(len(clip) - length) for clip in clips]
        talkers = [c[s : s + length] / c.std() for c, s in zip(clips, starts, strict=True)]
        mix: Floats = np.sum(talkers, axis=0)
        return mix
