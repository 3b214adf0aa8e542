"""One unmarked call: making it, and reading it."""

import functools
from collections import Counter
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from laidline_sims.clips import RATE, Clip, read_excerpt
from laidline_sims.journal import Record, check_build
from laidline_sims.listening import events_in
from laidline_sims.null.signals import SIGNALS
from laidline_sims.path import parse_path
from laidline_sims.sound import Signal, amplitude
from laidline_sims.stages.base import Rng
from laidline_stream.base.arrays import Floats
from laidline_stream.base.events import Foreign, Payload, Presence
from laidline_stream.carriers import load_carrier
from laidline_stream.carriers.base import Evidence
from laidline_stream.payload.keys import SECRET_BYTES, Key

LOOPED = "looped music"
TAIL_STEPS = 100  # peaks are kept in hundredths of the threshold
_WINDOW_SECONDS = 8  # a score counts once a window, however long it stays high
_LOOP_SECONDS = (0.5, 2.0, 4.0, 8.0, 16.0)  # in step with the carriers' 8 s cycles: the worst case
_LINE_RATE = 8000


@dataclass(frozen=True, slots=True)
class Piece:
    clip: Clip
    start: float
    seconds: float


@dataclass(frozen=True, slots=True)
class Call:
    number: int
    seed: int
    kind: str  # a signal's name, LOOPED, or the recordings' folder
    corpus: str
    pieces: tuple[Piece, ...]
    speed: float
    seconds: float
    path: str
    carrier: str
    weights: str | None
    device: str
    build: str


def call_audio(call: Call) -> Signal:
    rng = np.random.default_rng([call.seed, call.number, 1])
    source = _source(call, rng)
    peak = float(np.abs(source.samples).max()) or 1.0
    level = amplitude(rng.uniform(-30, -1)) / peak
    return parse_path(call.path).process(source.with_samples(source.samples * level), rng)


def _source(call: Call, rng: Rng) -> Signal:
    if not call.pieces:
        t = np.arange(round(call.seconds * _LINE_RATE), dtype=np.float64) / _LINE_RATE
        return Signal(SIGNALS[call.kind](t, rng).astype(np.float32), _LINE_RATE)
    audio = _recorded(call.corpus, call.pieces)
    if call.kind == LOOPED:
        seconds = rng.choice(_LOOP_SECONDS) if rng.random() < 0.5 else rng.uniform(1, 30)
        loop = np.roll(audio, rng.integers(len(audio)))[: round(seconds * RATE)]
        audio = np.resize(loop, round(call.seconds * RATE))
    # Naming another rate changes the speed for nothing: the path resamples in any case.
    return Signal(audio, round(RATE * call.speed))


@functools.lru_cache(maxsize=1)
def _recorded(corpus: str, pieces: tuple[Piece, ...]) -> Floats:
    files = [Path(corpus, piece.clip.name) for piece in pieces]
    return np.concatenate(
        [read_excerpt(f, p.start, p.seconds) for f, p in zip(files, pieces, strict=True)]
    )


def run_call(call: Call) -> Record:
    check_build(call.carrier, call.weights, call.build)
    carrier = load_carrier(call.carrier, call.weights, call.device)
    heard = call_audio(call)
    peaks = [0.0] * (int(heard.seconds / _WINDOW_SECONDS) + 2)

    def trace(name: str, t: float, evidence: Evidence) -> None:
        window = int(t / _WINDOW_SECONDS)
        if evidence.score > peaks[window]:
            peaks[window] = evidence.score

    events = events_in(heard, [Key(1, bytes(SECRET_BYTES))], carrier, trace)
    steps = Counter(int(TAIL_STEPS * peak / carrier.threshold) for peak in peaks if peak)
    return {
        "seconds": heard.seconds,
        "alarms": [event.t for event in events if isinstance(event, Presence)],
        "payloads": sum(isinstance(event, Payload | Foreign) for event in events),
        "peak": round(float(max(peaks)), 3),
        "peaks": sorted(steps.items()),
    }
