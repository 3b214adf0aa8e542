"""From a spec and a corpus to a list of trials. All that can be refused is refused here."""

import itertools
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Self

import numpy as np

from laidline_codecs import MissingLibrary
from laidline_sims.clips import Clip, Skipped, measure
from laidline_sims.corpus import EVERY_PART, MissingAudio, audio_files, find_split
from laidline_sims.journal import build_digest, digest, read_document, write_document
from laidline_sims.matrix.forgeries import Course
from laidline_sims.matrix.quality import available_measures
from laidline_sims.matrix.results import NotRun
from laidline_sims.matrix.spec import BINDING_CARRIER, Row, Spec, located
from laidline_sims.matrix.trial import Places, Setup, Trial
from laidline_stream.base.errors import LaidlineError
from laidline_stream.carriers import Models
from laidline_stream.samples import speech_paths

FILE, FORMAT, VERSION = "plan.json", "laidline-stream-matrix-plan", 1
_NOT_SPEECH = ("music", "noise", "rir")  # folders of a corpus that paths draw on


@dataclass(frozen=True, slots=True)
class Plan:
    spec: Spec  # without the rows in `not_run`
    setups: tuple[Setup, ...]
    clips: tuple[Clip, ...]
    skipped: tuple[Skipped, ...]
    not_run: tuple[NotRun, ...]

    def trials(self) -> list[Trial]:
        trials = []
        for setup in self.setups:
            for seconds in self.spec.seconds:
                clips = [clip for clip in self.clips if clip.seconds >= seconds]
                for n in range(self.spec.trials):
                    # The clip before, so that more trials leave all but the first as they were.
                    other = clips[(n - 1) % len(clips)] if setup.forges else None
                    trials.append(Trial(setup, n, clips[n % len(clips)], seconds, other))
        return trials

    def save(self, folder: Path) -> None:
        write_document(folder / FILE, FORMAT, VERSION, asdict(self))

    @classmethod
    def load(cls, folder: Path) -> Self:
        return read_document(folder / FILE, FORMAT, VERSION, cls)


def plan_matrix(
    spec: Spec,
    corpus: Path | None = None,
    spec_folder: Path = Path(),
    weights: Path | None = None,
    device: str = "auto",
) -> Plan:
    """`corpus` is a folder or one recording; by default, the bundled speech."""
    place = (corpus or speech_paths()[0].parent).absolute()
    folder = place if place.is_dir() else place.parent
    part = spec.part or ("test" if corpus and place.is_dir() and find_split(place) else EVERY_PART)
    places = Places(str(folder), part, str(spec_folder.absolute()))
    spec, not_run, recordings, forges = _check_paths(replace(spec, part=part), places)
    weights_folder = str(weights.absolute()) if weights else None
    setups = []
    for name, strength in itertools.product(spec.carriers, spec.strength):
        Models(name, weights, device, shares_weights=len(spec.carriers) > 1).for_marking()
        setups.append(
            Setup(
                carrier=name,
                weights=weights_folder,
                device=device,
                build=build_digest(name, weights_folder),
                seed=spec.seed,
                places=places,
                paths=tuple(row.path for row in spec.rows),
                turns=tuple(row.turns for row in spec.rows),
                forges=forges,
                strength=strength,
                max_age=spec.max_age,
                recordings=recordings,
                oracle=spec.oracle,
                wrong_key=spec.wrong_key,
                quality=available_measures() if spec.quality else (),
            )
        )
    files = [
        f for f in audio_files(place, part) if f.relative_to(folder).parts[0] not in _NOT_SPEECH
    ]
    clips, skipped = _choose_clips(files, folder, spec)
    return Plan(spec, tuple(setups), clips, skipped, not_run)


def _check_paths(spec: Spec, places: Places) -> tuple[Spec, tuple[NotRun, ...], str, bool]:
    used: set[str] = set()

    def fill(key: str, value: str) -> str:
        value = places.fill(key, value)
        if key == "file" and Path(value).exists():
            used.add(value)
        return value

    rows, not_run, forges = [], [], False
    for row in spec.rows:
        try:
            with located(f"path {row.name!r}"):
                course = Course(row.path, fill)
                _check_forgeries(course, row, spec)
            forges |= bool(course.attacks)
            rows.append(row)
        except (MissingLibrary, MissingAudio) as error:
            if not spec.skip_missing:
                raise
            reason = str(error).removeprefix(f"path {row.name!r}: ")
            not_run.append(NotRun(row.name, reason.replace(places.corpus, "{corpus}"), row.goals))
    if not rows:
        raise LaidlineError(f"no path can be run: {not_run[0].reason}")
    files = [
        file for place in sorted(used) for file in sorted([Path(place), *Path(place).rglob("*")])
    ]
    files += filter(None, (find_split(Path(place)) for place in sorted(used)))
    recordings = digest(
        [(f.name, f.stat().st_size, f.stat().st_mtime) for f in files if f.is_file()]
    )
    return replace(spec, rows=tuple(rows)), tuple(not_run), recordings, forges


def _check_forgeries(course: Course, row: Row, spec: Spec) -> None:
    if course.is_forged and spec.carriers != (BINDING_CARRIER,):
        raise LaidlineError(f"only {BINDING_CARRIER} can tell a forgery; run it alone")
    if course.attacks and row.turns:
        raise LaidlineError("of the forgeries, only `replay` can be made of turns")
    course.check_fits(min(spec.seconds))


def _choose_clips(
    files: list[Path], corpus: Path, spec: Spec
) -> tuple[tuple[Clip, ...], tuple[Skipped, ...]]:
    """Opens files in a seeded order, and only as many as the trials need."""
    clips, skipped, long_enough = [], [], 0
    shortest, longest = min(spec.seconds), max(spec.seconds)
    for index in np.random.default_rng(spec.seed).permutation(len(files)):
        clip = measure(files[index], corpus)
        if isinstance(clip, Skipped):
            skipped.append(clip)
        elif clip.seconds < shortest:
            skipped.append(Skipped(clip.name, f"it lasts {clip.seconds:.2f} s, under {shortest:g}"))
        else:
            clips.append(clip)
            long_enough += clip.seconds >= longest
            if long_enough == spec.trials:
                break
    if not long_enough:
        example = "".join(f" ({entry.name}: {entry.reason})" for entry in skipped[:1])
        raise LaidlineError(
            f"{corpus}: no readable speech lasts {longest:g} s{example}; "
            "for short recordings, lower `seconds`"
        )
    return tuple(clips), tuple(sorted(skipped, key=lambda entry: entry.name))
