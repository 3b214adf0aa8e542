"""The quietest mark that a matrix's paths allow."""

import itertools
from dataclasses import dataclass

from laidline_sims.matrix.cell import WORKING_PERCENT, Cell
from laidline_sims.matrix.results import Results, Table


@dataclass(frozen=True, slots=True)
class StrengthSweep:
    tables: list[Table]  # of one carrier and clip length, the strongest first
    not_run: int

    @property
    def place(self) -> str:
        return f"{self.tables[0].carrier}, {self.tables[0].seconds:g} s"

    def failing(self, table: Table) -> list[str]:
        """A path with no goal must still work, if it does at the highest strength."""
        return [
            cell.row.name
            for cell, best in zip(table.cells, self.tables[0].cells, strict=True)
            if cell.missed or cell.wrong_payloads or (_counts_unasked(best) and not _works(cell))
        ]

    @property
    def left_out(self) -> list[str]:
        cells = self.tables[0].genuine
        return [cell.row.name for cell in cells if not _has_goals(cell) and not _works(cell)]

    @property
    def quietest(self) -> float | None:
        """A strength counts only if every higher one holds too, so that luck does not pick it."""
        held = list(itertools.takewhile(lambda table: not self.failing(table), self.tables))
        has_evidence = len(self.left_out) < len(self.tables[0].genuine)
        return held[-1].strength if held and has_evidence else None

    @property
    def advice(self) -> str:
        if self.quietest is None:
            words = "No strength tried is enough for these paths."
        else:
            words = f"The quietest mark that these paths allow is strength {self.quietest:g}."
        if limit := next(filter(self.failing, self.tables), None):
            words += f" Failing at {limit.strength:g}: {'; '.join(self.failing(limit))}."
        if self.left_out:
            words += (
                f" Left out, with no goal and under {WORKING_PERCENT} % read at "
                f"{self.tables[0].strength:g}: {'; '.join(self.left_out)}."
            )
        return words + f" Paths not run, and so not counted: {self.not_run}." * bool(self.not_run)


def _has_goals(cell: Cell) -> bool:
    """Of the kind that silence cannot meet."""
    return any(j.status != "undecided" and j.goal.by is not None for j in cell.judgements)


def _works(cell: Cell) -> bool:
    return cell.read.percent >= WORKING_PERCENT


def _counts_unasked(cell: Cell) -> bool:
    return not cell.is_forged and not _has_goals(cell) and _works(cell)


def strength_sweeps(results: Results) -> list[StrengthSweep]:
    alike: dict[tuple[str, float], list[Table]] = {}
    for table in sorted(results.tables, key=lambda table: -table.strength):
        alike.setdefault((table.carrier, table.seconds), []).append(table)
    return [StrengthSweep(tables, len(results.not_run)) for tables in alike.values() if tables[1:]]
