"""Read audio files and packet captures. Each channel and each RTP stream gets its own verdict."""

import argparse
from pathlib import Path

from laidline_stream.base.errors import LaidlineError
from laidline_stream.cli.file_options import add_file_options, headerless
from laidline_stream.cli.main import report
from laidline_stream.cli.options import add_reading_options, reading_options
from laidline_stream.cli.output import EventPrinter, progress_bar
from laidline_stream.cli.rtp_options import add_rtp_options, rtp_options


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "files", nargs="+", metavar="FILE", help="audio, video, pcap or pcapng; - is standard input"
    )
    add_file_options(parser)
    add_reading_options(parser)
    add_rtp_options(parser)
    parser.add_argument(
        "--plot",
        type=Path,
        metavar="OUT",
        help="draw the evidence and events over time (needs the sims extra)",
    )


def run(args: argparse.Namespace) -> int:
    options, rtp, bare = reading_options(args), rtp_options(args), headerless(args)

    from laidline_stream.captures.files import read_file
    from laidline_stream.streams import StreamSet

    streams = StreamSet(**options)
    timeline = None
    if args.plot:
        from laidline_sims.timeline import Timeline, check_format

        check_format(args.plot)
        timeline = Timeline({carrier.name: carrier.threshold for carrier in streams.carriers})
        streams.scorer.trace = timeline.trace
    printer = EventPrinter(args.json)
    status = 0
    for path in args.files:
        try:
            with progress_bar(path) as progress:
                for event in read_file(path, streams, rtp=rtp, headerless=bare, progress=progress):
                    printer.print(event)
                    if timeline:
                        timeline.add(event)
        except BrokenPipeError:
            raise
        except (LaidlineError, OSError) as error:
            status = report(error)
    if timeline:
        timeline.save(args.plot)
    return status
