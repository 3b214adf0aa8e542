"""Finished work on disk, so that an interrupted run resumes and a changed one is done afresh."""

import functools
import hashlib
import json
import zlib
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import laidline_codecs
import laidline_stream
from laidline_sims.workers import Workers
from laidline_stream.base.errors import LaidlineError

Record = dict[str, Any]
Progress = Callable[[int, int], None]  # tasks done, and tasks in all

_TRIAL_CODE = (
    *(f"{name}.py" for name in ("clips", "listening", "path", "sound")),
    *(f"matrix/{name}.py" for name in ("forgeries", "outcome", "quality", "rehearing", "trial")),
    *(f"null/{name}.py" for name in ("call", "signals")),
)


def digest(value: object) -> str:
    return hashlib.sha256(ascii(value).encode()).hexdigest()[:20]


def files_digest(files: Iterable[Path]) -> str:
    return digest([zlib.crc32(file.read_bytes()) for file in files])


@functools.cache
def build_digest(carrier: str, weights: str | None) -> str:
    """Names the code and weights that a result depends on."""
    stream, sims = Path(laidline_stream.__file__).parent, Path(__file__).parent
    layers = "base", "audio", "payload", "carriers", "marking", "reading"
    files = [
        *_files(stream, "*.py", *(f"{layer}/*.py" for layer in layers)),
        *_files(stream / "carriers", "speech/*.*", f"{carrier}/*.py", f"{carrier}/weights/*.*"),
        *_files(Path(laidline_codecs.__file__).parent, "*.py"),
        *_files(sims, "stages/*.py", "forgery/*.py", *_TRIAL_CODE),
        *(_files(Path(weights), "*") if weights else ()),
    ]
    return files_digest(files)


def _files(folder: Path, *patterns: str) -> list[Path]:
    return [file for pattern in patterns for file in sorted(folder.glob(pattern)) if file.is_file()]


def check_build(carrier: str, weights: str | None, expected: str) -> None:
    if build_digest(carrier, weights) != expected:
        raise LaidlineError(
            f"the code or {carrier} weights here are not those that the run was started with"
        )


def records_for[Task](
    function: Callable[[Task], Record],
    tasks: Sequence[Task],
    journal: Path,
    workers: Workers,
    progress: Progress,
) -> list[Record]:
    """A record for each task, in order: from the journal, or else computed and appended to it.

    A task's `repr` must name all that its record depends on. Other tasks' records are kept.
    """
    names = [digest(task) for task in tasks]
    wanted = set(names)
    found = {record["task"]: record for record in _read(journal) if record["task"] in wanted}
    todo = [task for task, name in zip(tasks, names, strict=True) if name not in found]
    progress(len(found), len(tasks))
    if todo:
        with journal.open("a", encoding="ascii", buffering=1) as lines:
            if lines.tell():
                lines.write("\n")  # in case the last run was cut off in mid-line
            for task, record in workers.map(function, todo):
                line = json.dumps({"task": digest(task), **record}, separators=(",", ":"))
                lines.write(line + "\n")
                found[digest(task)] = json.loads(line)
                progress(len(found), len(tasks))
    return [found[name] for name in names]


def _read(journal: Path) -> Iterator[Record]:
    with suppress(FileNotFoundError), journal.open("rb") as lines:
        for line in lines:
            with suppress(ValueError):
                record = json.loads(line)
                if isinstance(record, dict) and isinstance(record.get("task"), str):
                    yield record


def write_document(path: Path, kind: str, version: int, content: Record) -> None:
    scratch = path.with_name(f".{path.name}.partial")
    scratch.write_text(json.dumps({"format": kind, "version": version, **content}, indent=1) + "\n")
    scratch.replace(path)


def read_document[Shape](path: Path, kind: str, version: int, shape: type[Shape]) -> Shape:
    """As the dataclass `shape`, with every value checked against its annotation."""
    from pydantic import ConfigDict, TypeAdapter, ValidationError

    try:
        content = json.loads(path.read_bytes())
    except ValueError, RecursionError:
        content = None
    if not isinstance(content, dict) or content.get("format") != kind:
        raise LaidlineError(f"{path}: not a {kind} file")
    if content.get("version") != version:
        raise LaidlineError(f"{path}: is not version {version}; upgrade laidline-stream")
    # Only a wrapper passes its settings on to plain dataclasses.
    adapter = TypeAdapter(list[shape], config=ConfigDict(allow_inf_nan=False))  # type: ignore[valid-type]
    try:
        checked: Shape = adapter.validate_python([content])[0]
    except ValidationError as error:
        fault = error.errors()[0]
        place = ".".join(map(str, fault["loc"][1:])) or "the top"
        raise LaidlineError(f"{path}: is damaged (at {place}: {fault['msg']})") from None
    return checked
