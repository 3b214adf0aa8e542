"""List, rotate or revoke the keys that sign reports and answers. Running servers follow at once."""

import argparse
from pathlib import Path

from laidline_stream.base.errors import LaidlineError
from laidline_stream.ledger.places import SIGNING_KEY_VARIABLE, signing_key_path
from laidline_stream.proof.signing import SigningKeys


def add_signing_key_option(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--signing-key",
        type=Path,
        metavar="FILE",
        help=f"signs reports and answers, and is made on first use (or set {SIGNING_KEY_VARIABLE}; "
        "default: in the state folder)",
    )


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "action",
        choices=("list", "rotate", "revoke"),
        help="rotate: what the old key signed still holds; revoke: it no longer does",
    )
    parser.add_argument("kid", nargs="?", metavar="KID", help="the key to revoke")
    add_signing_key_option(parser)


def run(args: argparse.Namespace) -> int:
    if (args.action == "revoke") != bool(args.kid):
        raise LaidlineError("give a KID with `revoke`, and only with it; `signing list` shows them")
    keys = SigningKeys(signing_key_path(args.signing_key))
    if args.action == "rotate":
        keys.rotate()
    elif args.action == "revoke":
        keys.revoke(args.kid)
    for number, key in enumerate(keys.all()):
        state = "revoked" if not key.secret else "retired" if number else "current"
        print(f"{key.kid}  {state}  made {key.made}")
    return 0
