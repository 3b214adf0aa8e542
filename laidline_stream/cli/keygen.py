"""Make a key file, readable by its owner alone. An existing file is never overwritten."""

import argparse

from laidline_stream.cli.main import printable
from laidline_stream.payload import MAX_ISSUER
from laidline_stream.payload.keys import Key


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("keyfile", metavar="KEYFILE")
    parser.add_argument(
        "--issuer", type=int, required=True, metavar="N", help=f"public, from 0 to {MAX_ISSUER}"
    )
    parser.add_argument("--name", metavar="TEXT", help="what events call this key")


def run(args: argparse.Namespace) -> int:
    key = Key.generate(args.issuer, args.name)
    key.save(args.keyfile)
    print(f"Wrote {printable(args.keyfile)}: issuer {key.issuer}, fingerprint {key.fingerprint}.")
    print("It is a shared secret: whoever can verify this issuer's marks can also make them.")
    return 0
