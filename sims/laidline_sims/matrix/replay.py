"""Makes the audio of a matrix's trials again, sample for sample, or refuses."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from laidline_sims.clips import measure
from laidline_sims.journal import check_build
from laidline_sims.listening import checksum_as_heard, write_as_heard
from laidline_sims.matrix.plan import Plan
from laidline_sims.matrix.results import FILE, Results
from laidline_sims.matrix.trial import Setup, mark, send
from laidline_sims.path import unknown
from laidline_stream.base.errors import LaidlineError
from laidline_stream.carriers import Models


@dataclass(frozen=True, slots=True)
class Replayed:
    outcome: str
    arguments: list[str]  # for `detect`, from any folder


def replay(folder: Path, name: str, numbers: Sequence[int] = ()) -> Iterator[Replayed]:
    """Write the path `name`'s trials (by default, all) of the last run that finished."""
    folder = folder.absolute()
    if not (folder / FILE).exists():
        raise LaidlineError(f"{folder}: holds no finished run to replay; name one with --out")
    results = Results.load(folder)
    names = [cell.row.name for cell in results.tables[0].cells]
    if name not in names:
        raise unknown("path", name, names)
    index, count = names.index(name), len(results.tables[0].trials)
    for number in numbers:
        if not 0 <= number < count:
            raise LaidlineError(f"trials run from 0 to {count - 1}, not {number}")
    if not results.tables[0].cells[index].checksum:
        raise LaidlineError(f"{folder}: was written by an earlier release; run the matrix again")
    plan = Plan.load(folder)
    trials = plan.trials()
    if [row.name for row in plan.spec.rows] != names or len(trials) != count * len(results.tables):
        raise LaidlineError(f"{folder}: its plan is not that of its results; run the matrix again")
    slug = re.sub(r"[^a-z0-9.]+", "-", name.lower()).strip("-.")[:60]
    out = folder / "replay"
    for position, trial in enumerate(trials):
        if numbers and trial.number not in numbers:
            continue
        table, setup = results.tables[position // count], trial.setup
        cell, corpus = table.cells[index], Path(setup.places.corpus)
        check_build(setup.carrier, setup.weights, setup.build)
        if measure(corpus / trial.clip.name, corpus) != trial.clip:
            raise LaidlineError(f"{corpus / trial.clip.name}: has changed or gone since the run")
        heard = send(trial, mark(trial, setup.turns[index]), setup.paths[index]).heard
        if not cell.checksum or checksum_as_heard(heard) != cell.checksum[trial.number]:
            raise LaidlineError(
                f"trial {trial.number} of {name!r} no longer gives the audio that was read: a "
                "recording or codec library that it uses has changed; run the matrix again"
            )
        out.mkdir(exist_ok=True)
        key_file = out / f"seed-{setup.seed}.key"
        if not key_file.exists():
            setup.key().save(key_file)
        kind = setup.carrier + f"-{setup.strength:g}" * (setup.strength != 1)
        file = out / f"{index + 1}-{slug}-{kind}-{trial.seconds:g}s-{trial.number}.wav"
        write_as_heard(file, heard)
        arguments = [str(file), "--key", str(key_file), *_model_arguments(setup)]
        if cell.times("replayed")[trial.number] is not None:
            arguments += ["--max-age", f"{setup.max_age:g}"]
        where = f"Trial {trial.number} ({table.place})"
        yield Replayed(f"{where}: {cell.outcome(trial.number)}", arguments)


def _model_arguments(setup: Setup) -> list[str]:
    arguments = ["--carrier", setup.carrier]
    if setup.device != "auto":
        arguments += ["--device", setup.device]
    try:
        Models(setup.carrier, setup.weights, setup.device).for_marking()
    except LaidlineError:  # the run's folder of weights was for its other carrier
        return arguments
    return [*arguments, "--weights", setup.weights] if setup.weights else arguments
