"""One path's trials, and what follows from them."""

import math
import statistics
from collections import Counter
from dataclasses import dataclass, fields

from laidline_sims.matrix.goals import EVENTS, Goal, Judgement
from laidline_sims.matrix.spec import Row
from laidline_sims.stats import Rate

WORKING_PERCENT = 90  # a path works while this many payloads are read
_USEFUL_NATS_A_SECOND = 1.5  # a word needs about 45, so this reads within half a minute

type Times = list[float | None]


@dataclass(frozen=True, slots=True)
class Cell:
    """The lists hold an entry for each trial, and are None if it was not measured.

    On a path of turns, `seconds` and all times count the speech alone.
    """

    row: Row
    seconds: float
    presence: Times
    payload: Times
    wrong: list[int]
    wrong_key: list[int] | None
    oracle: list[bool] | None
    oracle_nats: list[float] | None
    verified: Times | None = None
    copied: Times | None = None
    replayed: Times | None = None
    verdict: list[str] | None = None
    fooled: list[bool] | None = None  # a verified span over forged words; None with no forgery
    short: list[bool] | None = None  # a perfect line would not have read this little either
    checksum: list[int] | None = None  # of the audio that was read

    def __post_init__(self) -> None:
        lists = (getattr(self, name) for name in OUTCOMES)
        if not self.payload or any(v is not None and len(v) != len(self.payload) for v in lists):
            raise ValueError("a cell needs an outcome for each trial")
        if self.seconds <= 0:
            raise ValueError("a cell needs some seconds")

    @property
    def is_forged(self) -> bool:
        return self.fooled is not None

    @property
    def unit(self) -> str:
        return "s of speech" if self.row.turns else "s"

    def has(self, event: str) -> bool:
        return getattr(self, event) is not None

    def times(self, event: str) -> Times:
        return getattr(self, event) or [None] * len(self.payload)

    def hits(self, event: str, by: float | None) -> list[bool]:
        """With no deadline, at any time; and then a forgery is verified only over forged words."""
        if event == "verified" and by is None and self.fooled is not None:
            return self.fooled
        return [t is not None and (by is None or t <= by) for t in self.times(event)]

    def rate(self, event: str, by: float | None) -> Rate:
        return Rate(sum(self.hits(event, by)), len(self.payload))

    def median(self, event: str) -> float | None:
        """Over all trials, so there is none unless more than half had the event."""
        middle = statistics.median(math.inf if t is None else t for t in self.times(event))
        return round(middle, 3) if middle < math.inf else None

    @property
    def read(self) -> Rate:
        return self.rate("payload", self.seconds)

    @property
    def oracle_rate(self) -> Rate | None:
        return None if self.oracle is None else Rate(sum(self.oracle), len(self.oracle))

    @property
    def wrong_payloads(self) -> int:
        """Under either key."""
        return sum(self.wrong) + sum(self.wrong_key or ())

    @property
    def judgements(self) -> list[Judgement]:
        return list(map(self._judge, self.row.goals))

    def _judge(self, goal: Goal) -> Judgement:
        if not self.has(goal.event):
            return Judgement(goal, None, "this mark binds no words")
        if goal.by is not None and goal.by > self.seconds:
            doubt = f"the clips end at {self.seconds:g} s"
            return Judgement(goal, self.rate(goal.event, self.seconds), doubt)
        return Judgement(goal, self.rate(goal.event, goal.by))

    @property
    def missed(self) -> list[Goal]:
        return [found.goal for found in self.judgements if found.status == "missed"]

    def failing(self, goal: Goal) -> list[int]:
        bad = goal.by is None
        return [n for n, hit in enumerate(self.hits(goal.event, goal.by)) if hit == bad]

    @property
    def failures(self) -> list[int]:
        """Trials worth replaying. Those that gave a wrong answer come first."""
        wrong_answer = self.hits("verified" if self.is_forged else "copied", None)
        numbers = range(len(self.payload))
        wrong = [
            n
            for n in numbers
            if wrong_answer[n] or self.wrong[n] or (self.wrong_key and self.wrong_key[n])
        ]
        others = {n for goal in self.missed for n in self.failing(goal)}
        return [*wrong, *sorted(others.union(filter(self.reason, numbers)).difference(wrong))]

    def reason(self, number: int) -> str | None:
        """Why a genuine trial gave no payload in time. `report.text` explains the words."""
        if self.is_forged:
            return None
        if (t := self.payload[number]) is not None:
            return "late" if t > self.seconds else None
        if self.short and self.short[number]:
            return "too short"
        if self.oracle is None:
            return "not read"
        if self.oracle[number]:
            return "sync lost"
        nats = self.oracle_nats[number] if self.oracle_nats else 0
        return "too short" if nats >= _USEFUL_NATS_A_SECOND * self.seconds else "mark destroyed"

    @property
    def reasons(self) -> list[tuple[str, int]]:
        """The commonest first."""
        return Counter(filter(None, map(self.reason, range(len(self.payload))))).most_common()

    @property
    def cause(self) -> str | None:
        reasons = self.reasons if self.read.percent < WORKING_PERCENT else []
        return reasons[0][0] if reasons else None

    def outcome(self, number: int) -> str:
        """One trial, in words."""
        first = {event: self.times(event)[number] for event in EVENTS}
        parts = [f"{event} at {t:g} {self.unit}" for event, t in first.items() if t is not None]
        if reason := self.reason(number):
            parts.append(reason if first["payload"] is not None else f"no payload ({reason})")
        if self.fooled and self.fooled[number]:
            parts.append("VERIFIED over forged words")
        if self.wrong[number] or (self.wrong_key and self.wrong_key[number]):
            parts.append("a WRONG payload")
        if self.verdict:
            parts.append(f"verdict {self.verdict[number]}")
        return ", ".join(parts)


OUTCOMES = tuple(field.name for field in fields(Cell) if field.name not in ("row", "seconds"))
