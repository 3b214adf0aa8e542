"""Matrix results on a terminal, or plain in a pipe."""

import itertools

from rich import box
from rich.console import Console
from rich.table import Table as Grid
from rich.text import Text

from laidline_sims.matrix.cell import WORKING_PERCENT
from laidline_sims.matrix.results import Results, Table
from laidline_sims.matrix.strength import strength_sweeps
from laidline_sims.report import text
from laidline_stream.cli.main import printable

_PIPE_WIDTH = 400  # nothing wraps
_MOST_CAVEATS = 20
_ROOMY, _SPARE = 120, ("Median, s", "Wrongly")  # a narrower terminal goes without these


def print_results(results: Results) -> None:
    console = Console(highlight=False)
    if not console.is_terminal:
        console.width = _PIPE_WIDTH

    def say(line: str, style: str = "") -> None:
        console.print(Text(printable(line), style), soft_wrap=True)

    for table in results.tables:
        say(f"{results.title}: {table.title}", "bold")
        if table.genuine:
            console.print(_grid(table, console.width))
        for cell in table.forged:
            figures = zip(text.FORGERY_HEADINGS, text.forgery_entries(cell), strict=True)
            say(f"{cell.row.name}: " + "; ".join(f"{h.lower()} {e.text}" for h, e in figures))
        for cell in table.cells:
            for line in text.remarks(cell):
                say(f"{cell.row.name}: {line}", "red" if line in text.alarms(cell) else "")
            for judgement in cell.judgements:
                if judgement.status != "met":
                    say(f"{cell.row.name}: {judgement}", "red")
        for entry in results.not_run:
            for judgement in entry.judgements:
                say(f"{entry.name}: {judgement}", "yellow")
        for sweep in table.sweeps:
            say(f"{sweep.name}: {sweep.breaking_point}")
        facts = text.facts(results, table)
        say("; ".join(f"{what} {figure} ({more})" for what, figure, more in facts))
        say("")
    for strengths in strength_sweeps(results):
        say(f"{strengths.place}: {strengths.advice}", "bold")
    for line in text.explanations(results):
        say(line, "dim")
    caveats = text.caveats(results)
    for caveat in caveats[:_MOST_CAVEATS]:
        say(caveat, "yellow")
    if caveats[_MOST_CAVEATS:]:
        say(f"and {len(caveats) - _MOST_CAVEATS} more, listed in the report", "yellow")


def _grid(table: Table, width: int) -> Grid:
    """A column for each group of figures, so that it fits in 80 characters."""
    rows = [text.entries(table, cell) for cell in table.genuine]
    grid = Grid(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, collapse_padding=True)
    grid.add_column("Path", overflow="fold")
    columns: list[list[Text]] = [[Text(printable(cell.row.name)) for cell in table.genuine]]
    headings = enumerate(text.headings(table))
    for group, members in itertools.groupby(headings, lambda heading: heading[1][0]):
        if width < _ROOMY and group in _SPARE:
            continue
        titles = {index: _SHORT.get(title, title.replace(" ", "")) for index, (_, title) in members}
        widths = {i: max(len(t), *(len(row[i].text) for row in rows)) for i, t in titles.items()}
        heading = " ".join(title.rjust(widths[index]) for index, title in titles.items())
        grid.add_column(f"{group}\n{heading}", justify="right", no_wrap=True)
        columns.append(
            [Text(" ").join(_figure(row[i], width) for i, width in widths.items()) for row in rows]
        )
    for row in zip(*columns, strict=True):
        grid.add_row(*row)
    return grid


_SHORT = {"presence": "pres", "payload": "payl", "verified": "verif"}


def _figure(entry: text.Entry, width: int) -> Text:
    style = ""
    if entry.rate:
        percent = entry.health
        style = "green" if percent >= WORKING_PERCENT else "yellow" if percent >= 50 else "red"
    return Text(entry.text.rjust(width), style)
