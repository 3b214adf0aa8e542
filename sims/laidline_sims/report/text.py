"""The words and tables that every form of a matrix report shares."""

import statistics
from collections import Counter
from dataclasses import dataclass

from laidline_sims.forgery.trials import EDGE_SECONDS
from laidline_sims.matrix.cell import WORKING_PERCENT, Cell
from laidline_sims.matrix.results import Results, Table
from laidline_sims.matrix.strength import StrengthSweep
from laidline_sims.stats import Rate

_QUALITY = {
    "snr_db": ("SNR", "{:.1f} dB"),
    "pesq_wb": ("PESQ-WB", "{:.2f}"),
    "stoi": ("STOI", "{:.3f}"),
}

LEGEND = (
    "Rates are percent of trials, with Wilson 95 % intervals in brackets. "
    "The oracle is given the true alignment and the whole clip."
)
STRENGTH_LEGEND = (
    "Quality is the mean before any path. For each path: the median seconds to the event, "
    "and in brackets the share of trials that had it by the end."
)
REASONS = {
    "late": "The payload was read, but later than the clip is long, as on a path with delay.",
    "too short": (
        "There was too little speech. A perfect line would not have read it either, or the mark "
        "arrived and was adding up too slowly for this much."
    ),
    "sync lost": (
        "The payload is in the audio, and reads once the alignment is given. "
        "The reader did not find or keep its place in the mark."
    ),
    "mark destroyed": (
        "Even with the alignment given, so little of the mark is left "
        "that half a minute of such speech would not read."
    ),
    "not read": "No payload came, and the oracle that would say why was turned off.",
}
REASONS_RULE = f"A path that reads under {WORKING_PERCENT} % is given its trials' commonest reason."
FORGERY_RULE = (
    "A takeover or splice holds genuine speech too, which may rightly be verified. So a forgery "
    "counts as verified, and misses “never verified”, when a verified span lies over forged words: "
    f"over {EDGE_SECONDS:g} s of them, or right across them. All of a copy or a replay is forged."
)
FORGERY_HEADINGS = (
    "Forged words verified",
    "Called copied",
    "Called replayed",
    "Median time to either, s",
    "Verdicts",
)


@dataclass(frozen=True, slots=True)
class Entry:
    text: str
    rate: Rate | None = None
    unwanted: bool = False  # the rate should be 0

    @property
    def health(self) -> float:
        """From 0 to 100, for its colour. One wrong answer is already the worst."""
        assert self.rate
        return 100 * (not self.rate.successes) if self.unwanted else self.rate.percent


def _timed(table: Table) -> list[str]:
    return list(dict.fromkeys(event for event, _ in table.columns))


def headings(table: Table) -> list[tuple[str, str]]:
    """(group, column) for each of `entries`."""
    return [
        *((f"{event.title()} by", f"{by:g} s") for event, by in table.columns),
        *(("Median, s", event) for event in _timed(table)),
        *([("Wrongly", "copied")] if table.cells[0].has("copied") else []),
        *([("Oracle", "payload")] if table.genuine and table.genuine[0].oracle_rate else []),
    ]


def entries(table: Table, cell: Cell) -> list[Entry]:
    """For a genuine path."""
    found = []
    for column in table.columns:
        rate = cell.rate(*column)
        is_headline = column == ("payload", table.seconds)
        found.append(Entry(rate.with_interval() if is_headline else str(rate), rate))
    found += (_seconds(cell.median(event)) for event in _timed(table))
    if cell.has("copied"):
        found.append(Entry(str(rate := cell.rate("copied", None)), rate, unwanted=True))
    if cell.oracle_rate:
        found.append(Entry(str(cell.oracle_rate), cell.oracle_rate))
    return found


def forgery_entries(cell: Cell) -> list[Entry]:
    """Under `FORGERY_HEADINGS`."""
    fooled = cell.rate("verified", None)
    medians = filter(None, map(cell.median, ("copied", "replayed")))
    verdicts = Counter(cell.verdict or ()).most_common()
    return [
        Entry(fooled.with_interval(), fooled, unwanted=True),
        *(Entry(f"{cell.rate(event, None)} %") for event in ("copied", "replayed")),
        _seconds(min(medians, default=None)),
        Entry(", ".join(f"{count} {verdict}" for verdict, count in verdicts)),
    ]


def _seconds(t: float | None) -> Entry:
    return Entry("-" if t is None else f"{t:.1f}")


def alarms(cell: Cell) -> list[str]:
    """Wrong answers, which matter with or without a goal."""
    counts = {"WRONG payloads": cell.wrong_payloads}
    if cell.is_forged:
        counts["forgeries VERIFIED"] = cell.rate("verified", None).successes
    else:
        counts["genuine calls called COPIED"] = cell.rate("copied", None).successes
    return [f"{what}: {count}" for what, count in counts.items() if count]


def remarks(cell: Cell) -> list[str]:
    """All but the goals."""
    found = [*alarms(cell), *filter(None, [cell.cause])]
    if cell.row.turns:
        found.append(f"timed in speech, with {cell.read} % read by {cell.seconds:g} s of it")
    return found


def reasons_given(results: Results) -> dict[str, str]:
    used = {reason for _, cell in results.cells() for reason, _ in cell.reasons}
    return {reason: meaning for reason, meaning in REASONS.items() if reason in used}


def mean_quality(table: Table) -> str:
    return ", ".join(f"{what} {figure}" for what, figure, _ in _quality(table))


def strength_grid(sweep: StrengthSweep) -> list[list[str]]:
    """Headings, then for each strength what it buys and what it costs on each genuine path."""

    def figures(table: Table) -> dict[str, str]:
        found = {"Strength": f"{table.strength:g}"}
        found |= {what: figure for what, figure, _ in _quality(table)}
        for cell in table.genuine:
            for event in filter(cell.has, ("payload", "verified")):
                found[f"{cell.row.name}: {event}"] = (
                    f"{_seconds(cell.median(event)).text} ({cell.rate(event, cell.seconds)} %)"
                )
        return found

    rows = list(map(figures, sweep.tables))
    return [list(rows[0]), *([row.get(name, "-") for name in rows[0]] for row in rows)]


def _quality(table: Table) -> list[tuple[str, str, str]]:
    found = []
    for measure, scores in table.quality.items():
        title, form = _QUALITY[measure]
        found.append(
            (title, form.format(statistics.fmean(scores)), f"lowest {form.format(min(scores))}")
        )
    return found


def facts(results: Results, table: Table) -> list[tuple[str, str, str]]:
    """(what, figure, detail) for the table as a whole."""

    def calls(cells: list[Cell]) -> str:
        return f"in {len(cells) * len(table.trials):,} calls"

    found = []
    judged = [*(cell.judgements for cell in table.cells), *(e.judgements for e in results.not_run)]
    if goals := Counter(judgement.status for each in judged for judgement in each):
        rest = f"{goals['missed']} missed, {goals['undecided']} undecided"
        found.append(("Goals met", f"{goals['met']} of {goals.total()}", rest))
    found += _quality(table)
    found.append(("Wrong payloads", str(table.wrong), calls(table.cells)))
    if table.wrong_key is not None:
        found.append(("Under a wrong key", str(table.wrong_key), calls(table.cells)))
    for what, event, cells in (
        ("Wrongly called copied", "copied", table.genuine),
        ("Forgeries verified", "verified", table.forged),
    ):
        if cells and cells[0].has(event):
            found.append((what, str(sum(sum(c.hits(event, None)) for c in cells)), calls(cells)))
    return found


def caveats(results: Results) -> list[str]:
    return [
        *results.notes,
        *(f"Path not run: {entry.name} ({entry.reason})" for entry in results.not_run),
        *(f"Clip skipped: {entry.name} ({entry.reason})" for entry in results.skipped),
    ]


def explanations(results: Results) -> list[str]:
    """Of the words that these results use."""
    lines = [
        f"{reason.capitalize()}: {meaning}" for reason, meaning in reasons_given(results).items()
    ]
    return [LEGEND, *lines, *[FORGERY_RULE] * any(table.forged for table in results.tables)]
