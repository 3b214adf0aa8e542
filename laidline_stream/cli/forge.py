"""Try to forge marks without the key, and measure what genuine calls get. Prints Markdown."""

import argparse
from pathlib import Path

from laidline_stream.base.errors import LaidlineError
from laidline_stream.marking import checked_strength


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("tables", nargs="*", metavar="TABLE", help="such as genuine or forgeries (default: all)")
    add("--corpus", type=Path, metavar="DIR", help="your speech (default: the bundled clips)")
    add("--part", help="of the corpus's split.tsv")
    add("--trials", type=int, default=200, metavar="N", help="a row, or fewer in some tables (200)")
    add("--strength", type=float, default=1.0, help="of the mark (1)")
    add("--seed", type=int, default=0, metavar="N")
    add("--workers", type=int, metavar="N", help="processes (default: one a core)")
    add("--weights", metavar="DIR", help="retrained ripple networks")


def run(args: argparse.Namespace) -> int:
    from laidline_sims.corpus import audio_files
    from laidline_sims.forgery.campaign import TABLES, run_table
    from laidline_sims.forgery.trials import Material
    from laidline_sims.path import unknown
    from laidline_sims.workers import Workers, usable_cores
    from laidline_stream.samples import speech_paths

    for name in args.tables:
        if name not in TABLES:
            raise unknown("table", name, TABLES)
    if args.trials < 1 or args.seed < 0 or (args.workers is not None and args.workers < 1):
        raise LaidlineError("--trials and --workers are 1 or more, and --seed is 0 or more")
    files = speech_paths()
    if args.corpus:
        folders = [args.corpus / name for name in ("speech", "tts")]
        folders = [folder for folder in folders if folder.is_dir()] or [args.corpus]
        listed = audio_files(args.corpus, args.part)
        files = [file for file in listed if any(map(file.is_relative_to, folders))]
    if len(files) < 2:
        raise LaidlineError("a forger needs other speech: give at least two recordings")
    strength = checked_strength(args.strength)
    material = Material(tuple(map(str, files)), args.seed, args.weights, strength)
    for name in args.tables or TABLES:
        for line in run_table(name, material, args.trials, Workers(args.workers or usable_cores())):
            print(line, flush=True)
        print()
    return 0
