"""What a matrix found, and the file it is kept in."""

import math
import statistics
from collections.abc import Iterator
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any, Self

from laidline_sims.clips import Skipped
from laidline_sims.journal import Record, read_document, write_document
from laidline_sims.matrix.spec import Goal, Row
from laidline_sims.stats import Rate
from laidline_stream.base.errors import LaidlineError

FILE, FORMAT, VERSION = "results.json", "laidline-stream-matrix", 1
EVENTS = ("presence", "payload")
WORKING_PERCENT = 90  # a path works while this many payloads are read


@dataclass(frozen=True, slots=True)
class Cell:
    """One path, for one carrier and clip length. The lists hold an entry for each trial."""

    row: Row
    seconds: float
    presence: list[float | None]
    payload: list[float | None]
    wrong: list[int]
    wrong_key: list[int] | None
    oracle: list[bool] | None
    oracle_nats: list[float] | None

    def times(self, event: str) -> list[float | None]:
        return self.presence if event == "presence" else self.payload

    def hits(self, event: str, by: float) -> list[bool]:
        return [t is not None and t <= by for t in self.times(event)]

    def rate(self, event: str, by: float) -> Rate:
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
    def goals(self) -> list[Goal]:
        return [goal for goal in self.row.goals if goal.by <= self.seconds]

    @property
    def missed(self) -> list[Goal]:
        return [g for g in self.goals if self.rate(g.event, g.by).percent < g.percent]

    @property
    def failures(self) -> list[int]:
        return [n for n, hit in enumerate(self.hits("payload", self.seconds)) if not hit]

    @property
    def rescued(self) -> int:
        """Failed trials that read once the true alignment is given."""
        return sum(self.oracle[n] for n in self.failures) if self.oracle else 0

    @property
    def cause(self) -> str | None:
        if self.oracle is None or self.read.percent >= WORKING_PERCENT:
            return None
        return "sync lost" if 2 * self.rescued > len(self.failures) else "mark destroyed"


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
                text = f"{held}breaks at {parameter} = {values[index]} ({cell.read} % read)"
                if cell.cause:
                    text += (
                        f": {cell.cause}; given the alignment, {cell.rescued} of "
                        f"{len(cell.failures)} failed trials read"
                    )
                return text
        return f"holds throughout, to {parameter} = {values[-1]}"


@dataclass(frozen=True, slots=True)
class Table:
    """All paths, for one carrier and clip length."""

    carrier: str
    seconds: float
    build: str
    deadlines: dict[str, list[float]]  # by event
    trials: list[Record]  # clip, start, id and quality
    cells: list[Cell]

    @property
    def title(self) -> str:
        clips = len({trial["clip"] for trial in self.trials})
        return f"{self.carrier}, {len(self.trials)} trials of {self.seconds:g} s from {clips} clips"

    @property
    def columns(self) -> list[tuple[str, float]]:
        return [(event, by) for event in EVENTS for by in self.deadlines[event]]

    @property
    def sweeps(self) -> list[Sweep]:
        sweeps: dict[str, Sweep] = {}
        for cell in self.cells:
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
    not_run: list[Skipped]  # paths
    notes: list[str]

    def cells(self) -> Iterator[tuple[Table, Cell]]:
        return ((table, cell) for table in self.tables for cell in table.cells)

    def save(self, folder: Path) -> None:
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
        write_document(folder / FILE, FORMAT, VERSION, stored)

    @classmethod
    def load(cls, place: Path) -> Self:
        """From a results file, or the folder that holds one."""
        file = place / FILE if place.is_dir() else place
        stored = read_document(file, FORMAT, VERSION)
        try:
            stored["tables"] = list(map(_stored_table, stored["tables"]))
            for name in ("skipped", "not_run"):
                stored[name] = [Skipped(**entry) for entry in stored[name]]
            return cls(**_fields(cls, stored))
        except KeyError, TypeError:
            raise LaidlineError(f"{file}: is damaged") from None


def summary(table: Table, cell: Cell) -> dict[str, Any]:
    """A cell's figures, flat. Rates are in percent, each with its 95 % interval."""
    rates = {f"{event}_by_{by:g}s": cell.rate(event, by) for event, by in table.columns}
    if cell.oracle_rate:
        rates["oracle"] = cell.oracle_rate
    figures: dict[str, Any] = {"trials": len(cell.payload)}
    for name, rate in rates.items():
        for suffix, value in zip(
            ("", "_low", "_high"), (rate.percent, *rate.interval), strict=True
        ):
            figures[name + suffix] = round(value, 1)
    return figures | {
        "presence_median_s": cell.median("presence"),
        "payload_median_s": cell.median("payload"),
        "wrong_payloads": sum(cell.wrong),
        "wrong_key_payloads": None if cell.wrong_key is None else sum(cell.wrong_key),
        "cause": cell.cause,
        "goals_missed": "; ".join(map(str, cell.missed)),
    }


def _fields(kind: Any, stored: Record) -> Record:
    return {name: stored[name] for name in kind.__dataclass_fields__}


def _stored_table(stored: Record) -> Table:
    cells = [Cell(**_fields(Cell, c | {"row": Row.from_dict(c["row"])})) for c in stored["cells"]]
    return Table(**_fields(Table, stored | {"cells": cells}))
