"""One trial: a clip is marked once, cut at a random sample, and sent down every path."""

import functools
import hashlib
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from laidline_sims.clips import RATE, Clip, read_excerpt
from laidline_sims.corpus import typed_path
from laidline_sims.matrix.forgeries import Arrival, Course, Forger
from laidline_sims.matrix.spec import Turns
from laidline_sims.sound import Signal
from laidline_stream.base.arrays import Floats
from laidline_stream.carriers import load_carrier
from laidline_stream.carriers.base import Carrier
from laidline_stream.marking.marker import Marker
from laidline_stream.payload import MAX_ID
from laidline_stream.payload.keys import Key

FRAME_SECONDS = 0.02

_MOST_LEAD_SECONDS = 8  # marked audio before the cut
_FRAME = round(FRAME_SECONDS * RATE)
# Marks are dated, so each trial draws a time. It is a past one, as `detect` expects of a replay.
_EARLIEST, _LATEST = 1.70e9, 1.73e9


@dataclass(frozen=True, slots=True)
class Places:
    """What the files in a matrix's paths are found by."""

    corpus: str
    part: str
    spec_folder: str

    def fill(self, key: str, value: str) -> str:
        value = value.replace("{corpus}", self.corpus).replace("{part}", self.part)
        return str(self.spec_folder / typed_path(value)) if key == "file" else value


@dataclass(frozen=True, slots=True)
class Setup:
    """What all of the trials of one carrier and strength share."""

    carrier: str
    weights: str | None
    device: str
    build: str
    seed: int
    places: Places
    paths: tuple[str, ...]
    turns: tuple[Turns | None, ...]  # for each path
    forges: bool  # some path needs a second voice
    strength: float
    max_age: float
    recordings: str  # a digest of the noise and room files that the paths use
    oracle: bool
    wrong_key: bool
    quality: tuple[str, ...]

    def load_carrier(self) -> Carrier[Any]:
        return load_carrier(self.carrier, self.weights, self.device)

    def key(self, label: str = "right") -> Key:
        """Derived from the seed, so it is no secret."""
        secret = hashlib.sha256(f"matrix/{label}/{self.seed}".encode()).digest()
        return Key(1 + self.seed % 0xFFFF, secret)


@dataclass(frozen=True, slots=True)
class Trial:
    setup: Setup
    number: int
    clip: Clip
    seconds: float
    other: Clip | None = None  # a forger's voice


@dataclass(frozen=True, slots=True)
class Marked:
    id: int
    start: float  # of the cut, in the clip
    spoken_at: float  # Unix time at the cut
    original: Signal
    sent: Signal  # its landmarks are the starts of the marker's frames


def mark(trial: Trial, turns: Turns | None = None) -> Marked:
    """As one turn of the trial's length, or as these."""
    setup = trial.setup
    rng = np.random.default_rng([setup.seed, trial.number, 0])
    id = int(rng.integers(MAX_ID + 1))
    count, length = (
        (turns.count, round(turns.seconds * RATE)) if turns else (1, round(trial.seconds * RATE))
    )
    start = int(rng.integers(max(0, int(trial.clip.seconds * RATE) - count * length) + 1))
    lead = min(start, int(rng.integers(_MOST_LEAD_SECONDS * RATE)))
    spoken_at = rng.uniform(_EARLIEST, _LATEST)
    audio = _speech(setup, trial.clip, start - lead, lead + count * length)
    pauses = np.rint(rng.uniform(0.5, 1.5, count) * (turns.pause if turns else 0) * RATE).astype(
        int
    )

    position = -lead
    marker = Marker(
        setup.key(),
        id,
        RATE,
        carrier=setup.load_carrier(),
        strength=setup.strength,
        clock=lambda: spoken_at + position / RATE,
    )
    pieces = []
    for turn, pause in zip(
        np.split(audio, lead + length * np.arange(1, count)), pauses, strict=True
    ):
        pieces += [marker.feed(turn), np.asarray(marker.flush()), np.zeros(pause, np.float32)]
        position += len(turn) + pause
    frames = np.arange(0, len(audio), _FRAME) - lead
    frames += (np.cumsum(pauses) - pauses)[np.maximum(frames, 0) // length]
    sent = Signal(np.concatenate(pieces)[lead:], RATE, frames / RATE)
    return Marked(id, start / RATE, spoken_at, Signal(audio[lead:], RATE), sent)


def _speech(setup: Setup, clip: Clip, start: int, length: int) -> Floats:
    """A clip that runs out begins again."""
    file, whole = Path(setup.places.corpus, clip.name), round(clip.seconds * RATE)
    if start + length <= whole:
        return read_excerpt(file, start / RATE, length / RATE)
    return np.resize(np.roll(read_excerpt(file, 0, clip.seconds), -start), length)


@functools.lru_cache(maxsize=4096)
def _course(text: str, places: Places, recordings: str) -> Course:
    return Course(text, places.fill)


def send(trial: Trial, marked: Marked, path: str) -> Arrival:
    """Every path gets the same random numbers, so a sweep's points differ in the setting alone."""
    setup = trial.setup

    def voice() -> Signal:
        """Half a clip away from the cut, so that the words differ even in a corpus of one."""
        clip = trial.other or trial.clip
        start = round((marked.start + clip.seconds / 2) % clip.seconds * RATE)
        return Signal(_speech(setup, clip, start, len(marked.sent.samples)), RATE)

    rng = np.random.default_rng([setup.seed, trial.number, 1])
    course = _course(path, setup.places, setup.recordings)
    return course.send(marked.sent, rng, Forger(setup.load_carrier(), voice))
