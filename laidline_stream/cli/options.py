"""Options that several commands share."""

import argparse
from typing import Any

from laidline_stream.carriers import DEVICES, NAMES
from laidline_stream.payload.keys import Key


def add_model_options(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--weights", metavar="DIR", help="AudioSeal checkpoints, or retrained ripple networks"
    )
    parser.add_argument("--device", choices=DEVICES, default="auto", help="where AudioSeal runs")


def add_reading_options(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--key",
        action="append",
        default=[],
        metavar="KEYFILE",
        help="verify payloads under this key (repeatable); presence needs none",
    )
    parser.add_argument("--json", action="store_true", help="write one JSON object a line")
    parser.add_argument(
        "--carrier",
        action="append",
        choices=NAMES,
        help="read only this carrier (repeatable); by default, all whose weights are here",
    )
    parser.add_argument(
        "--plain-bits",
        action="store_true",
        help="also report the unauthenticated 16 bits of plain AudioSeal marks",
    )
    add_model_options(parser)


def reading_options(args: argparse.Namespace) -> dict[str, Any]:
    """Keyword arguments for `StreamSet` and `Pipeline`."""
    chosen = {name: getattr(args, name) for name in ("carrier", "weights", "device", "plain_bits")}
    return {"keys": [Key.load(path) for path in args.key], **chosen}


def add_marking_options(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--key", required=True, metavar="KEYFILE", help="the issuer's key")
    parser.add_argument("--carrier", choices=NAMES, default="ripple", help="default: ripple")
    add_model_options(parser)


def marking_options(args: argparse.Namespace) -> dict[str, Any]:
    """Keyword arguments for `Marker`."""
    chosen = {name: getattr(args, name) for name in ("carrier", "weights", "device")}
    return {"key": Key.load(args.key), **chosen}
