"""The options of every command that reads audio files."""

import argparse
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from laidline_stream.audio.headerless import Headerless


def add_file_options(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--rate", type=int, metavar="HZ", help="of input that has no header")
    parser.add_argument(
        "--encoding",
        metavar="NAME",
        help="of input that has no header, as in s16le (the default), ulaw, alaw or g722",
    )


def headerless(args: argparse.Namespace) -> Headerless:
    from laidline_stream.audio.headerless import Headerless

    return Headerless.given(args.encoding, args.rate)
