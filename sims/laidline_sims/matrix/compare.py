"""Finds the changes between two runs that chance does not explain."""

import itertools
import statistics
from collections.abc import Iterator
from dataclasses import dataclass, replace

from scipy.stats import hypergeom, mannwhitneyu

from laidline_sims.matrix.cell import Cell
from laidline_sims.matrix.results import Results, Table
from laidline_sims.stats import Rate, holm, sign_test
from laidline_stream.base.errors import LaidlineError

# Quality moves the same way on nearly every clip, so a tiny change would count as significant.
_QUALITY_MARGINS = {"snr_db": 0.25, "pesq_wb": 0.02, "stoi": 0.001}
# In points of a rate. A collapse needs no allowance for the number of tests, and a large fall is
# never passed as chance.
_COLLAPSE, _LARGE_FALL = 75, 25
_MOST_TRIALS_ADVISED = 2000


@dataclass(frozen=True, slots=True)
class Change:
    where: str
    what: str
    before: str
    after: str
    worse: bool
    p: float  # one-sided, in the direction of the change
    fall: float = 0.0  # in points
    may_be_worse: bool = False  # some trial got worse, or the trials were not the same
    trials: int = 0


@dataclass(frozen=True, slots=True)
class Comparison:
    cells: int
    regressions: list[Change]
    improvements: list[Change]
    undecided: list[str]  # too few trials to tell
    altered: list[str]  # the second run did not test what the first did
    notes: list[str]

    @property
    def passes(self) -> bool:
        return not (self.regressions or self.undecided or self.altered)


@dataclass(frozen=True, slots=True)
class _Match:
    old_table: Table
    old: Cell
    new_table: Table
    new: Cell

    @property
    def where(self) -> str:
        return _where(self.new_table, self.new)


def compare(before: Results, after: Results, alpha: float = 0.05) -> Comparison:
    """Were nothing changed, a regression would show in about `alpha` of comparisons at most."""
    matches = _matches(before, after)
    if not matches:
        raise LaidlineError("the runs have no cell in common (same carrier, clip length and name)")
    rates = [c for match in matches for c in _rate_changes(match, before.seed == after.seed)]
    tables = {match.new_table.place: (match.old_table, match.new_table) for match in matches}
    changes = rates + [c for old, new in tables.values() for c in _quality_changes(old, new)]
    # A measure on which no trial differs can never be significant, so it is no test.
    tests = [change for change in changes if change.p < 1]
    significant = [
        replace(change, p=p) if p <= alpha else change
        for change, p in zip(tests, holm([change.p for change in tests]), strict=True)
        if p <= alpha or (change.fall >= _COLLAPSE and change.p <= alpha)
    ]
    regressions = [fault for match in matches for fault in _new_faults(match)]
    regressions += [change for change in significant if change.worse]
    settled = {change.where for change in regressions}
    enough = _enough_trials(alpha / max(1, len(rates)))
    altered = [line for match in matches for line in _alterations(match)]
    altered += [
        f"{new.place}: strength {old.strength:g} -> {new.strength:g}"
        for old, new in tables.values()
        if old.strength != new.strength
    ]
    reasons = {entry.name: f" (not run: {entry.reason})" for entry in after.not_run}
    olds, news = {id(match.old) for match in matches}, {id(match.new) for match in matches}
    altered += [
        f"{_where(table, cell)} is only in the first run{reasons.get(cell.row.name, '')}"
        for table, cell in before.cells()
        if id(cell) not in olds
    ]
    notes = [line for match in matches for line in _notes(match)]
    notes += [
        f"{_where(table, cell)} is only in the second run"
        for table, cell in after.cells()
        if id(cell) not in news
    ]
    return Comparison(
        cells=len(matches),
        regressions=regressions,
        improvements=[change for change in significant if not change.worse],
        undecided=list(_undecided([c for c in rates if c.where not in settled], enough)),
        altered=altered,
        notes=notes,
    )


def _where(table: Table, cell: Cell) -> str:
    return f"{cell.row.name} ({table.place})"


def _stages(cell: Cell) -> str:
    return "".join(cell.row.course.split())


def _matches(before: Results, after: Results) -> list[_Match]:
    """By name; of those left, a path that was only renamed is known by its stages."""
    swept = any(len({table.strength for table in run.tables}) > 1 for run in (before, after))
    matches = []
    for old_table, new_table in itertools.product(before.tables, after.tables):
        if (old_table.carrier, old_table.seconds) != (new_table.carrier, new_table.seconds):
            continue
        if swept and old_table.strength != new_table.strength:
            continue
        names = {cell.row.name for cell in new_table.cells}
        named = {cell.row.name: cell for cell in old_table.cells}
        renamed = {_stages(cell): cell for name, cell in named.items() if name not in names}
        for new in new_table.cells:
            if old := named.get(new.row.name) or renamed.pop(_stages(new), None):
                matches.append(_Match(old_table, old, new_table, new))
    return matches


def _alterations(match: _Match) -> Iterator[str]:
    old, new = match.old.row, match.new.row
    if _stages(match.old) != _stages(match.new):
        yield f"{match.where}: the path was `{old.course}` and is now `{new.course}`"
    for goal in old.goals:
        if not any(kept.implies(goal) for kept in new.goals):
            yield f"{match.where}: the goal `{goal}` is only in the first run"


def _notes(match: _Match) -> Iterator[str]:
    if match.old.row.name != match.new.row.name:
        yield f"{match.where} was named {match.old.row.name}"
    met = {found.goal for found in match.old.judgements if found.status == "met"}
    for found in match.new.judgements:
        if found.goal in met and found.status != "met":
            yield f"{match.where}: {found}; it was met before"


def _material(table: Table) -> list[tuple[str, float]]:
    return [(trial["clip"], trial["start"]) for trial in table.trials]


def _measures(match: _Match) -> list[tuple[str, float | None]]:
    """(event, deadline) for each rate that both runs have."""
    old, new = match.old, match.new
    wanted: list[tuple[str, float | None]]
    if old.is_forged and new.is_forged:
        wanted = [("copied", new.seconds), ("replayed", new.seconds)]
    else:
        columns = *match.new_table.columns, *match.old_table.columns
        wanted = [*columns, ("payload", new.seconds), ("copied", None)]
    wanted += [(goal.event, goal.by) for goal in (*new.row.goals, *old.row.goals)]
    return [(event, by) for event, by in dict.fromkeys(wanted) if old.has(event) and new.has(event)]


def _rate_changes(match: _Match, same_seed: bool) -> Iterator[Change]:
    paired = same_seed and _material(match.old_table) == _material(match.new_table)
    for event, by in _measures(match):
        # With no deadline, the event is one that should not happen.
        then, now = (
            [hit != (by is None) for hit in cell.hits(event, by)] for cell in (match.old, match.new)
        )
        was, has = Rate(sum(then), len(then)), Rate(sum(now), len(now))
        fall = was.percent - has.percent
        if paired:  # McNemar's exact test
            pairs = list(zip(then, now, strict=True))
            lost, won = pairs.count((True, False)), pairs.count((False, True))
            p = sign_test(max(lost, won), min(lost, won))
        else:
            p = _fisher(has, was) if fall > 0 else _fisher(was, has)
        yield Change(
            where=match.where,
            what=event if by is None else f"{event} by {by:g} {match.new.unit}",
            before=f"{match.old.rate(event, by)} %",
            after=f"{match.new.rate(event, by)} %",
            worse=fall > 0,
            p=p,
            fall=fall,
            may_be_worse=not paired or lost > 0,
            trials=min(was.trials, has.trials),
        )


def _fisher(lower: Rate, higher: Rate) -> float:
    trials, successes = lower.trials + higher.trials, lower.successes + higher.successes
    return float(hypergeom.cdf(lower.successes, trials, successes, lower.trials))


def _enough_trials(level: float) -> int:
    """For a fall from all trials to half of them to be significant at `level`."""
    counts = range(2, _MOST_TRIALS_ADVISED, 2)
    return next((n for n in counts if sign_test(n // 2, 0) <= level), _MOST_TRIALS_ADVISED)


def _undecided(rates: list[Change], enough: int) -> Iterator[str]:
    for where, changes in itertools.groupby(rates, lambda change: change.where):
        worst = max(changes, key=lambda change: (change.may_be_worse, change.fall))
        if worst.fall >= _LARGE_FALL or (worst.may_be_worse and worst.trials < enough):
            moved = f"{worst.what} {worst.before} -> {worst.after}; " * worst.worse
            advice = f"run {max(enough, 2 * worst.trials)} or more"
            yield f"{where}: {moved}too few trials to tell ({worst.trials}); {advice}"


def _new_faults(match: _Match) -> Iterator[Change]:
    """One is too many, so these need no test."""
    for what, name in (
        ("wrong payloads", "wrong"),
        ("payloads under a wrong key", "wrong_key"),
        ("forgeries verified", "fooled"),
    ):
        was, now = (sum(getattr(cell, name) or ()) for cell in (match.old, match.new))
        if now > was:
            yield Change(match.where, what, str(was), str(now), True, 0.0)


def _quality_changes(old: Table, new: Table) -> Iterator[Change]:
    paired = _material(old) == _material(new)
    for measure, margin in _QUALITY_MARGINS.items():
        was, now = old.quality.get(measure), new.quality.get(measure)
        if not (was and now):
            continue
        means = statistics.fmean(was), statistics.fmean(now)
        if abs(means[1] - means[0]) < margin:
            continue
        worse = means[1] < means[0]
        lower, higher = (now, was) if worse else (was, now)
        if paired and len(was) == len(now) == len(new.trials):
            steps = [high - low for low, high in zip(lower, higher, strict=True)]
            p = sign_test(sum(step > 0 for step in steps), sum(step < 0 for step in steps))
        else:
            p = float(mannwhitneyu(lower, higher, alternative="less").pvalue)
        yield Change(new.place, f"mean {measure}", f"{means[0]:.4g}", f"{means[1]:.4g}", worse, p)
