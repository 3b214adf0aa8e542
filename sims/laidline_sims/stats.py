"""Intervals and tests for counts."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

from scipy.special import bdtr, gammaincinv

_Z_95 = 1.959964


@dataclass(frozen=True, slots=True)
class Rate:
    successes: int
    trials: int

    @property
    def percent(self) -> float:
        return 100 * self.successes / self.trials

    @property
    def interval(self) -> tuple[float, float]:
        """Wilson's 95 % interval, in percent."""
        share, pull = self.successes / self.trials, _Z_95**2 / self.trials
        centre = (share + pull / 2) / (1 + pull)
        half = math.sqrt(pull * (share * (1 - share) + pull / 4)) / (1 + pull)
        return max(0.0, 100 * (centre - half)), min(100.0, 100 * (centre + half))

    def __str__(self) -> str:
        """Whole percent, where only all is 100 and only none is 0."""
        if 0 < self.successes < self.trials:
            return str(min(99, max(1, round(self.percent))))
        return f"{self.percent:.0f}"

    def counted(self, round_up: bool = False) -> str:
        """Such as `7 of 8 (87.5 %)`, rounded one way only."""
        tenths = (1000 * self.successes + round_up * (self.trials - 1)) // self.trials
        return f"{self.successes} of {self.trials} ({tenths / 10:g} %)"

    def with_interval(self) -> str:
        low, high = self.interval
        return f"{self} ({low:.0f}-{high:.0f})"


def poisson_upper_bound(count: int) -> float:
    """The one-sided 95 % upper limit on the mean of a Poisson count."""
    return float(gammaincinv(count + 1, 0.95))


def sign_test(worse: int, better: int) -> float:
    """The chance of `worse` or more changes for the worse, were both ways equally likely."""
    return float(bdtr(better, worse + better, 0.5)) if worse else 1.0


def holm(p_values: Sequence[float]) -> list[float]:
    """Adjust for having made many tests, however they depend on each other."""
    adjusted, highest = [1.0] * len(p_values), 0.0
    for rank, index in enumerate(sorted(range(len(p_values)), key=p_values.__getitem__)):
        highest = max(highest, min(1.0, (len(p_values) - rank) * p_values[index]))
        adjusted[index] = highest
    return adjusted
