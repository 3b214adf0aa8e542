"""Everything that a matrix run leaves in its folder."""

import csv
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import Any

from laidline_sims.matrix.cell import Cell
from laidline_sims.matrix.goals import BOUND_EVENTS
from laidline_sims.matrix.results import Results, Table, summary
from laidline_sims.matrix.strength import strength_sweeps
from laidline_sims.report import text
from laidline_sims.report.html import matrix_page
from laidline_sims.report.junit import junit_xml
from laidline_stream.cli.main import printable

REPORT = "report.html"


def write_reports(results: Results, folder: Path) -> None:
    quietest = {sweep.place: sweep.quietest for sweep in strength_sweeps(results)}
    results.save(folder, quietest_strength=quietest)
    cells = [
        _place(t.carrier, c) | summary(t, c) | {"strength": t.strength} for t, c in results.cells()
    ]
    columns = dict.fromkeys(name for cell in reversed(cells) for name in cell)
    _write_csv(folder / "results.csv", columns, cells)
    _write_csv(folder / "trials.csv", next(_trials(results)), _trials(results))
    (folder / "results.md").write_text("\n".join(markdown(results)), "utf-8")
    (folder / "junit.xml").write_bytes(junit_xml(results))
    (folder / REPORT).write_text(matrix_page(results, folder), "utf-8")


def _place(carrier: str, cell: Cell) -> dict[str, Any]:
    return {
        "name": cell.row.name,
        "path": cell.row.path,
        "carrier": carrier,
        "seconds": cell.seconds,
    }


def _trials(results: Results) -> Iterator[dict[str, Any]]:
    for table, cell in results.cells():
        for number, trial in enumerate(table.trials):
            yield _place(table.carrier, cell) | {
                "trial": number,
                "clip": trial["clip"],
                "start_s": trial["start"],
                "id": trial["id"],
                "presence_s": cell.presence[number],
                "payload_s": cell.payload[number],
                "wrong_payloads": cell.wrong[number],
                "wrong_key_payloads": cell.wrong_key and cell.wrong_key[number],
                "oracle": cell.oracle and int(cell.oracle[number]),
                "oracle_nats": cell.oracle_nats and cell.oracle_nats[number],
                **{name: trial["quality"].get(name) for name in ("snr_db", "pesq_wb", "stoi")},
                "strength": table.strength,
                **{f"{event}_s": cell.times(event)[number] for event in BOUND_EVENTS},
                "verdict": cell.verdict and cell.verdict[number],
                "forgery_verified": cell.fooled and int(cell.fooled[number]),
                "reason": cell.reason(number),
            }


def _write_csv(file: Path, columns: Iterable[str], rows: Iterable[dict[str, Any]]) -> None:
    # Without the byte-order mark, Excel misreads names that are not ASCII.
    with file.open("w", encoding="utf-8-sig", newline="") as stream:
        writer = csv.DictWriter(stream, list(columns))
        writer.writeheader()
        writer.writerows({name: _inert(value) for name, value in row.items()} for row in rows)


def _inert(value: Any) -> Any:
    """Keep a spreadsheet from running a name as a formula."""
    if not isinstance(value, str):
        return value
    return "'" * value.lstrip().startswith(("=", "+", "-", "@")) + printable(value)


def markdown(results: Results) -> Iterator[str]:
    """The tables hold figures alone, so that they can be pasted. Words follow them."""
    for strengths in strength_sweeps(results):
        yield f"## Strength: {strengths.place}\n"
        yield from _grid(*text.strength_grid(strengths))
        yield f"{text.STRENGTH_LEGEND} {_plain(strengths.advice)}\n"
    for table in results.tables:
        yield f"## {_plain(results.title)}: {table.title}\n"
        headings = [" ".join(heading) for heading in text.headings(table)]
        yield from _paths(headings, table.genuine, partial(text.entries, table))
        yield from _paths(text.FORGERY_HEADINGS, table.forged, text.forgery_entries)
        yield from (f"- {_plain(line)}" for line in _findings(results, table))
        yield ""
    yield from (f"{_plain(line)}\n" for line in text.explanations(results) + text.caveats(results))


def _findings(results: Results, table: Table) -> Iterator[str]:
    yield from (f"{what}: {figure} ({more})" for what, figure, more in text.facts(results, table))
    for cell in table.cells:
        yield from (f"{cell.row.name}: {line}" for line in (*text.remarks(cell), *cell.judgements))
    yield from (f"{e.name}: {judgement}" for e in results.not_run for judgement in e.judgements)
    yield from (f"{sweep.name}: {sweep.breaking_point}" for sweep in table.sweeps)


def _paths(
    headings: Sequence[str], cells: list[Cell], entries: Callable[[Cell], list[text.Entry]]
) -> Iterator[str]:
    if cells:
        rows = ([cell.row.name, *(entry.text for entry in entries(cell))] for cell in cells)
        yield from _grid(["Path", *headings], *rows)


def _grid(headings: list[str], *rows: list[str]) -> list[str]:
    top, *rest = (f"| {' | '.join(map(_plain, row))} |" for row in (headings, *rows))
    return [top, f"|---|{'--:|' * (len(headings) - 1)}", *rest, ""]


def _plain(line: str) -> str:
    return re.sub(r"[\\`*_\[\]<>|&$~]", r"\\\g<0>", printable(line))
