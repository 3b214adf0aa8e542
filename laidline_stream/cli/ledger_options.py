"""`--db`, for the commands that use the ledger."""

import argparse
from typing import TYPE_CHECKING

from laidline_stream.payload import MAX_ID

if TYPE_CHECKING:
    from laidline_stream.ledger import Ledger


def add_db_option(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--db",
        metavar="URL",
        help="the ledger: sqlite:///PATH or postgresql://... "
        "(default: LAIDLINE_DB, or a file in the state folder)",
    )


def add_id_options(parser: argparse.ArgumentParser, each: str) -> None:
    parser.add_argument(
        "--id",
        type=int,
        metavar="N",
        help=f"from 0 to {MAX_ID} (default: a fresh one for each {each})",
    )
    parser.add_argument("--reference", metavar="TEXT", help="kept with the id, for `trace`")
    add_db_option(parser)


def open_ledger(args: argparse.Namespace) -> Ledger:
    """Use as `with`, which writes what is left at the end. Raises if it cannot be written."""
    from laidline_stream.ledger import Ledger  # slow to import, and `--help` has no use for it

    (ledger := Ledger(args.db)).check()
    return ledger
