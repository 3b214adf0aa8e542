"""What a matrix found, and the file it is kept in."""

import statistics
from collections.abc import Iterator
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any, Literal, Self, TypedDict

from laidline_sims.clips import Skipped
from laidline_sims.journal import read_document, write_document
from laidline_sims.matrix.cell import WORKING_PERCENT, Cell
from laidline_sims.matrix.goals import EVENTS, EventName, Goal, Judgement

FILE, FORMAT, VERSION = "results.json", "laidline-stream-matrix", 1


class Cut(TypedDict):
    """What one trial sent."""

    clip: str
    start: float
    id: int
    quality: dict[Literal["snr_db", "pesq_wb", "stoi"], float]


@dataclass(frozen=True, slots=True)
class NotRun:
    name: str
    reason: str
    goals: tuple[Goal, ...] = ()

    @property
    def judgements(self) -> list[Judgement]:
        return [Judgement(goal, None, "the path was not run") for goal in self.goals]


@dataclass(frozen=True, slots=True)
class Sweep:
    name: str
    cells: list[Cell]

    @property
    def breaking_point(self) -> str:
        """Values count as ever harsher in the order they were written."""
        parameter, values = self.cells[0].row.parameter, [cell.row.value for cell in self.cells]
        for index, cell in enumerate(self.cells):
            if cell.read.percent < WORKING_PERCENT:
                held = f"holds to {parameter} = {values[index - 1]}, " if index else ""
                reasons = ", ".join(f"{count} {reason}" for reason, count in cell.reasons)
                read = f"{cell.read.counted()} read"
                return f"{held}breaks at {parameter} = {values[index]}: {read}; {reasons}"
        return f"holds throughout, to {parameter} = {values[-1]}"


@dataclass(frozen=True, slots=True)
class Table:
    """All paths, for one carrier, strength and clip length."""

    carrier: str
    seconds: float
    build: str
    deadlines: dict[EventName, list[float]]
    trials: list[Cut]
    cells: list[Cell]
    strength: float = 1.0

    def __post_init__(self) -> None:
        if {len(cell.payload) for cell in self.cells} != {len(self.trials)}:
            raise ValueError("a table needs cells, each with all of its trials")

    @property
    def mark(self) -> str:
        return self.carrier + f" at strength {self.strength:g}" * (self.strength != 1)

    @property
    def place(self) -> str:
        return f"{self.mark}, {self.seconds:g} s"

    @property
    def title(self) -> str:
        clips = len({trial["clip"] for trial in self.trials})
        return f"{self.mark}, {len(self.trials)} trials of {self.seconds:g} s from {clips} clips"

    @property
    def columns(self) -> list[tuple[EventName, float]]:
        return [(event, by) for event in EVENTS for by in self.deadlines.get(event, ())]

    @property
    def genuine(self) -> list[Cell]:
        return [cell for cell in self.cells if not cell.is_forged]

    @property
    def forged(self) -> list[Cell]:
        return [cell for cell in self.cells if cell.is_forged]

    @property
    def sweeps(self) -> list[Sweep]:
        sweeps: dict[str, Sweep] = {}
        for cell in self.genuine:
            if cell.row.sweep:
                sweeps.setdefault(cell.row.sweep, Sweep(cell.row.sweep, [])).cells.append(cell)
        return list(sweeps.values())

    @property
    def quality(self) -> dict[str, list[float]]:
        scores: dict[str, list[float]] = {}
        for trial in self.trials:
            for measure, score in trial["quality"].items():
                scores.setdefault(measure, []).append(score)
        return scores

    @property
    def wrong(self) -> int:
        return sum(sum(cell.wrong) for cell in self.cells)

    @property
    def wrong_key(self) -> int | None:
        counts = [sum(cell.wrong_key) for cell in self.cells if cell.wrong_key is not None]
        return sum(counts) if counts else None


@dataclass(frozen=True, slots=True)
class Results:
    title: str
    release: str
    part: str
    seed: int
    tables: list[Table]
    skipped: list[Skipped]  # clips
    not_run: list[NotRun]
    notes: list[str]

    def __post_init__(self) -> None:
        if not self.tables:
            raise ValueError("results need a table")

    def cells(self) -> Iterator[tuple[Table, Cell]]:
        return ((table, cell) for table in self.tables for cell in table.cells)

    @property
    def passes(self) -> bool:
        """No goal missed or left unjudged, and no wrong payload.

        A goal that one table cannot judge is judged in another: the spec was checked for that.
        """
        faults = (cell.missed or cell.wrong_payloads for _, cell in self.cells())
        return not any(faults) and not any(entry.goals for entry in self.not_run)

    def save(self, folder: Path, **figures: Any) -> None:
        """The trials, and beside them the figures that follow from them."""
        stored = asdict(self)
        for table, its in zip(self.tables, stored["tables"], strict=True):
            its["quality"] = {
                measure: {"mean": round(statistics.fmean(scores), 4), "min": min(scores)}
                for measure, scores in table.quality.items()
            }
            its["sweeps"] = {sweep.name: sweep.breaking_point for sweep in table.sweeps}
            for cell, stored_cell in zip(table.cells, its["cells"], strict=True):
                stored_cell["summary"] = summary(table, cell)
        write_document(folder / FILE, FORMAT, VERSION, stored | figures)

    @classmethod
    def load(cls, place: Path) -> Self:
        """From a results file, or the folder that holds one."""
        return read_document(place / FILE if place.is_dir() else place, FORMAT, VERSION, cls)


def summary(table: Table, cell: Cell) -> dict[str, Any]:
    """A cell's figures, flat. Rates are in percent, each with its 95 % interval."""
    rates = {f"{event}_by_{by:g}s": cell.rate(event, by) for event, by in table.columns}
    if cell.oracle_rate:
        rates["oracle"] = cell.oracle_rate
    if cell.is_forged:
        rates["forgery_verified"] = cell.rate("verified", None)
    elif cell.has("copied"):
        rates["wrongly_copied"] = cell.rate("copied", None)
    figures: dict[str, Any] = {"trials": len(cell.payload)}
    for name, rate in rates.items():
        for suffix, value in zip(
            ("", "_low", "_high"), (rate.percent, *rate.interval), strict=True
        ):
            figures[name + suffix] = round(value, 1)
    goals = {
        f"goals_{status}": "; ".join(str(j.goal) for j in cell.judgements if j.status == status)
        for status in ("missed", "met", "undecided")
    }
    return figures | {
        **{f"{event}_median_s": cell.median(event) for event in EVENTS},
        "wrong_payloads": sum(cell.wrong),
        "wrong_key_payloads": None if cell.wrong_key is None else sum(cell.wrong_key),
        "cause": cell.cause,
        **goals,
    }
