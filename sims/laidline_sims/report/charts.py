"""A matrix's curves, as SVG that suits a light or a dark page."""

from collections.abc import Sequence

from matplotlib.figure import Figure

from laidline_sims.matrix.cell import WORKING_PERCENT, Cell
from laidline_sims.matrix.results import Sweep
from laidline_sims.report import style
from laidline_sims.report.style import BLUE, COLOURS, GREEN, GREY, ORANGE, PURPLE

CURVES_A_CHART = len(COLOURS)

_DARK = b"<style>@media (prefers-color-scheme: dark) { text { fill: #d0d5dd !important } }</style>"


def sweep_chart(sweep: Sweep) -> bytes:
    cells = sweep.cells
    places, seconds = range(len(cells)), cells[0].seconds
    with style.figure(4.2, 2.8, see_through=True) as drawn:
        axes = drawn.subplots()
        low, high = zip(*(cell.read.interval for cell in cells), strict=True)
        axes.fill_between(places, low, high, color=BLUE, alpha=0.15, linewidth=0)
        axes.axhline(WORKING_PERCENT, color=GREY, linewidth=0.7, linestyle=":")
        for event, form, colour in (
            ("presence", "s-", GREEN),
            ("payload", "o-", BLUE),
            ("verified", "^-", PURPLE),
        ):
            if cells[0].has(event):
                rates = [cell.rate(event, seconds).percent for cell in cells]
                axes.plot(places, rates, form, color=colour, markersize=4, label=event)
        if oracle := [cell.oracle_rate.percent for cell in cells if cell.oracle_rate]:
            axes.plot(places, oracle, "x--", color=ORANGE, linewidth=1, label="oracle")
        shown = places[:: 1 + len(cells) // 12]
        axes.set_xticks(shown, [style.shortened(cells[n].row.value or "", 14) for n in shown])
        axes.set(xlabel=cells[0].row.parameter, ylabel=f"% by {seconds:g} {cells[0].unit}")
        axes.set(ylim=(-3, 103))
        drawn.legend(loc="outside upper right", ncols=4, columnspacing=1, handlelength=1.5)
        return _themed(drawn)


def time_chart(cells: Sequence[Cell], event: str) -> bytes:
    """The share of trials that have had the event, against time. The page gives the legend."""
    end = max(t for cell in cells for t in (cell.seconds, *cell.times(event)) if t is not None)
    with style.figure(4.2, 2.5, see_through=True) as drawn:
        axes = drawn.subplots()
        for cell, colour in zip(cells, COLOURS, strict=False):
            times = sorted(t for t in cell.times(event) if t is not None)
            share = [100 * count / len(cell.payload) for count in range(len(times) + 1)]
            axes.step([0, *times, end], [*share, share[-1]], where="post", color=colour)
        axes.set(xlabel="seconds of " + ("speech" if cells[0].row.turns else "audio"))
        axes.set(ylabel=f"% with {event}", xlim=(0, end), ylim=(-3, 103))
        return _themed(drawn)


def _themed(drawn: Figure) -> bytes:
    return style.as_svg(drawn).replace(b"</svg>", _DARK + b"</svg>")
