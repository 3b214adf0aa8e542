"""What a path is expected to do, and how it fared."""

import re
from dataclasses import dataclass
from typing import Literal, get_args

from laidline_sims.stats import Rate
from laidline_stream.base.errors import LaidlineError

type EventName = Literal["presence", "payload", "verified", "copied", "replayed"]

EVENTS: tuple[EventName, ...] = get_args(EventName.__value__)
BOUND_EVENTS = EVENTS[2:]  # only a mark that binds its words gives these

_NUMBER = r"(\d{1,9}(?:\.\d{1,9})?)"
_AT_LEAST = re.compile(rf"(\w+) {_NUMBER} ?% by {_NUMBER} ?s(?:ec|econds?)?( of speech)?")
_AT_MOST = re.compile(rf"never (\w+)|(\w+) at most {_NUMBER} ?%")


@dataclass(frozen=True, slots=True)
class Goal:
    """At least `percent` of trials have the event by a deadline; with none, at most that many."""

    event: EventName
    percent: float
    by: float | None
    of_speech: bool = False

    def __str__(self) -> str:
        if self.by is not None:
            return f"{self.event} {self.percent:g}% by {self.by:g} s{' of speech' * self.of_speech}"
        return f"{self.event} at most {self.percent:g}%" if self.percent else f"never {self.event}"

    def implies(self, other: Goal) -> bool:
        """It asks at least as much."""
        if (self.event, self.of_speech) != (other.event, other.of_speech):
            return False
        if self.by is None or other.by is None:
            return self.by == other.by and self.percent <= other.percent
        return self.by <= other.by and self.percent >= other.percent

    def is_met_by(self, rate: Rate) -> bool:
        return rate.percent <= self.percent if self.by is None else rate.percent >= self.percent


def parse_goal(text: str) -> Goal:
    words = " ".join(text.lower().split())
    least, most = _AT_LEAST.fullmatch(words), _AT_MOST.fullmatch(words)
    for event in EVENTS:
        if least and least[1] == event and float(least[2]) <= 100:
            return Goal(event, float(least[2]), float(least[3]), bool(least[4]))
        if most and event in most.groups() and float(most[3] or 0) <= 100:
            return Goal(event, float(most[3] or 0), None)
    raise LaidlineError(
        'expected a goal such as "payload 90% by 4 s", "never verified" or "copied at most 1%", '
        f"got {text!r}"
    )


@dataclass(frozen=True, slots=True)
class Judgement:
    goal: Goal
    rate: Rate | None
    doubt: str | None = None  # why it is undecided

    @property
    def status(self) -> Literal["met", "missed", "undecided"]:
        if self.doubt or not self.rate:
            return "undecided"
        return "met" if self.goal.is_met_by(self.rate) else "missed"

    @property
    def finding(self) -> str:
        """The percentage is rounded against the goal, so that a miss never prints as the target."""
        rate = self.rate.counted(round_up=self.goal.by is None) if self.rate else None
        return "; ".join(filter(None, (rate, self.doubt)))

    def __str__(self) -> str:
        return f"{self.goal}: {self.status}, {self.finding}"
