"""Read live audio, and report marks as they are heard. SIGINT or SIGTERM ends it with summaries."""

import argparse
import asyncio
import sys
from collections import deque
from collections.abc import AsyncIterable
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any

from laidline_stream.base.errors import LaidlineError
from laidline_stream.base.events import Event
from laidline_stream.cli.live import until_signalled
from laidline_stream.cli.main import printable
from laidline_stream.cli.options import add_reading_options, reading_options
from laidline_stream.cli.output import EventPrinter
from laidline_stream.cli.rtp_options import add_allow_option, add_rtp_options, rtp_options
from laidline_stream.sources import open_source, source_kind

_MOST_UNPRINTED = 1000


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "source",
        nargs="?",
        metavar="SOURCE",
        help="rtp://HOST:PORT, mic[:DEVICE], or - for raw audio or WAV on standard input",
    )
    add_reading_options(parser)
    add_rtp_options(parser)
    add_allow_option(parser)
    add = parser.add_argument
    add("--max-calls", type=int, default=2000, metavar="N", help="RTP streams at once (2000)")
    add("--idle", type=float, default=30, metavar="SECONDS", help="ends a quiet RTP stream (30)")
    add("--rate", "--sample-rate", type=int, metavar="HZ", help="of raw input, or to record at")
    add("--channels", type=int, default=1, metavar="N", help="of raw input, or to record (1)")
    add("--encoding", default="s16le", help="of raw input: s16le (default), s16be, ulaw or alaw")
    add("--list-devices", action="store_true", help="list the sound inputs and exit")


async def print_events(events: AsyncIterable[Event], printer: EventPrinter) -> None:
    """Prints on a thread, so that a stalled reader of standard output stalls no socket."""
    unprinted: deque[Future[None]] = deque()
    with ThreadPoolExecutor(1, "laidline-output") as thread:
        async for event in events:
            unprinted.append(thread.submit(printer.print, event))
            while unprinted and unprinted[0].done():
                unprinted.popleft().result()
            if len(unprinted) > _MOST_UNPRINTED:
                await asyncio.wrap_future(unprinted.popleft())
        while unprinted:
            await asyncio.wrap_future(unprinted.popleft())


def _source_options(args: argparse.Namespace) -> dict[str, Any]:
    kind = source_kind(args.source)
    if kind == "rtp":
        limits = {"max_streams": args.max_calls, "idle_seconds": args.idle}
        return {"options": rtp_options(args), "allow": args.allow, **limits}
    shape = {"sample_rate": args.rate, "channels": args.channels}
    return shape if kind == "mic" else {**shape, "encoding": args.encoding}


async def _listen(args: argparse.Namespace, options: dict[str, Any]) -> None:
    from laidline_stream.base.addresses import address
    from laidline_stream.live.pipeline import Pipeline
    from laidline_stream.sources.mic import MicSource
    from laidline_stream.sources.rtp import RtpSource

    source = open_source(args.source, **_source_options(args))
    if isinstance(source, RtpSource):  # before the models load, so that a busy port fails at once
        where = f"rtp://{address(*await source.bind())}"
    else:
        where = source.device.name if isinstance(source, MicSource) else "standard input"

    async def feed() -> None:
        print(f"listening on {printable(where)}", file=sys.stderr, flush=True)
        await source.run(pipeline)

    async def feed_and_close() -> None:
        try:
            await until_signalled(feed())
        finally:
            await pipeline.close()

    async with Pipeline(**options) as pipeline:
        feeding = asyncio.create_task(feed_and_close())
        await print_events(pipeline, EventPrinter(args.json))
        await feeding


def _list_devices() -> None:
    from laidline_stream.sources.portaudio import load_binding

    devices = load_binding().inputs()
    if not devices:
        print("no sound input device found", file=sys.stderr)
    for device in devices:
        facts = f"{device.channels} channels, {device.sample_rate} Hz{', default' * device.default}"
        print(f"mic:{device.number}  {printable(device.name)} ({facts})")


def run(args: argparse.Namespace) -> int:
    if args.list_devices:
        _list_devices()
    elif args.source is None:
        raise LaidlineError("name a source: rtp://HOST:PORT, mic[:DEVICE] or -")
    else:
        asyncio.run(_listen(args, reading_options(args)))
    return 0
