"""What a run was asked for and how far it has come, kept beside its weights."""

import json
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Self

FILE = "progress.json"
_WARM_UP_STEPS = 100


@dataclass(frozen=True)
class Recipe:
    minutes: float = 60.0  # of CPU time; with workers, by the clock
    rate: float = 1.5e-3
    batch: int = 12
    frames: int = 80
    snr_db: float = 24.2
    stoi: float = 0.9893
    distance_db: float = 2.2
    seed: int = 0
    resumed: bool = False


@dataclass
class Progress:
    recipe: Recipe
    minutes: float = 0.0
    step: int = 0
    bits_per_chip: float = 0.0
    usage: dict[str, float] = field(default_factory=dict)  # of each quality budget
    multipliers: dict[str, float] = field(default_factory=dict)

    @property
    def fraction(self) -> float:
        return min(self.minutes / self.recipe.minutes, 1.0)

    def schedule(self, steps_since_start: int) -> float:
        """The share of the peak rate. Momentum is not saved, so every start warms up."""
        return min(steps_since_start / _WARM_UP_STEPS, 1.0, 0.01 + (1 - self.fraction) / 0.8)

    def save(self, folder: Path) -> None:
        partial = (folder / FILE).with_suffix(".partial")
        partial.write_text(json.dumps(asdict(self), indent=2) + "\n", encoding="utf-8")
        partial.replace(folder / FILE)

    @classmethod
    def unfinished(cls, folder: Path) -> Self | None:
        if not (folder / FILE).exists():
            return None
        stored = json.loads((folder / FILE).read_bytes())
        progress = cls(Recipe(**stored.pop("recipe")), **stored)
        return progress if progress.fraction < 1 else None

    def __str__(self) -> str:
        used = (f"{k} {v:.0%} (x{self.multipliers[k]:.3f})" for k, v in self.usage.items())
        return (
            f"{self.fraction:.0%}, step {self.step}, {self.minutes:.1f} minutes: "
            f"{self.bits_per_chip:.4f} bits a chip; budgets: {', '.join(used)}"
        )
