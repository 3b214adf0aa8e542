"""Take a bot's RTP in and send it on marked, with its headers and timing kept."""

import argparse
import asyncio
import sys
from concurrent.futures import ThreadPoolExecutor

from laidline_stream.base.addresses import parse_address
from laidline_stream.cli.ledger_options import add_id_options
from laidline_stream.cli.live import until_signalled
from laidline_stream.cli.options import add_marking_options, marking_options
from laidline_stream.cli.output import SteadyPrinter
from laidline_stream.cli.rtp_options import add_allow_option, add_rtp_options, rtp_options


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("listen", metavar="FROM", help="where the bot sends: [rtp://]HOST:PORT")
    parser.add_argument("to", metavar="TO", help="where the marked leg goes: [rtp://]HOST:PORT")
    add_id_options(parser, "sender")
    parser.add_argument("--json", action="store_true", help="write failures as JSON, one a line")
    add_marking_options(parser)
    add_rtp_options(parser)
    add_allow_option(parser)
    parser.add_argument(
        "--max-calls", type=int, default=400, metavar="N", help="senders at once (default: 400)"
    )


def run(args: argparse.Namespace) -> int:
    from laidline_stream.base.addresses import address
    from laidline_stream.relay import RtpRelay

    listen, to = (parse_address(end.removeprefix("rtp://")) for end in (args.listen, args.to))
    printer = SteadyPrinter(args.json, lambda: None)
    output = ThreadPoolExecutor(1, "laidline-output")  # a stalled reader must stall no audio
    relay = RtpRelay(
        id=args.id,
        db=args.db,
        reference=args.reference,
        on_event=lambda event: output.submit(printer.print, event),
        listen=listen,
        to=to,
        options=rtp_options(args),
        allow=args.allow,
        max_calls=args.max_calls,
        **marking_options(args),
    )

    async def serve() -> None:
        route = f"rtp://{address(*await relay.bind())}, relaying to rtp://{address(*to)}"
        print(f"listening on {route}", file=sys.stderr, flush=True)
        await relay.run()

    with output:
        asyncio.run(until_signalled(serve()))
    counts = relay.counts
    print(
        f"packets: {counts.marked} marked, {counts.unmarked} sent on unmarked, "
        f"{counts.other} not audio, {counts.dropped} dropped; {counts.failures} failures",
        file=sys.stderr,
    )
    return 0
