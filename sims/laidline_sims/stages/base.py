"""What a stage is, and how its settings are declared and checked."""

from abc import ABC, abstractmethod
from dataclasses import MISSING, dataclass, field, fields
from typing import Any

import numpy as np

from laidline_sims.sound import Signal
from laidline_stream.base.errors import LaidlineError

Rng = np.random.Generator


def number(low: float, high: float, default: Any = MISSING) -> Any:
    """Declare a setting that must lie in a range."""
    return field(default=default, metadata={"range": (low, high)})


def required() -> Any:
    """Declare a setting with no default, after one that type checkers take to have one."""
    return field()


def choice(default: Any, *others: Any, kw_only: bool = False) -> Any:
    """Declare a setting with a few values."""
    return field(default=default, metadata={"choices": (default, *others)}, kw_only=kw_only)


@dataclass(frozen=True)
class Step:
    """One link of a path. Its fields are its settings, in the order the path syntax takes them."""

    def __post_init__(self) -> None:
        for setting in fields(self):
            value = getattr(self, setting.name)
            if value is None:
                continue
            if "range" in setting.metadata:
                low, high = setting.metadata["range"]
                if not low <= value <= high:
                    raise LaidlineError(
                        f"{setting.name} is from {low:g} to {high:g}, not {value:g}"
                    )
            choices = setting.metadata.get("choices", (value,))
            if value not in choices:
                listed = ", ".join(str(known) for known in choices if known is not None)
                raise LaidlineError(f"{setting.name} is one of {listed}, not {value!r}")
        self.check()

    def check(self) -> None:
        """Refuse what the declared ranges cannot, before any audio is processed."""


class Stage(Step, ABC):
    """A step that works on audio."""

    @abstractmethod
    def process(self, signal: Signal, rng: Rng) -> Signal:
        """Never given empty audio. May change the sample rate; must not write to its input."""
