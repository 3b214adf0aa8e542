"""Speed of the full matrix and the null campaign, and how the matrix scales over two workers."""

import os

os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")

import tempfile
import time
from dataclasses import replace
from pathlib import Path

from laidline_sims.matrix.outcome import run_trial
from laidline_sims.matrix.plan import plan_matrix
from laidline_sims.matrix.run import run_matrix
from laidline_sims.matrix.spec import SHIPPED, load_spec
from laidline_sims.null.call import run_call
from laidline_sims.null.campaign import plan_campaign
from laidline_sims.workers import Workers, usable_cores


def real_time_factor(function, tasks, audio_seconds):
    start = time.process_time()
    for task in tasks:
        function(task)
    return audio_seconds / (time.process_time() - start)


def trials_a_second(plan, workers):
    """Once every worker has finished a trial, so that starting Python is left out."""
    finished = []
    with tempfile.TemporaryDirectory() as folder:
        run_matrix(plan, Path(folder), Workers(workers), lambda *_: finished.append(time.time()))
    steady = finished[2 * workers : len(finished) - workers + 1]
    return (len(steady) - 1) / (steady[-1] - steady[0])


def main():
    spec = replace(load_spec(SHIPPED["full"]), trials=3, quality=False)
    full = plan_matrix(spec)
    warm_up, *trials = full.trials()
    run_trial(warm_up)
    paths = len(full.spec.rows)
    lengths = [
        row.turns.count * (row.turns.seconds + row.turns.pause) if row.turns else trial.seconds
        for trial in trials
        for row in full.spec.rows
    ]
    matrix = real_time_factor(run_trial, trials, sum(lengths))
    calls = plan_campaign(1).calls
    null = real_time_factor(run_call, calls, sum(call.seconds for call in calls))

    print("| Job | Speed |\n|---|---|")
    print(
        f"| Full matrix, {paths} paths, without quality scores | {matrix:.0f}x real time a core |"
    )
    print(f"| Null campaign, one call-hour | {null:.0f}x real time a core |")
    if usable_cores() > 1:
        small = plan_matrix(replace(spec, rows=spec.rows[:2], trials=48))
        gain = trials_a_second(small, 2) / trials_a_second(small, 1)
        print(f"| Matrix on two workers, start-up aside | {gain:.2f}x one worker |")


if __name__ == "__main__":
    main()
