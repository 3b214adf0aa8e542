"""Finds audio files, and the part of a corpus that `split.tsv` puts them in."""

import csv
import os
import re
import unicodedata
from collections.abc import Iterator
from pathlib import Path

from laidline_stream.base.errors import LaidlineError

_AUDIO = re.compile(
    r"\.(aac|aiff?|amr|au|caf|flac|m4a|mka|mp[34]|og[ag]|opus|sph|w64|wav|webm|wma)", re.I
)
_SPLIT = "split.tsv"
EVERY_PART = "all"
JOURNAL = "journal.jsonl"


class MissingAudio(LaidlineError):
    """A file or folder that is not there, or holds no audio."""


def typed_path(text: str) -> Path:
    """With `~` expanded. Unlike `Path.expanduser`, this leaves a name such as `~a.wav` alone."""
    return Path(os.path.expanduser(text))  # noqa: PTH111


def audio_files(place: Path, part: str | None = None) -> list[Path]:
    """The file `place`, or the audio files under that folder, in a fixed order."""
    if not place.exists():
        raise MissingAudio(f"{place}: no such file or folder")
    files = sorted(_walk(place, set())) if place.is_dir() else [place]
    if part is not None and part != EVERY_PART:
        chosen = _files_in_part(place, part.lower())
        files = [file for file in files if _composed(file.absolute()) in chosen]
    if not files:
        raise MissingAudio(f"{place}: no audio files" + (f" in part {part!r}" if part else ""))
    return files


def _walk(folder: Path, seen: set[Path]) -> Iterator[Path]:
    """Follows links, once. A run's own folder is left out: its replays are marked."""
    if folder.resolve() in seen or (seen and (folder / JOURNAL).exists()):
        return
    seen.add(folder.resolve())
    for entry in sorted(folder.iterdir()):
        if entry.name.startswith("."):
            continue
        if entry.is_dir():
            yield from _walk(entry, seen)
        elif _AUDIO.fullmatch(entry.suffix):
            yield entry


def find_split(place: Path) -> Path | None:
    """The `split.tsv` in `place`, or the nearest one above it that lists any of its files."""
    place = place.absolute()
    inside = _composed(place)
    for folder in (place, *place.parents):
        split = folder / _SPLIT
        if split.is_file() and (
            folder == place or any(file.is_relative_to(inside) for file, _ in _read_split(split))
        ):
            return split
    return None


def _composed(file: Path) -> Path:
    """macOS spells an accented letter in a name as two characters, and others as one."""
    return Path(unicodedata.normalize("NFC", str(file)))


def _read_split(split: Path) -> list[tuple[Path, str]]:
    """Each row's file and part."""
    with split.open(encoding="utf-8-sig", errors="replace", newline="") as lines:
        table = csv.DictReader(lines, delimiter="\t", restval="")
        table.fieldnames = [name.strip().lower() for name in table.fieldnames or ()]
        if not {"file", "part"} <= set(table.fieldnames):
            return []
        rows = ((row["file"].strip().replace("\\", "/"), row["part"].strip()) for row in table)
        return [(_composed(split.parent / file), part.lower()) for file, part in rows if file]


def _files_in_part(place: Path, part: str) -> set[Path]:
    split = find_split(place)
    if split is None:
        raise LaidlineError(f"{place}: part {part!r} needs a {_SPLIT} that lists these files")
    parts: dict[Path, str] = {}
    for file, its_part in _read_split(split):
        if "\ufffd" in str(file):
            raise LaidlineError(f"{split}: {file.name!r} is not UTF-8; save the table as UTF-8")
        if parts.setdefault(file, its_part) != its_part:
            raise LaidlineError(f"{split} puts {file} in both {parts[file]!r} and {its_part!r}")
    if not parts:
        raise LaidlineError(f"{split}: needs UTF-8, tab-separated columns `file` and `part`")
    if part not in parts.values():
        listed = ", ".join(sorted(set(parts.values())))
        raise LaidlineError(f"{split} has no part {part!r}; it has {listed}")
    return {file for file, its_part in parts.items() if its_part == part}
