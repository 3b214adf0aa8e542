"""Finds the changes between two runs that chance does not explain."""

import statistics
from collections.abc import Iterator
from dataclasses import dataclass, replace

from scipy.stats import hypergeom, mannwhitneyu

from laidline_sims.matrix.results import Cell, Results, Table
from laidline_sims.stats import Rate, holm, sign_test
from laidline_stream.base.errors import LaidlineError

# Quality moves the same way on nearly every clip, so a tiny change would count as significant.
_QUALITY_MARGINS = {"snr_db": 0.25, "pesq_wb": 0.02, "stoi": 0.001}


@dataclass(frozen=True, slots=True)
class Change:
    where: str
    what: str
    before: str
    after: str
    worse: bool
    p: float  # one-sided, in the direction of the change


@dataclass(frozen=True, slots=True)
class Comparison:
    cells: int
    regressions: list[Change]
    improvements: list[Change]
    unmatched: list[str]


def compare(before: Results, after: Results, alpha: float = 0.05) -> Comparison:
    """Were nothing changed, a regression would show in at most `alpha` of comparisons."""
    olds, news = _by_identity(before), _by_identity(after)
    shared = [identity for identity in news if identity in olds]
    if not shared:
        raise LaidlineError("the runs have no cell in common (same carrier, clip length and path)")
    changes: list[Change] = []
    faults: list[Change] = []
    tables: dict[str, tuple[Table, Table]] = {}
    for identity in shared:
        (old_table, old), (new_table, new) = olds[identity], news[identity]
        tables[_place(new_table)] = old_table, new_table
        where = f"{new.row.name} ({_place(new_table)})"
        paired = before.seed == after.seed and _material(old_table) == _material(new_table)
        changes += (_rate_change(where, old, new, *column, paired) for column in new_table.columns)
        faults += _new_faults(where, old, new)
    for where, (old_table, new_table) in tables.items():
        paired = _material(old_table) == _material(new_table)
        changes += _quality_changes(where, old_table, new_table, paired)
    # A measure on which no trial differs can never be significant, so it is no test.
    changes = [change for change in changes if change.p < 1]
    adjusted = zip(changes, holm([change.p for change in changes]), strict=True)
    significant = [replace(change, p=p) for change, p in adjusted if p <= alpha]
    unmatched = [
        f"{cell.row.name} ({_place(table)}) is only in the {side} run"
        for side, ours, theirs in (("first", olds, news), ("second", news, olds))
        for identity, (table, cell) in ours.items()
        if identity not in theirs
    ]
    regressions = faults + [change for change in significant if change.worse]
    return Comparison(len(shared), regressions, [c for c in significant if not c.worse], unmatched)


def _by_identity(results: Results) -> dict[tuple[str, str], tuple[Table, Cell]]:
    return {(_place(t), "".join(cell.row.path.split())): (t, cell) for t, cell in results.cells()}


def _place(table: Table) -> str:
    return f"{table.carrier}, {table.seconds:g} s"


def _material(table: Table) -> list[tuple[str, float]]:
    return [(trial["clip"], trial["start"]) for trial in table.trials]


def _rate_change(where: str, old: Cell, new: Cell, event: str, by: float, paired: bool) -> Change:
    was, now = old.rate(event, by), new.rate(event, by)
    worse = now.percent < was.percent
    if paired:  # McNemar's exact test
        pairs = list(zip(old.hits(event, by), new.hits(event, by), strict=True))
        fewer, more = sorted([pairs.count((True, False)), pairs.count((False, True))])
        p = sign_test(more, fewer)
    else:
        p = _fisher(now, was) if worse else _fisher(was, now)
    return Change(where, f"{event} by {by:g} s", f"{was} %", f"{now} %", worse, p)


def _fisher(lower: Rate, higher: Rate) -> float:
    trials, successes = lower.trials + higher.trials, lower.successes + higher.successes
    return float(hypergeom.cdf(lower.successes, trials, successes, lower.trials))


def _new_faults(where: str, old: Cell, new: Cell) -> Iterator[Change]:
    """One wrong payload is too many, so these need no test."""
    for what, was, now in (
        ("wrong payloads", old.wrong, new.wrong),
        ("payloads under a wrong key", old.wrong_key or [], new.wrong_key or []),
    ):
        if sum(now) > sum(was):
            yield Change(where, what, str(sum(was)), str(sum(now)), True, 0.0)


def _quality_changes(where: str, old: Table, new: Table, paired: bool) -> Iterator[Change]:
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
        yield Change(where, f"mean {measure}", f"{means[0]:.4g}", f"{means[1]:.4g}", worse, p)
