"""Runs a plan's trials and gathers them into results."""

from collections.abc import Sequence
from importlib.metadata import version
from pathlib import Path
from typing import Any

from laidline_sims.corpus import JOURNAL
from laidline_sims.journal import Progress, Record, records_for
from laidline_sims.matrix.cell import OUTCOMES, Cell
from laidline_sims.matrix.goals import EventName
from laidline_sims.matrix.outcome import run_trial
from laidline_sims.matrix.plan import Plan
from laidline_sims.matrix.results import Cut, Results, Table
from laidline_sims.matrix.spec import Spec
from laidline_sims.matrix.trial import Trial
from laidline_sims.workers import Workers


def run_matrix(
    plan: Plan,
    folder: Path,
    workers: Workers | None = None,
    progress: Progress = lambda done, total: None,
) -> Results:
    """Trials already in `folder`'s journal are not run again."""
    folder.mkdir(parents=True, exist_ok=True)
    spec, trials = plan.spec, plan.trials()
    records = records_for(run_trial, trials, folder / JOURNAL, workers or Workers(), progress)
    plan.save(folder)  # only now, so that an interrupted run leaves the last one's replays alone
    notes = []
    if spec.quality and "pesq_wb" not in plan.setups[0].quality:
        notes.append("PESQ was not measured: `pip install 'laidline-stream[pesq]'` (it compiles).")
    if weights := plan.setups[0].weights:
        notes.append(f"Run with the weights in {Path(weights).name}, not the default ones.")
    return Results(
        title=spec.title,
        release=version("laidline-stream"),
        part=plan.setups[0].places.part,
        seed=spec.seed,
        tables=[
            _table(spec, trials[first], records[first : first + spec.trials])
            for first in range(0, len(trials), spec.trials)
        ],
        skipped=list(plan.skipped),
        not_run=list(plan.not_run),
        notes=notes,
    )


def _table(spec: Spec, trial: Trial, records: Sequence[Record]) -> Table:
    seconds = trial.seconds
    cells = []
    for index, row in enumerate(spec.rows):
        outcomes = [record["outcomes"][index] for record in records]
        lists: dict[str, Any] = {
            name: [outcome[name] for outcome in outcomes] if name in outcomes[0] else None
            for name in OUTCOMES
        }
        cells.append(Cell(row, row.turns.speech_seconds if row.turns else seconds, **lists))
    asked: dict[EventName, tuple[float, ...]] = {
        "presence": spec.presence_by,
        "payload": (*spec.payload_by, seconds),
    }
    if cells[0].has("verified"):
        asked["verified"] = spec.verified_by
    deadlines = {
        event: sorted({by for by in times if by <= seconds} or {seconds})
        for event, times in asked.items()
    }
    cuts = [
        Cut(clip=r["clip"], start=r["start"], id=r["id"], quality=r["quality"]) for r in records
    ]
    setup = trial.setup
    return Table(setup.carrier, seconds, setup.build, deadlines, cuts, cells, setup.strength)
