"""The options of every command that reads RTP."""

import argparse
from pathlib import Path
from typing import TYPE_CHECKING

from laidline_stream.base.errors import LaidlineError

if TYPE_CHECKING:
    from laidline_stream.rtp import RtpOptions


def add_rtp_options(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--sdp", type=Path, metavar="FILE", help="an SDP file with RTP payload types or SRTP keys"
    )
    parser.add_argument(
        "--payload-type",
        action="append",
        default=[],
        metavar="N=FORMAT",
        help="name an RTP payload type, as in 97=opus or 118=L16/16000 (repeatable)",
    )


def add_allow_option(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--allow",
        action="append",
        default=[],
        metavar="CIDR",
        help="accept audio from these senders, as in 10.0.0.0/24 (repeatable; needed off loopback)",
    )


def rtp_options(args: argparse.Namespace) -> RtpOptions:
    from laidline_stream.rtp import RtpOptions
    from laidline_stream.rtp.sdp import MAX_SDP_CHARS

    payload_types: dict[int, str] = {}
    for text in args.payload_type:
        number, _, name = map(str.strip, text.partition("="))
        if not (number.isdecimal() and len(number) <= 3 and name):
            raise LaidlineError(f"--payload-type takes N=FORMAT, as in 97=opus; got {text!r}")
        if payload_types.setdefault(int(number), name) != name:
            raise LaidlineError(f"--payload-type names type {number} twice")
    options = RtpOptions(None, payload_types)
    if args.sdp is None:
        return options
    with args.sdp.open(encoding="utf-8", errors="replace") as file:
        sdp = file.read(MAX_SDP_CHARS + 1)
    if "\0" in sdp:
        raise LaidlineError(f"{args.sdp}: not UTF-8 text; save the SDP as UTF-8")
    try:
        return RtpOptions(sdp, payload_types)
    except LaidlineError as error:
        raise LaidlineError(f"{args.sdp}: {error}") from None
