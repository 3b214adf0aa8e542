"""Measure which marks survive which phone paths, how fast they read, and why the rest fail."""

import argparse
import shlex
from pathlib import Path

from laidline_stream.base.errors import LaidlineError
from laidline_stream.carriers import NAMES
from laidline_stream.cli.campaigns import add_campaign_options, progress, workers
from laidline_stream.cli.main import PROGRAM, printable, say

FAILED = 1


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "spec",
        nargs="?",
        default="quick",
        metavar="SPEC.toml",
        help="a matrix file, or one of quick (the default), full, verified, strengths, audioseal",
    )
    add_campaign_options(parser, out="matrix-results")
    parser.add_argument(
        "--strict",
        action="store_true",
        help="exit 1 if a goal is missed or its path not run, or a payload is wrong",
    )
    changes = parser.add_argument_group("changes to the spec")
    changes.add_argument("--trials", type=int, metavar="N", help="trials a cell")
    changes.add_argument(
        "--only", action="append", metavar="NAME", help="run just this path (repeatable)"
    )
    changes.add_argument("--seed", type=int, metavar="N")
    changes.add_argument("--part", help="of the corpus's split.tsv, or all (default: test)")
    changes.add_argument("--carrier", action="append", choices=NAMES, help="repeatable")
    changes.add_argument(
        "--strength", action="append", type=float, metavar="0.3..1", help="repeatable, for a sweep"
    )
    others = parser.add_argument_group("other jobs")
    job = others.add_mutually_exclusive_group()
    job.add_argument(
        "--worst", action="store_true", help="search for the chains of stages that hurt most"
    )
    job.add_argument("--replay", metavar="NAME", help="write one path of the run in --out as WAVs")
    others.add_argument(
        "--trial", action="append", type=int, metavar="N", help="replay only this (repeatable)"
    )


def run(args: argparse.Namespace) -> int:
    if args.replay is not None:
        return _replay(args)
    if args.trial:
        raise LaidlineError("--trial picks what to --replay; for trials a cell, use --trials")

    from laidline_sims.matrix.plan import plan_matrix
    from laidline_sims.matrix.results import Results
    from laidline_sims.matrix.run import run_matrix
    from laidline_sims.matrix.spec import SHIPPED, Spec, load_spec
    from laidline_sims.matrix.worst import worst_paths
    from laidline_sims.report.files import REPORT, write_reports
    from laidline_sims.report.terminal import print_results

    file = SHIPPED.get(args.spec, Path(args.spec))
    changes = {
        "trials": args.trials,
        "seed": args.seed,
        "part": args.part,
        "carriers": args.carrier and tuple(dict.fromkeys(args.carrier)),
        "strength": args.strength and tuple(dict.fromkeys(args.strength)),
    }
    spec = load_spec(file, **{k: v for k, v in changes.items() if v is not None})
    if args.only:
        spec = spec.only(args.only)
    pool = workers(args)

    def measure(spec: Spec, subfolder: str = "") -> Results:
        plan = plan_matrix(
            spec, args.corpus, file.parent, args.weights and Path(args.weights), args.device
        )
        with progress(subfolder or spec.title) as advance:
            return run_matrix(plan, args.out / subfolder, pool, advance)

    results = measure(worst_paths(spec, measure) if args.worst else spec)
    write_reports(results, args.out)
    print_results(results)
    print(f"Report: {printable(str(args.out / REPORT))}")
    return FAILED if args.strict and not results.passes else 0


def _replay(args: argparse.Namespace) -> int:
    from laidline_sims.matrix.replay import replay

    for made in replay(args.out, args.replay, args.trial or ()):
        say(printable(made.outcome))  # apart from the commands, which can be piped to a shell
        print(printable(shlex.join([PROGRAM, "detect", *made.arguments])), flush=True)
    return 0
