"""A matrix report as one HTML page, with no script and nothing to fetch."""

import base64
import itertools
import shlex
from importlib.resources import files
from pathlib import Path

import jinja2
from matplotlib import colormaps
from matplotlib.colors import to_hex

from laidline_sims.matrix.cell import Cell
from laidline_sims.matrix.results import Results, Table
from laidline_sims.matrix.strength import strength_sweeps
from laidline_sims.report import charts, style, text
from laidline_stream.cli.main import PROGRAM, printable


def matrix_page(results: Results, folder: Path) -> str:
    def replay(cell: Cell, number: int) -> str:
        what = f"--replay={cell.row.name}", "--trial", str(number)
        return shlex.join([PROGRAM, "matrix", "--out", str(folder.absolute()), *what])

    environment = jinja2.Environment(
        autoescape=True,
        trim_blocks=True,
        lstrip_blocks=True,
        undefined=jinja2.StrictUndefined,
        finalize=lambda value: printable(value) if type(value) is str else value,
    )
    environment.filters.update(heat=_heat, data_url=_data_url)
    template = environment.from_string((files(__package__) / "matrix.html").read_text("utf-8"))
    return template.render(
        results=results,
        text=text,
        charts=charts,
        colours=style.COLOURS,
        strength_sweeps=strength_sweeps(results),
        groups=_groups,
        batches=_batches,
        replay=replay,
    )


def _heat(entry: text.Entry) -> str:
    """Red to blue, which colour blindness does not confuse."""
    good = entry.health
    fill = to_hex(colormaps["RdBu"](0.14 + 0.72 * good / 100))
    return f"background:{fill};color:{'#101828' if 12 < good < 88 else '#fff'}"


def _data_url(svg: bytes) -> str:
    return "data:image/svg+xml;base64," + base64.b64encode(svg).decode()


def _groups(table: Table) -> list[tuple[str, int]]:
    groups = itertools.groupby(group for group, _ in text.headings(table))
    return [(group, len(list(members))) for group, members in groups]


def _batches(table: Table, event: str) -> list[list[Cell]]:
    """The cells that share a time chart: a sweep's stay together."""
    alike: dict[tuple[str | None, str], list[Cell]] = {}
    for cell in table.genuine:
        if not cell.has(event) or (event == "copied" and not any(cell.hits(event, None))):
            continue
        alike.setdefault((cell.row.sweep, cell.unit), []).append(cell)
    runs = alike.values()
    size = charts.CURVES_A_CHART
    return [run[first : first + size] for run in runs for first in range(0, len(run), size)]
