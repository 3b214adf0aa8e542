"""Mark an audio file, every channel of it, and check that the result reads back."""

import argparse
from contextlib import suppress
from pathlib import Path

from laidline_stream.base.errors import LaidlineError
from laidline_stream.cli.file_options import add_file_options, headerless
from laidline_stream.cli.ledger_options import add_id_options
from laidline_stream.cli.main import PROGRAM, printable, say
from laidline_stream.cli.options import add_marking_options, marking_options
from laidline_stream.cli.output import progress_bar


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("input", metavar="IN", help="- is standard input")
    parser.add_argument("output", metavar="OUT", type=Path, help="its suffix picks the format")
    add_id_options(parser, "channel")
    add_marking_options(parser)
    add_file_options(parser)


def run(args: argparse.Namespace) -> int:
    options, bare = marking_options(args), headerless(args)
    key = options["key"]
    key.seal(args.id or 0)  # refuse a bad id before any slow work
    for kept in map(Path, ("/dev/stdin" if args.input == "-" else args.input, args.key)):
        if args.output.exists() and kept.exists() and args.output.samefile(kept):
            raise LaidlineError(f"{args.output}: writing there would destroy {kept}")

    from laidline_stream.captures.marking import mark_file
    from laidline_stream.ledger import Ledger, LedgerError
    from laidline_stream.marking.marker import Marker

    ids: list[int] = []

    def new_marker(sample_rate: int) -> Marker:
        if args.id is None:
            ids.append(record.take_id(key.issuer))
        elif not ids:
            ids.append(args.id)
            with suppress(LedgerError):  # `check_for_marking` has said so
                record.give_id(key.issuer, args.id)
        return Marker(id=ids[-1], sample_rate=sample_rate, **options)

    with Ledger(args.db) as ledger, progress_bar(args.input) as progress:
        ledger.check_for_marking(fresh_ids=args.id is None)
        record = ledger.record("mark", reference=args.reference)
        record.name = str(args.output)
        try:
            done = mark_file(
                args.input, args.output, key, new_marker, headerless=bare, progress=progress
            )
            record.end(marked_seconds=round(done.seconds, 3))
        finally:
            record.end()
    form = f" of {out.encoding} at {out.rate} Hz" if (out := done.headerless) else ""
    print(
        f"Wrote {printable(str(args.output))}: {done.seconds:.1f} s{form}, "
        f"issuer {key.issuer} id {' and '.join(map(str, ids))}, {done.markers[0].carrier.name}."
    )
    if done.damaged_packets > 1:  # one is just a file cut short, and many are refused
        say(f"{PROGRAM}: skipped {done.damaged_packets} damaged packets")
    return 0
