"""One trial: a clip is marked once, cut at a random sample, and sent down every path."""

import functools
import hashlib
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, cast

import numpy as np

from laidline_sims.clips import RATE, Clip, read_excerpt
from laidline_sims.corpus import typed_path
from laidline_sims.journal import Record, check_build
from laidline_sims.listening import events_in
from laidline_sims.matrix.quality import quality_of
from laidline_sims.path import PhonePath, parse_path
from laidline_sims.sound import Signal
from laidline_stream.base.events import Event, Foreign, Payload, Presence
from laidline_stream.carriers import load_carrier
from laidline_stream.carriers.base import Carrier
from laidline_stream.marking.marker import Marker
from laidline_stream.payload import MAX_ID
from laidline_stream.payload.decode import SoftWord
from laidline_stream.payload.keys import Key, Keyring
from laidline_stream.payload.trellis import TRELLIS
from laidline_stream.payload.verifier import Verifier

_MOST_LEAD_SECONDS = 8  # marked audio before the cut: up to a whole cycle of either carrier
_NOW = 1.8e9  # marks are dated, and a trial must be the same audio each time
_FRAME = RATE // 50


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
    """What all of one carrier's trials share."""

    carrier: str
    weights: str | None
    device: str
    build: str
    seed: int
    places: Places
    paths: tuple[str, ...]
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


@dataclass(frozen=True, slots=True)
class Marked:
    id: int
    start: float  # of the cut, in the clip
    original: Signal
    sent: Signal  # its landmarks are the starts of the marker's frames


def mark(trial: Trial) -> Marked:
    setup = trial.setup
    rng = np.random.default_rng([setup.seed, trial.number, 0])
    id = int(rng.integers(MAX_ID + 1))
    length = round(trial.seconds * RATE)
    spare = max(0, int(trial.clip.seconds * RATE) - length)
    start = int(rng.integers(spare + 1))
    lead = min(start, int(rng.integers(_MOST_LEAD_SECONDS * RATE)))
    file = Path(setup.places.corpus, trial.clip.name)
    audio = read_excerpt(file, (start - lead) / RATE, (lead + length) / RATE)
    marker = Marker(setup.key(), id, RATE, carrier=setup.load_carrier(), clock=lambda: _NOW)
    marked = np.concatenate([marker.feed(audio), np.asarray(marker.flush())])
    frames = (np.arange(0, len(audio), _FRAME) - lead) / RATE
    return Marked(id, start / RATE, Signal(audio[lead:], RATE), Signal(marked[lead:], RATE, frames))


@functools.lru_cache(maxsize=4096)
def _parsed(text: str, places: Places, recordings: str) -> PhonePath:
    return parse_path(text, places.fill)


def send(trial: Trial, marked: Marked, path: str) -> Signal:
    """Every path gets the same random numbers, so a sweep's points differ in the setting alone."""
    setup = trial.setup
    rng = np.random.default_rng([setup.seed, trial.number, 1])
    return _parsed(path, setup.places, setup.recordings).process(marked.sent, rng)


def run_trial(trial: Trial) -> Record:
    setup = trial.setup
    check_build(setup.carrier, setup.weights, setup.build)
    marked = mark(trial)
    return {
        "clip": trial.clip.name,
        "start": marked.start,
        "id": marked.id,
        "quality": quality_of(marked.original, marked.sent, setup.quality),
        "outcomes": [_outcome(setup, marked, send(trial, marked, path)) for path in setup.paths],
    }


def _outcome(setup: Setup, marked: Marked, heard: Signal) -> Record:
    key, carrier = setup.key(), setup.load_carrier()
    events = events_in(heard, [key], carrier)
    claims = [event for event in events if isinstance(event, Payload | Foreign)]
    right = [e for e in claims if isinstance(e, Payload) and e.id == marked.id]
    presence = [event for event in events if isinstance(event, Presence)]
    outcome: Record = {
        "presence": _first_time(presence),
        "payload": _first_time(right),
        "wrong": len(claims) - len(right),
    }
    if setup.wrong_key:
        # Keys play no part until presence, so without it the second reading would be the same.
        again = events_in(heard, [setup.key("wrong")], carrier) if presence else []
        outcome["wrong_key"] = sum(isinstance(event, Payload) for event in again)
    if setup.oracle:
        soft = _aligned_word(setup, marked, heard)
        finding = Verifier(Keyring([key])).judge(soft, 0.0)
        outcome["oracle"] = finding is not None and finding.id == marked.id
        outcome["oracle_nats"] = round(soft.evidence(soft.code.encode(key.seal(marked.id))), 1)
    return outcome


def _first_time(events: Sequence[Event]) -> float | None:
    return events[0].t if events else None


def _aligned_word(setup: Setup, marked: Marked, heard: Signal) -> SoftWord:
    carrier = setup.load_carrier()
    audio = heard.at_rate(carrier.sample_rate).samples
    starts = np.rint(heard.landmarks * carrier.sample_rate).astype(int)
    starts[marked.sent.landmarks < 0] = -1  # a delay must not bring back what was cut off
    if setup.carrier == "ripple":
        from laidline_stream.carriers.ripple import oracle as ripple

        return SoftWord(ripple.aligned_soft_bits(audio, starts, setup.weights), TRELLIS)
    from laidline_stream.carriers.audioseal import oracle as audioseal

    return SoftWord(audioseal.aligned_soft_bits(cast(Any, carrier), audio, starts))
