"""What the long-running measurements, `matrix` and `null`, share."""

import argparse
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING

from laidline_stream.base.errors import LaidlineError
from laidline_stream.cli.options import add_model_options
from laidline_stream.cli.output import progress_bar

if TYPE_CHECKING:
    from laidline_sims.workers import Workers

MAX_WORKERS = 512


def add_campaign_options(parser: argparse.ArgumentParser, out: str) -> None:
    parser.add_argument(
        "--corpus", type=Path, metavar="DIR", help="your recordings (default: the bundled speech)"
    )
    parser.add_argument(
        "--out",
        type=Path,
        default=Path(out),
        metavar="DIR",
        help=f"for the results; work already there is not done again (default: {out})",
    )
    where = parser.add_mutually_exclusive_group()
    where.add_argument("--workers", type=int, metavar="N", help="processes (default: one a core)")
    where.add_argument("--scheduler", metavar="ADDRESS", help="run on this Dask cluster instead")
    add_model_options(parser)


def workers(args: argparse.Namespace) -> Workers:
    from laidline_sims.workers import Workers, usable_cores

    if args.workers is not None and not 1 <= args.workers <= MAX_WORKERS:
        raise LaidlineError(f"--workers is from 1 to {MAX_WORKERS}, not {args.workers}")
    return Workers(args.workers or usable_cores(), args.scheduler)


@contextmanager
def progress(label: str) -> Iterator[Callable[[int, int], None]]:
    """A bar on a terminal; in a log, a line at every tenth of the way."""
    tenths: int | None = None

    def advance(done: int, total: int) -> None:
        nonlocal tenths
        show(done / total)
        if tenths is None and done:
            print(f"Resuming: {done} of {total} were done already", file=sys.stderr)
        elif tenths is not None and 10 * done // total > tenths and not sys.stderr.isatty():
            print(f"{done} of {total} done", file=sys.stderr)
        tenths = 10 * done // total

    try:
        with progress_bar(label) as show:
            yield advance
    except KeyboardInterrupt:
        print("Interrupted; the same command resumes", file=sys.stderr)
        raise
