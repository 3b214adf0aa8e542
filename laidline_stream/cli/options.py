"""Options that several commands share."""

import argparse
from pathlib import Path
from typing import Any

from laidline_stream.base.errors import LaidlineError
from laidline_stream.carriers import DEVICES, NAMES
from laidline_stream.marking import LEAST_STRENGTH, checked_strength
from laidline_stream.payload.keys import Key
from laidline_stream.reading.settings import LIVE_MAX_AGE, checked_max_age


def _max_age(text: str) -> float | None:
    try:
        return None if text.strip().lower() == "off" else checked_max_age(float(text))
    except ValueError, LaidlineError:
        raise argparse.ArgumentTypeError(f"takes seconds over 0, or off; got {text!r}") from None


def _strength(text: str) -> float:
    try:
        return checked_strength(float(text))
    except ValueError, LaidlineError:
        raise argparse.ArgumentTypeError(f"takes {LEAST_STRENGTH} to 1; got {text!r}") from None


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
    parser.add_argument("--key-dir", type=Path, metavar="DIR", help="also hold each *.key in DIR")
    parser.add_argument(
        "--trust",
        action="append",
        default=[],
        type=Path,
        metavar="CARD",
        help="with no key, send this card's issuer the audio that bears its mark, to have it "
        "verified (repeatable)",
    )
    parser.add_argument(
        "--max-age",
        type=_max_age,
        default=argparse.SUPPRESS,
        metavar="SECONDS|off",
        help=f"older speech is `replayed` (default: {LIVE_MAX_AGE:g} on live network calls, "
        "and off elsewhere)",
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


def load_keys(args: argparse.Namespace) -> list[Key]:
    found = sorted(p for p in args.key_dir.iterdir() if p.suffix == ".key") if args.key_dir else []
    return [Key.load(path) for path in (*args.key, *found)]


def reading_options(args: argparse.Namespace) -> dict[str, Any]:
    """Keyword arguments for `StreamSet` and `Pipeline`. `max_age` is there only if it was given."""
    names = ("carrier", "weights", "device", "plain_bits", "max_age")
    options = {name: getattr(args, name) for name in names if name in args}
    if args.trust:
        from laidline_stream.proof.trust import Trust

        options["trust"] = Trust(*args.trust)
    return {"keys": load_keys(args), **options}


def add_strength_option(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--strength",
        type=_strength,
        default=1.0,
        metavar=f"{LEAST_STRENGTH}..1",
        help="a weaker mark is quieter, and slower to read (default: 1)",
    )


def add_marking_options(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--key", required=True, metavar="KEYFILE", help="the issuer's key")
    parser.add_argument("--carrier", choices=NAMES, default="ripple", help="default: ripple")
    add_strength_option(parser)
    add_model_options(parser)


def marking_options(args: argparse.Namespace) -> dict[str, Any]:
    """Keyword arguments for `Marker`."""
    chosen = {name: getattr(args, name) for name in ("carrier", "weights", "device", "strength")}
    return {"key": Key.load(args.key), **chosen}
