"""Makes the audio of a matrix's trials again, sample for sample."""

import re
from collections.abc import Iterator, Sequence
from pathlib import Path

from laidline_sims.clips import measure
from laidline_sims.journal import check_build
from laidline_sims.listening import write_as_heard
from laidline_sims.matrix.plan import Plan
from laidline_sims.matrix.trial import mark, send
from laidline_sims.path import unknown
from laidline_stream.base.errors import LaidlineError


def replay(folder: Path, name: str, numbers: Sequence[int] = ()) -> Iterator[tuple[Path, Path]]:
    """Write the path `name`'s trials (by default, all); yield each WAV with its key file."""
    plan = Plan.load(folder)
    names = [row.name for row in plan.spec.rows]
    if name not in names:
        raise unknown("path", name, names)
    for number in numbers:
        if not 0 <= number < plan.spec.trials:
            raise LaidlineError(f"trials run from 0 to {plan.spec.trials - 1}, not {number}")
    index = names.index(name)
    slug = re.sub(r"[^a-z0-9.]+", "-", name.lower()).strip("-.")[:60]
    out = folder / "replay"
    out.mkdir(exist_ok=True)
    key_file = out / f"seed-{plan.spec.seed}.key"
    if not key_file.exists():
        plan.setups[0].key().save(key_file)
    for trial in plan.trials():
        if numbers and trial.number not in numbers:
            continue
        setup, corpus = trial.setup, Path(trial.setup.places.corpus)
        check_build(setup.carrier, setup.weights, setup.build)
        if measure(corpus / trial.clip.name, corpus) != trial.clip:
            raise LaidlineError(f"{corpus / trial.clip.name}: has changed or gone since the run")
        heard = send(trial, mark(trial), setup.paths[index])
        file = out / f"{index + 1}-{slug}-{setup.carrier}-{trial.seconds:g}s-{trial.number}.wav"
        write_as_heard(file, heard)
        yield file, key_file
