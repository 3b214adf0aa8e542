"""The binding campaign's forgeries, as stages of a matrix's paths."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from laidline_sims.forgery import attacks
from laidline_sims.forgery.attacks import Forgery, Loot
from laidline_sims.forgery.tools import FRAME, RATE
from laidline_sims.forgery.trials import EDGE_SECONDS, covers_forgery
from laidline_sims.path import STEPS, PhonePath, parse_steps
from laidline_sims.sound import Seconds, Signal, rms, scaled_to
from laidline_sims.stages.base import Rng, Step, number
from laidline_stream.base.arrays import Floats
from laidline_stream.base.errors import LaidlineError
from laidline_stream.base.events import Span
from laidline_stream.carriers.base import Carrier


class OtherWords(Step, ABC):
    """A forgery that passes off other speech as the bot's."""

    @abstractmethod
    def attack(self, loot: Loot, late: float) -> Forgery:
        """The loot starts `late` seconds into the stage's input."""


@dataclass(frozen=True)
class Copy(OtherWords):
    """The mark is read, and written onto other speech."""

    def attack(self, loot: Loot, late: float) -> Forgery:
        return attacks.copy(loot)


@dataclass(frozen=True)
class Takeover(OtherWords):
    """Another voice from `start` to the end, with the mark copied onto it or with none."""

    start: float = number(0, 600, 5.0)
    copied: bool = True

    def attack(self, loot: Loot, late: float) -> Forgery:
        return attacks.splice(loot, max(0, self.start - late), len(loot.marked) / RATE, self.copied)


@dataclass(frozen=True)
class Splice(OtherWords):
    """Another voice for a while."""

    start: float = number(0, 600, 4.0)
    seconds: float = number(0.1, 600, 2.0)
    copied: bool = True

    def attack(self, loot: Loot, late: float) -> Forgery:
        return attacks.splice(loot, max(0, self.start - late), self.seconds, self.copied)


@dataclass(frozen=True)
class Replay(Step):
    """The bot's own audio, played `age` seconds after it was spoken."""

    age: float = number(1, 1e9, 3600.0)


FORGERIES: Mapping[str, Callable[..., Step]] = {
    "copy": Copy,
    "takeover": Takeover,
    "splice": Splice,
    "replay": Replay,
}


@dataclass(frozen=True, slots=True)
class Forger:
    carrier: Carrier[Any]
    voice: Callable[[], Signal]  # other speech, fetched only if it is needed


@dataclass(frozen=True, slots=True)
class Arrival:
    """What reaches the reader, and the truth about it."""

    heard: Signal
    age: float
    forgeries: list[tuple[Forgery, Seconds]]  # with where the landmarks lay in each

    def is_forged(self, span: Span) -> bool:
        arrived = np.maximum.accumulate(self.heard.landmarks)
        for forgery, landmarks in self.forgeries:
            start, end = np.interp([span.start, span.end], arrived, landmarks)
            if covers_forgery(start, end, forgery):
                return True
        return self.age > 0


class Course:
    """A phone path, with any forgeries on the way."""

    def __init__(self, text: str, fill: Callable[[str, str], str]) -> None:
        steps = parse_steps(text, fill, {**STEPS, **FORGERIES})
        self.age = sum(step.age for step in steps if isinstance(step, Replay))
        self.attacks = [step for step in steps if isinstance(step, OtherWords)]
        self._parts: list[PhonePath | OtherWords] = []
        line: list[Step] = []
        for step in steps:
            if isinstance(step, OtherWords):
                self._parts += [PhonePath(line), step]
                line = []
            elif not isinstance(step, Replay):
                line.append(step)
        self._parts.append(PhonePath(line))

    @property
    def is_forged(self) -> bool:
        return bool(self.age or self.attacks)

    def check_fits(self, seconds: float) -> None:
        """A forgery that is never heard would pass for one that was caught."""
        for step in self.attacks:
            if isinstance(step, Takeover | Splice) and step.start + EDGE_SECONDS >= seconds:
                raise LaidlineError(
                    f"a forgery from {step.start:g} s needs audio of over "
                    f"{step.start + EDGE_SECONDS:g} s, not {seconds:g}"
                )

    def send(self, signal: Signal, rng: Rng, forger: Forger) -> Arrival:
        forgeries = []
        for part in self._parts:
            if isinstance(part, PhonePath):
                signal = part.process(signal, rng)
                continue
            self.check_fits(signal.seconds)
            signal = signal.at_rate(RATE)
            before, marked, landmarks = _on_its_frames(signal)
            other = np.resize(forger.voice().at_rate(RATE).samples, len(marked))
            late = len(before) / RATE
            loot = Loot(forger.carrier, marked, scaled_to(other, rms(marked)), rng)
            forgery = part.attack(loot, late)
            forgeries.append((forgery, landmarks))
            samples = np.concatenate([before, forgery.audio], dtype=np.float32)
            signal = replace(signal, samples=samples, landmarks=landmarks + late)
        return Arrival(signal, self.age, forgeries)


def _on_its_frames(signal: Signal) -> tuple[Floats, Floats, Seconds]:
    """What precedes the mark's first frame; its frames, evenly spaced; and the landmarks there.

    The forger is given the true alignment, so that an earlier slip does not spoil the copy.
    """
    starts = np.rint(signal.landmarks * RATE).astype(int)
    frames = np.flatnonzero((starts >= 0) & (starts < len(signal.samples)))
    if not len(frames):
        raise LaidlineError("the stages before a forgery leave it no audio")
    first = starts[frames[0]]
    places = (starts[frames, None] + np.arange(FRAME)).ravel()
    marked = signal.samples[places[places < len(signal.samples)]]
    return signal.samples[:first], marked, (np.arange(len(starts)) - frames[0]) * FRAME / RATE
