"""Mark bundled speech, forge it, and read it all live from lossy G.711 calls over loopback."""

import argparse
import sys

from laidline_stream.carriers import NAMES
from laidline_stream.cli.options import add_model_options


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--json", action="store_true", help="write one JSON object a line")
    parser.add_argument("--carrier", choices=NAMES, default="ripple", help="default: ripple")
    add_model_options(parser)


def run(args: argparse.Namespace) -> int:
    import asyncio
    from functools import partial

    from laidline_stream.cli.output import EventPrinter

    say = partial(print, file=sys.stderr if args.json else sys.stdout, flush=True)
    say("Loading (the first run also compiles, which takes a few more seconds)...")

    from laidline_stream.carriers import Models
    from laidline_stream.cli.demo_calls import run_demo

    carrier = Models(args.carrier, args.weights, args.device).for_marking()
    return 0 if asyncio.run(run_demo(carrier, EventPrinter(args.json).print, say)) else 1
