"""Compare two matrix runs. Exit status 1 means that the second is worse, or cannot be cleared."""

import argparse
from pathlib import Path

from laidline_stream.base.errors import LaidlineError
from laidline_stream.cli.main import printable

REGRESSION = 1


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "before", metavar="BEFORE", type=Path, help="a run's folder or results.json"
    )
    parser.add_argument("after", metavar="AFTER", type=Path)
    parser.add_argument(
        "--alpha",
        type=float,
        default=0.05,
        help="the chance allowed of any false regression, over all cells (default: 0.05)",
    )


def run(args: argparse.Namespace) -> int:
    from laidline_sims.matrix.compare import compare
    from laidline_sims.matrix.results import Results

    if not 0 < args.alpha < 1:
        raise LaidlineError(f"--alpha is between 0 and 1, not {args.alpha:g}")
    found = compare(Results.load(args.before), Results.load(args.after), args.alpha)
    for word, changes in (("WORSE ", found.regressions), ("better", found.improvements)):
        for change in changes:
            chance = f" (p = {change.p:.2g})" if change.p else ""
            moved = f"{change.what} {change.before} -> {change.after}{chance}"
            print(printable(f"{word}  {change.where}: {moved}"))
    for word, lines in (
        ("CHANGED", found.altered),
        ("UNSURE", found.undecided),
        ("note", found.notes),
    ):
        for line in lines:
            print(printable(f"{word:<7} {line}"))
    print(
        f"{found.cells} cells compared: {len(found.regressions)} significant regressions, "
        f"{len(found.improvements)} improvements, {len(found.undecided)} with too few trials to "
        f"tell, {len(found.altered)} changes to what was tested"
    )
    return 0 if found.passes else REGRESSION
