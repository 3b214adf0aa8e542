"""One look for every chart."""

import io
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import matplotlib
from matplotlib.figure import Figure

from laidline_stream.cli.main import printable

# Okabe and Ito's colours, which stay distinct under colour blindness.
BLUE, ORANGE, GREEN, RED, PURPLE, SKY = COLOURS = (
    "#0072b2", "#e69f00", "#009e73", "#d55e00", "#cc79a7", "#56b4e9",
)  # fmt: skip
GREY = "#667085"

_SETTINGS: Any = {
    "axes.axisbelow": True,
    "axes.edgecolor": "#c5cad3",
    "axes.grid": True,
    "axes.spines.right": False,
    "axes.spines.top": False,
    "axes.titlelocation": "left",
    "axes.titlesize": 10,
    "axes.titleweight": "bold",
    "font.size": 9,
    "grid.color": "#eceef2",
    "legend.frameon": False,
    "savefig.dpi": 150,
    "svg.fonttype": "none",
    "svg.hashsalt": "laidline",  # the same results give the same file
    "text.parse_math": False,  # names are text, dollar signs and all
}
_SEE_THROUGH = {
    "savefig.transparent": True,
    "grid.color": GREY,
    "grid.alpha": 0.25,
    "axes.edgecolor": GREY,
    "xtick.color": GREY,
    "ytick.color": GREY,
}


@contextmanager
def figure(width: float, height: float, see_through: bool = False) -> Iterator[Figure]:
    """Draw and save inside the block."""
    with (
        matplotlib.rc_context(_SETTINGS | (_SEE_THROUGH if see_through else {})),
        warnings.catch_warnings(),
    ):
        warnings.filterwarnings("ignore", "Glyph .* missing")
        yield Figure((width, height), layout="constrained")


def as_svg(drawn: Figure) -> bytes:
    svg = io.BytesIO()
    drawn.savefig(svg, format="svg", metadata={"Date": None, "Creator": None})
    return svg.getvalue()


def shortened(name: str, most: int) -> str:
    name = printable(name)
    return name if len(name) <= most else f"{name[: most // 2]}…{name[1 - most // 2 :]}"
