"""Mark an audio file, every channel of it, and check that the result reads back."""

import argparse
from pathlib import Path

from laidline_stream.base.errors import LaidlineError
from laidline_stream.cli.file_options import add_file_options, headerless
from laidline_stream.cli.main import PROGRAM, printable, say
from laidline_stream.cli.options import add_marking_options, marking_options
from laidline_stream.cli.output import progress_bar
from laidline_stream.payload import MAX_ID


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("input", metavar="IN", help="- is standard input")
    parser.add_argument("output", metavar="OUT", type=Path, help="its suffix picks the format")
    parser.add_argument("--id", type=int, required=True, metavar="N", help=f"from 0 to {MAX_ID}")
    add_marking_options(parser)
    add_file_options(parser)


def run(args: argparse.Namespace) -> int:
    options, bare = marking_options(args), headerless(args)
    key = options["key"]
    key.seal(args.id)  # refuse a bad id before any slow work
    for kept in map(Path, ("/dev/stdin" if args.input == "-" else args.input, args.key)):
        if args.output.exists() and kept.exists() and args.output.samefile(kept):
            raise LaidlineError(f"{args.output}: writing there would destroy {kept}")

    from laidline_stream.captures.marking import mark_file
    from laidline_stream.marking.marker import Marker

    def new_marker(sample_rate: int) -> Marker:
        return Marker(id=args.id, sample_rate=sample_rate, **options)

    with progress_bar(args.input) as progress:
        done = mark_file(
            args.input, args.output, key, new_marker, headerless=bare, progress=progress
        )
    form = f" of {out.encoding} at {out.rate} Hz" if (out := done.headerless) else ""
    print(
        f"Wrote {printable(str(args.output))}: {done.seconds:.1f} s{form}, "
        f"issuer {key.issuer} id {args.id}, {done.markers[0].carrier.name}."
    )
    if done.damaged_packets > 1:  # one is just a file cut short, and many are refused
        say(f"{PROGRAM}: skipped {done.damaged_packets} damaged packets")
    return 0
