"""Read live audio, and report marks as they are heard. SIGINT or SIGTERM ends it with summaries."""

import argparse
import asyncio
import sys
from collections import deque
from collections.abc import AsyncIterable
from concurrent.futures import Future, ThreadPoolExecutor
from typing import TYPE_CHECKING, Any

from laidline_stream.base.errors import LaidlineError
from laidline_stream.base.events import Event
from laidline_stream.cli.live import until_signalled
from laidline_stream.cli.main import printable
from laidline_stream.cli.options import add_reading_options, reading_options
from laidline_stream.cli.output import EventPrinter
from laidline_stream.cli.rtp_options import add_allow_option, add_rtp_options, rtp_options
from laidline_stream.sources import open_source, source_kind

if TYPE_CHECKING:
    from laidline_stream.live.pipeline import Source
    from laidline_stream.sources.stdin import StdinSource

_MOST_UNPRINTED = 1000
_GZIP_HEAD_BYTES = 512


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "source",
        nargs="?",
        metavar="SOURCE",
        help="rtp://HOST:PORT, hep://HOST:PORT, mic[:DEVICE], or - for raw audio, WAV or a capture "
        "on standard input",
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


def _rtp_settings(args: argparse.Namespace) -> dict[str, Any]:
    return {"options": rtp_options(args), "max_streams": args.max_calls, "idle_seconds": args.idle}


async def _open(args: argparse.Namespace) -> tuple[Source, str]:
    """The source, with its port bound, and where it listens."""
    from laidline_stream.base.addresses import address, parse_address
    from laidline_stream.captures.live import HepSource
    from laidline_stream.sources.mic import MicSource
    from laidline_stream.sources.rtp import RtpSource

    kind = source_kind(args.source)
    if kind in ("rtp", "hep"):
        where = parse_address(args.source.partition("://")[2])
        settings = {"allow": args.allow, **_rtp_settings(args)}
        port = RtpSource(*where, **settings) if kind == "rtp" else HepSource(*where, **settings)
        return port, f"{kind}://{address(*await port.bind())}"
    shape = {"sample_rate": args.rate, "channels": args.channels}
    source = open_source(
        args.source, **shape, **({} if kind == "mic" else {"encoding": args.encoding})
    )
    return source, source.device.name if isinstance(source, MicSource) else "standard input"


async def _audio_or_capture(audio: StdinSource, args: argparse.Namespace) -> Source:
    from laidline_stream.captures.live import CaptureSource
    from laidline_stream.captures.records import starts_capture

    head = await audio.head(4)
    if head.startswith(b"\x1f\x8b"):
        head = await audio.head(_GZIP_HEAD_BYTES)
    return CaptureSource(0, head, **_rtp_settings(args)) if starts_capture(head) else audio


async def _listen(args: argparse.Namespace, options: dict[str, Any]) -> None:
    from laidline_stream.live.pipeline import Pipeline
    from laidline_stream.sources.listen import default_max_age
    from laidline_stream.sources.stdin import StdinSource

    source, where = await _open(args)  # before the models load, so that a busy port fails at once
    options.setdefault("max_age", default_max_age(source))

    async def feed() -> None:
        print(f"listening on {printable(where)}", file=sys.stderr, flush=True)
        chosen = (
            await _audio_or_capture(source, args) if isinstance(source, StdinSource) else source
        )
        await chosen.run(pipeline)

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
        raise LaidlineError("name a source: rtp://HOST:PORT, hep://HOST:PORT, mic[:DEVICE] or -")
    else:
        asyncio.run(_listen(args, reading_options(args)))
    return 0
