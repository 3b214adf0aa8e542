"""Read calls from gateways: SIP, WebSocket streams, AudioSocket, RTP, WHIP and uploads.

SIGHUP reloads the keys. SIGTERM lets calls finish for --drain seconds; SIGINT ends them at once.
"""

import argparse
import asyncio
import os
import signal
import ssl
import sys
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

from laidline_stream.base.addresses import parse_address
from laidline_stream.base.errors import LaidlineError
from laidline_stream.cli.ledger_options import add_db_option
from laidline_stream.cli.listen import print_events
from laidline_stream.cli.main import report, say
from laidline_stream.cli.options import (
    add_reading_options,
    add_strength_option,
    load_keys,
    reading_options,
)
from laidline_stream.cli.output import SteadyPrinter, drop_unwritten
from laidline_stream.cli.rtp_options import add_allow_option, add_rtp_options, rtp_options
from laidline_stream.cli.signing import add_signing_key_option
from laidline_stream.system.process import (
    RELOAD_SIGNALS,
    hold_reloads,
    on_signal,
    raise_descriptor_limit,
)

if TYPE_CHECKING:
    from laidline_stream.server.server import Server
    from laidline_stream.server.settings import Settings

_DEFAULT_HTTP = "127.0.0.1:8080"
_UNPRINTED_EVENTS = 100_000
# Secrets come from files or the environment: a command line is public on its machine.
_SECRETS = {
    "token": ("LAIDLINE_TOKEN", "the token for every route but /mark"),
    "send_token": ("LAIDLINE_SEND_TOKEN", "a token that only sends audio, for gateways"),
    "read_token": ("LAIDLINE_READ_TOKEN", "a token that only reads results"),
    "mark_token": ("LAIDLINE_MARK_TOKEN", "the token for /mark"),
    "admin_token": ("LAIDLINE_ADMIN_TOKEN", "a token that only deletes, resends and reloads"),
    "twilio_token": ("LAIDLINE_TWILIO_TOKEN", "Twilio's auth token, to check its signature"),
    "webhook_secret": ("LAIDLINE_WEBHOOK_SECRET", "the secret that signs webhooks"),
}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_reading_options(parser)

    add = parser.add_argument_group(
        f"listeners (with none named, HTTP on {_DEFAULT_HTTP})"
    ).add_argument
    add("--http", metavar="HOST:PORT", help="WebSockets, WHIP, uploads, the API and the page")
    add("--rtp", metavar="HOST:PORT", help="many RTP streams on one UDP port")
    add("--audiosocket", metavar="HOST:PORT", help="Asterisk AudioSocket")
    add("--sip", metavar="HOST:PORT", help="SIPREC and plain SIP calls, over UDP and TCP")
    add("--sip-tls", metavar="HOST:PORT", help="the same over TLS, with --tls-cert")
    add("--sip-advertise", metavar="IP", help="our address in SIP and SDP, behind NAT")
    add("--rtp-ports", metavar="LOW-HIGH", help="for SIP and registered calls (default: any)")
    add("--webrtc-host", metavar="IP", help="for WHIP media (default: the one the client reached)")
    add("--public-url", metavar="URL", help="the server's address as seen through a proxy")
    add("--tls-cert", metavar="PEM", help="the certificate chain for HTTPS and --sip-tls")
    add("--tls-key", metavar="PEM", help="its private key, if in a file of its own")
    add_rtp_options(parser)
    add_allow_option(parser)

    parser.add_argument(
        "--mark-key",
        action="append",
        default=[],
        type=Path,
        metavar="KEYFILE",
        help="serve /mark with this key, and read with it too (one for each issuer)",
    )
    add_strength_option(parser)

    add_db_option(parser)
    parser.add_argument(
        "--retention", type=float, metavar="DAYS", help="delete older records (default: keep all)"
    )

    add_signing_key_option(parser)
    parser.add_argument("--public-name", metavar="TEXT", help="on the card (default: its host)")
    parser.add_argument(
        "--public-verify",
        action="store_true",
        help="answer anyone's POST /verify about the marks of each issuer whose key is held",
    )

    add = parser.add_argument_group("secrets and webhooks").add_argument
    for name, (variable, meaning) in _SECRETS.items():
        option = f"--{name.replace('_', '-')}-file"
        add(option, type=Path, metavar="FILE", help=f"{meaning} (or set {variable})")
    add(
        "--webhook", action="append", default=[], metavar="URL", help="POST each event (repeatable)"
    )

    add = parser.add_argument_group("limits").add_argument
    add("--workers", type=int, default=0, metavar="N", help="score in N more processes (0)")
    add("--max-calls", type=int, default=1000, metavar="N", help="calls at once (1000)")
    add("--max-upload", type=int, default=256, metavar="MB", help="size of an upload (256)")
    add("--idle", type=float, default=60, metavar="SECONDS", help="ends a silent connection (60)")
    add("--drain", type=float, default=5, metavar="SECONDS", help="given to calls on SIGTERM (5)")


def _secret(args: argparse.Namespace, name: str) -> str | None:
    path, variable = getattr(args, f"{name}_file"), _SECRETS[name][0]
    text = path.read_text("utf-8-sig", "replace") if path else os.environ.get(variable)
    if text is None:
        return None
    if not (secret := text.strip()) or not (secret.isascii() and secret.isprintable()):
        raise LaidlineError(f"{path or variable}: a secret must be one line of ASCII text")
    return secret


def _port_range(text: str | None) -> range:
    if text is None:
        return range(1)
    with suppress(ValueError):
        low, high = map(int, text.split("-"))
        # RTP takes the even ports, and RTCP the odd one after each.
        if low > 0 and high < 65536 and (ports := range(low + low % 2, high, 2)):
            return ports
    raise LaidlineError(f"--rtp-ports takes a range such as 40000-41999, got {text!r}")


def _tls(certificate: str | None, key: str | None) -> ssl.SSLContext | None:
    if not certificate:
        if key:
            raise LaidlineError("--tls-key needs --tls-cert")
        return None
    context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    try:
        context.load_cert_chain(certificate, key)
    except OSError as error:
        raise LaidlineError(
            f"{certificate}: cannot load it with its key: {error.strerror}"
        ) from None
    return context


def _settings(args: argparse.Namespace) -> Settings:
    from laidline_stream.server.settings import Settings

    named = (args.http, args.rtp, args.audiosocket, args.sip, args.sip_tls)
    http, rtp, audiosocket, sip, sip_tls = (
        parse_address(text) if text else None
        for text in (named if any(named) else (_DEFAULT_HTTP, *named[1:]))
    )
    return Settings(
        http=http,
        rtp=rtp,
        audiosocket=audiosocket,
        sip=sip,
        sip_tls=sip_tls,
        sip_advertise=args.sip_advertise,
        tls=_tls(args.tls_cert, args.tls_key),
        public_url=args.public_url,
        public_name=args.public_name,
        public_verify=args.public_verify,
        signing_key=args.signing_key,
        webrtc_host=args.webrtc_host,
        rtp_ports=_port_range(args.rtp_ports),
        rtp_options=rtp_options(args),
        allow=tuple(args.allow),
        token=_secret(args, "token"),
        send_token=_secret(args, "send_token"),
        read_token=_secret(args, "read_token"),
        mark_token=_secret(args, "mark_token"),
        admin_token=_secret(args, "admin_token"),
        twilio_token=_secret(args, "twilio_token"),
        webhooks=tuple(args.webhook),
        webhook_secret=_secret(args, "webhook_secret"),
        mark_keys=tuple(args.mark_key),
        strength=args.strength,
        db=args.db,
        retention_days=args.retention,
        workers=args.workers,
        max_calls=args.max_calls,
        max_upload_bytes=args.max_upload << 20,
        idle_seconds=args.idle,
    )


def _reload(server: Server) -> None:
    try:
        server.reload_keys()
    except LaidlineError as error:
        report(LaidlineError(f"the old keys stay: {error}"))
    else:
        say(f"keys reloaded: {len(server.hub.streams.keyring)} held")


async def _until_stopped(server: Server, printing: asyncio.Task[None], drain: float) -> None:
    signals: asyncio.Queue[int] = asyncio.Queue()
    for number in (signal.SIGINT, signal.SIGTERM):
        on_signal(number, partial(signals.put_nowait, number))
    for number in RELOAD_SIGNALS:
        on_signal(number, partial(_reload, server))
    for task in (
        printing,
        asyncio.create_task(server.hub.pipeline.wait_closed()),
    ):  # they end early only by failing
        task.add_done_callback(lambda _: signals.put_nowait(signal.SIGINT))
    say(" ".join(["listening on", *server.urls.values()]))
    hold_reloads(False)  # held since `main`
    if await signals.get() == signal.SIGTERM:
        waits = [asyncio.create_task(wait) for wait in (server.drain(drain), signals.get())]
        await asyncio.wait(waits, return_when=asyncio.FIRST_COMPLETED)
        for wait in waits:
            wait.cancel()


async def _serve(args: argparse.Namespace) -> None:
    from laidline_stream.server.server import Server

    options = reading_options(args)
    del options["keys"]
    server = Server(_settings(args), lambda: load_keys(args), **options)
    printer = SteadyPrinter(args.json, server.hub.metrics.unsent.inc)
    with server.hub.feed.subscribe(_UNPRINTED_EVENTS) as events:
        printing = asyncio.create_task(print_events(events, printer))
        async with server:
            await _until_stopped(server, printing, args.drain)
        await printing
    if missed := events.missed + printer.missed:
        say(f"standard output missed {missed} events")


def run(args: argparse.Namespace) -> int:
    raise_descriptor_limit()
    asyncio.run(_serve(args))
    if sys.stderr:
        drop_unwritten(sys.stderr)
    return 0
