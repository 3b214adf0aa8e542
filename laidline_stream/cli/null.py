"""Count false alarms on unmarked speech, music and line signals, sent through phone paths."""

import argparse
from pathlib import Path

from laidline_stream.base.errors import LaidlineError
from laidline_stream.carriers import NAMES
from laidline_stream.cli.campaigns import add_campaign_options, progress, workers
from laidline_stream.cli.main import printable

TAIL = "tail.png"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--hours", type=float, default=1.0, help="call-hours to read (default: 1)")
    add_campaign_options(parser, out="null-results")
    parser.add_argument(
        "--path", action="append", default=[], help="use this path (repeatable), not the usual mix"
    )
    parser.add_argument("--carrier", choices=NAMES, default="ripple", help="default: ripple")
    parser.add_argument("--seed", type=int, default=0, metavar="N", help="default: 0")
    parser.add_argument(
        "--replay", type=int, metavar="CALL", help="write this call as a WAV, and read nothing"
    )


def run(args: argparse.Namespace) -> int:
    from laidline_sims.listening import write_as_heard
    from laidline_sims.null.call import call_audio
    from laidline_sims.null.campaign import plan_campaign, run_campaign
    from laidline_sims.report.null import describe, plot_tail

    pool = workers(args)
    weights = args.weights and Path(args.weights)
    campaign = plan_campaign(
        args.hours, args.corpus, args.path, args.seed, args.carrier, weights, args.device
    )
    if args.replay is not None:
        if not 0 <= args.replay < len(campaign.calls):
            raise LaidlineError(f"calls run from 0 to {len(campaign.calls) - 1}, not {args.replay}")
        args.out.mkdir(parents=True, exist_ok=True)
        file = args.out / f"call-{args.replay}.wav"
        write_as_heard(file, call_audio(campaign.calls[args.replay]))
        print(printable(str(file)))
        return 0
    with progress("Null campaign") as advance:
        findings = run_campaign(campaign, args.out, pool, advance)
    findings.save(args.out)
    plot_tail(findings, args.out / TAIL)
    for line in (*describe(findings), "", f"Tail plot: {args.out / TAIL}"):
        print(printable(line))
    return 0
