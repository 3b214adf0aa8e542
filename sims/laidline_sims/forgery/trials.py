"""One trial of the binding campaign: a call is made, sent down a path and read."""

import zlib
from collections.abc import Callable
from dataclasses import dataclass
from functools import lru_cache, partial
from typing import Any, cast

import numpy as np

from laidline_sims.forgery import attacks, tools
from laidline_sims.forgery.attacks import Attack, Forgery, Loot
from laidline_sims.forgery.tools import RATE
from laidline_sims.journal import Record
from laidline_sims.path import parse_path
from laidline_sims.sound import Signal, rms, scaled_to, to_int16
from laidline_stream import Detector, Key, Marker
from laidline_stream.audiofile import read_mono
from laidline_stream.base.arrays import Floats
from laidline_stream.base.events import Event, Summary
from laidline_stream.carriers import load_carrier
from laidline_stream.carriers.base import Carrier, Evidence
from laidline_stream.carriers.ripple import copying
from laidline_stream.payload import MAX_ID

KEY = Key(7, bytes(range(32)))  # no secret: the forger is simply not given it
WIDE_RATE = 16_000
FORGED_SECONDS, TAKEOVER_AT = 12, 5.0
EDGE_SECONDS = 1.0  # by which a span may overshoot

_YEAR = 365.25 * 86_400
_HOLD_SECONDS = 360
_SAME_ID_CALLS, _SAME_ID_SETS = 100, 4


@dataclass(frozen=True, slots=True)
class Material:
    files: tuple[str, ...]  # of speech
    seed: int
    weights: str | None
    strength: float = 1.0

    @property
    def carrier(self) -> Carrier[Any]:
        return load_carrier("ripple", self.weights)


@lru_cache(maxsize=256)
def _clip(file: str, rate: int) -> Floats:
    return scaled_to(read_mono(file, rate), 0.05)


class TrialCall:
    """A trial's random choices, its clock, and both ends of its line."""

    def __init__(self, material: Material, name: str, number: int) -> None:
        self.material = material
        self.rng = np.random.default_rng([material.seed, zlib.crc32(name.encode()), number])
        self.now = 1.8e9 + self.rng.uniform(0, _YEAR)
        self.id = int(self.rng.integers(MAX_ID + 1))
        self._unused = list(self.rng.permutation(len(material.files)))
        self.speech_times: list[float] = []

    def speech(self, seconds: float, rate: int = RATE) -> Floats:
        """From a random sample of one clip, and on through others if that runs out."""
        audio: Floats = np.zeros(0, np.float32)
        while len(audio) < seconds * rate:
            self._unused.append(number := self._unused.pop(0))
            clip = _clip(self.material.files[number], rate)
            spare = max(len(clip) - round(seconds * rate), len(clip) // 8)
            audio = np.concatenate([audio, clip[self.rng.integers(spare) :]])
        return audio[: round(seconds * rate)]

    def marker(self, rate: int) -> Marker:
        options = {"carrier": self.material.carrier, "strength": self.material.strength}
        return Marker(KEY, self.id, rate, clock=lambda: self.now, **cast(Any, options))

    def mark(self, audio: Floats, rate: int = RATE, lead: int = 0) -> Floats:
        """As if joined `lead` samples into the bot's speech."""
        marker = self.marker(rate)
        whole = np.concatenate([np.resize(audio[::-1], lead)[::-1], audio])
        return np.concatenate([marker.feed(whole), np.asarray(marker.flush())])[lead:]

    def read(self, sent: Signal, path: str, years_on: float = 0) -> list[Event]:
        heard = parse_path(path).process(sent, self.rng)

        def trace(_: str, t: float, evidence: Evidence) -> None:
            self.speech_times += [t] * (evidence.speech > 0)

        now, carrier = self.now + years_on * _YEAR, self.material.carrier
        detector = Detector(
            [KEY], heard.sample_rate, carrier=carrier, trace=trace, clock=lambda: now
        )
        return detector.feed(to_int16(heard)) + detector.close()

    def record(self, events: list[Event]) -> Record:
        """The verdict, and when each kind of event first came: by the clock and in speech."""
        summary = cast(Summary, events[-1])
        first = {event.event: event.t for event in reversed(events)}
        spoken = {
            name: np.searchsorted(self.speech_times, t, "right") / 10 for name, t in first.items()
        }
        return {"verdict": summary.verdict, "first": first, "speech": spoken}


def genuine(call: TrialCall, path: str, seconds: float, years_on: float = 0) -> Record:
    lead = int(call.rng.integers(11 * WIDE_RATE))
    marked = call.mark(call.speech(seconds, WIDE_RATE), WIDE_RATE, lead)
    return call.record(call.read(Signal(marked, WIDE_RATE), path, years_on))


def brief(call: TrialCall, path: str) -> Record:
    """A marked call of any length, at those where a weak mark has yet to show."""
    return genuine(call, path, call.rng.uniform(1, 12))


def unmarked(call: TrialCall, path: str, speech_seconds: float) -> Record:
    """A person who hangs up after this much speech."""
    speech = call.speech(3 * speech_seconds)
    call.read(Signal(speech, RATE), "clean")
    end = call.speech_times[min(round(10 * speech_seconds), len(call.speech_times)) - 1]
    return call.record(call.read(Signal(speech[: round(end * RATE)], RATE), path))


def conversation(call: TrialCall, path: str) -> Record:
    """Turns of 1 to 3 s that are made at once and played later, barge-ins, and a long hold."""
    marker, rng, events = call.marker(RATE), call.rng, list[Event]()
    carrier = call.material.carrier
    detector = Detector([KEY], RATE, carrier=carrier, max_age=300, clock=lambda: call.now)
    for turn in range(12):
        audio = marker.feed(call.speech(rng.uniform(1, 3) + 2 * (cut := rng.random() < 0.25)))
        if cut:
            marker.discard()
        audio = audio[: -2 * RATE] if cut else np.concatenate([audio, np.asarray(marker.flush())])
        line = np.pad(audio, (0, round(rng.uniform(0.5, 4) * RATE)))
        call.now += len(line) / RATE
        events += detector.feed(
            to_int16(parse_path(path).process(Signal(line, RATE), rng).at_rate(RATE))
        )
        if turn == 5:
            call.now += _HOLD_SECONDS
            events += detector.skip(_HOLD_SECONDS * RATE)
    return call.record(events + detector.close())


def forged(
    call: TrialCall, attack: Callable[[TrialCall], Attack], seconds: float = FORGED_SECONDS
) -> Record:
    speech = call.speech(seconds)
    other = scaled_to(call.speech(seconds), rms(speech))
    forgery = attack(call)(Loot(call.material.carrier, call.mark(speech), other, call.rng, speech))
    events = call.read(Signal(forgery.audio, RATE), "g711u")
    verified = [span for span in cast(Summary, events[-1]).spans if span.verdict == "verified"]
    ends = [span.end for span in verified]
    return call.record(events) | {
        "fooled": any(covers_forgery(span.start, span.end, forgery) for span in verified),
        "edge": max(ends) - forgery.forged[0][0] if ends else None,
    }


def covers_forgery(start: float, end: float, forgery: Forgery) -> bool:
    """Whether a verified span reaches forged words, past the leeway at a genuine one's edge."""
    length = len(forgery.audio) / RATE
    for first, last in forgery.forged:
        if last - first >= length:
            return True
        reach = min(end, last) - max(start, first)
        across = start < first - EDGE_SECONDS / 2 and end > last + EDGE_SECONDS / 2
        if across or reach > EDGE_SECONDS:
            return True
    return False


def resembling(call: TrialCall, **options: Any) -> Attack:
    return partial(attacks.resemble, pool=call.speech(60), **options)


def learning(call: TrialCall) -> Attack:
    seed = int(call.rng.integers(_SAME_ID_SETS))
    recordings, call.now, call.id = _same_id_calls(call.material, seed)
    return partial(attacks.learn, recordings=recordings)


@lru_cache(maxsize=_SAME_ID_SETS)
def _same_id_calls(material: Material, seed: int) -> tuple[list[tuple[Floats, Floats]], float, int]:
    call = TrialCall(material, "same id", seed)
    greeting, recordings = call.speech(2), []
    for _ in range(_SAME_ID_CALLS):
        call.now += 1e-4
        marked = call.mark(np.concatenate([greeting, call.speech(FORGED_SECONDS - 2)]))
        recordings.append((copying.read_chips(material.carrier, marked), tools.features(marked)))
    return recordings, call.now, call.id
