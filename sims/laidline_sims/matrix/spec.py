"""A matrix as its TOML file describes it."""

import itertools
import math
import re
import tomllib
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, fields
from pathlib import Path
from typing import Any, Self

from laidline_sims.path import unknown
from laidline_stream.base.errors import LaidlineError
from laidline_stream.carriers import NAMES

SHIPPED = {
    name: Path(__file__).with_name(f"{name}.toml") for name in ("quick", "full", "audioseal")
}
MAX_SPEC_BYTES = 1 << 20
MAX_ROWS = 2000
MAX_TRIALS = 100_000
MAX_SECONDS = 600

_GOAL = re.compile(r"(presence|payload) +(\d+(?:\.\d+)?) *% +by +(\d+(?:\.\d+)?) *s")
_PLACEHOLDER = re.compile(r"\{(\w*)\}")
_FILLED_BY_THE_RUN = ("corpus", "part")


@dataclass(frozen=True, slots=True)
class Goal:
    event: str
    percent: float
    by: float

    def __str__(self) -> str:
        return f"{self.event} {self.percent:g}% by {self.by:g} s"


@dataclass(frozen=True, slots=True)
class Row:
    """One path. The rows of a sweep share `sweep`, and differ in the `value` of `parameter`."""

    name: str
    path: str
    goals: tuple[Goal, ...] = ()
    sweep: str | None = None
    parameter: str | None = None
    value: str | None = None

    @classmethod
    def from_dict(cls, stored: dict[str, Any]) -> Self:
        return cls(**{**stored, "goals": tuple(Goal(**goal) for goal in stored["goals"])})


@dataclass(frozen=True, slots=True)
class Spec:
    rows: tuple[Row, ...]
    title: str = "Robustness matrix"
    trials: int = 100
    seconds: tuple[float, ...] = (10.0,)
    carriers: tuple[str, ...] = ("ripple",)
    part: str | None = None
    seed: int = 0
    presence_by: tuple[float, ...] = (1.5, 4.0)
    payload_by: tuple[float, ...] = (2.0, 4.0, 8.0)
    oracle: bool = True
    wrong_key: bool = True
    quality: bool = True
    skip_missing: bool = False

    def __post_init__(self) -> None:
        if not 1 <= self.trials <= MAX_TRIALS:
            raise LaidlineError(f"trials is from 1 to {MAX_TRIALS}, not {self.trials}")
        if self.seed < 0:
            raise LaidlineError(f"seed is 0 or more, not {self.seed}")
        for carrier in self.carriers:
            if carrier not in NAMES:
                raise unknown("carrier", carrier, NAMES)

    @classmethod
    def from_dict(cls, stored: dict[str, Any]) -> Self:
        values: dict[str, Any] = {k: tuple(v) if type(v) is list else v for k, v in stored.items()}
        values["rows"] = tuple(map(Row.from_dict, stored["rows"]))
        return cls(**values)


@contextmanager
def located(place: str) -> Iterator[None]:
    """Put `place` in front of any error's message."""
    try:
        yield
    except LaidlineError as error:
        raise type(error)(f"{place}: {error}") from None


def load_spec(file: Path) -> Spec:
    with located(str(file)), file.open("rb") as stream:
        data = stream.read(MAX_SPEC_BYTES + 1)
        if len(data) > MAX_SPEC_BYTES:
            raise LaidlineError(f"a matrix file has at most {MAX_SPEC_BYTES} bytes")
        try:
            return parse_spec(tomllib.loads(data.decode("utf-8-sig")))
        except UnicodeDecodeError:
            raise LaidlineError("not UTF-8 text, which TOML requires") from None
        except (tomllib.TOMLDecodeError, RecursionError) as error:
            raise LaidlineError(f"not TOML: {error}") from None


def parse_spec(table: dict[str, Any]) -> Spec:
    settings = _read_table(table, {**_SETTINGS, "path": _several(_of(dict, "a [[path]] table"))})
    rows: list[Row] = []
    for position, entry in enumerate(settings.pop("path", ()), 1):
        with located(f"[[path]] {position}"):
            rows += _rows(entry)
            if len(rows) > MAX_ROWS:
                raise LaidlineError(f"a matrix has at most {MAX_ROWS} paths, sweeps included")
    if not rows:
        raise LaidlineError('no paths; add a table such as [[path]] with path = "g711u"')
    [(name, count)] = Counter(row.name for row in rows).most_common(1)
    if count > 1:
        raise LaidlineError(f"{count} paths are named {name!r}; give each its own name")
    return Spec(tuple(rows), **settings)


def _rows(entry: dict[str, Any]) -> Iterator[Row]:
    readers = {"name": _text, "path": _path, "sweep": _sweep, "goals": _several(_goal)}
    given = _read_table(entry, readers)
    if "path" not in given:
        raise LaidlineError('needs a path, such as path = "amr-nb:12.2 > loss:5"')
    path, goals, sweep = given["path"], given.get("goals", ()), given.get("sweep", {})
    name = given.get("name", path)
    used = _PLACEHOLDER.findall(path)
    for parameter in used:
        if parameter not in (*sweep, *_FILLED_BY_THE_RUN):
            raise unknown("placeholder", parameter, (*sweep, *_FILLED_BY_THE_RUN))
    for parameter in sweep:
        if parameter not in used:
            raise LaidlineError(f"sweeps {parameter!r}, but the path has no {{{parameter}}}")
        if parameter not in _PLACEHOLDER.findall(name):
            name += f", {parameter} {{{parameter}}}"
    if not sweep:
        yield Row(name, path, goals)
        return
    *_, last = sweep
    span = f"{sweep[last][0]} to {sweep[last][-1]}"
    for values in itertools.product(*sweep.values()):
        chosen = dict(zip(sweep, values, strict=True))
        curve = _filled(name, chosen | {last: span})
        yield Row(_filled(name, chosen), _filled(path, chosen), goals, curve, last, chosen[last])


def _filled(template: str, values: dict[str, str]) -> str:
    return _PLACEHOLDER.sub(lambda found: values.get(found[1], found[0]), template)


Reader = Callable[[Any], Any]


def _read_table(table: dict[str, Any], readers: dict[str, Reader]) -> dict[str, Any]:
    values = {}
    for key, value in table.items():
        if key not in readers:
            if key in _SETTINGS:
                raise LaidlineError(f"{key} belongs at the top of the file, before any [[path]]")
            raise unknown("key", key, readers)
        with located(key):
            values[key] = readers[key](value)
    return values


def _of(kind: type | tuple[type, ...], description: str) -> Reader:
    def read(value: Any) -> Any:
        if type(value) not in (kind if isinstance(kind, tuple) else (kind,)):
            raise LaidlineError(f"expected {description}, got {value!r}")
        return value

    return read


def _several(reader: Reader) -> Reader:
    """Takes a list, or one value by itself."""

    def read(value: Any) -> tuple[Any, ...]:
        if value == []:
            raise LaidlineError("the list is empty")
        return tuple(map(reader, value if isinstance(value, list) else [value]))

    return read


def _distinct(reader: Reader) -> Reader:
    return lambda value: tuple(dict.fromkeys(_several(reader)(value)))


def _text(value: Any) -> str:
    return " ".join(_of(str, "text in quotes")(value).split())


def _path(value: Any) -> str:
    return re.sub(r"\s*\n\s*", " ", _of(str, "text in quotes")(value).strip())


def _seconds(value: Any) -> float:
    if not 0.1 <= _of((int, float), "a number of seconds")(value) <= MAX_SECONDS:
        raise LaidlineError(f"expected 0.1 to {MAX_SECONDS} seconds, got {value!r}")
    return float(value)


def _sweep(value: Any) -> dict[str, tuple[str, ...]]:
    table = _of(dict, "a table such as { snr = [20, 10] }")(value)
    each = _distinct(lambda item: str(_of((int, float, str), "numbers or text")(item)))
    sweep = _read_table(table, dict.fromkeys(table, each))
    if math.prod(map(len, sweep.values())) > MAX_ROWS:
        raise LaidlineError(f"makes more than {MAX_ROWS} paths")
    return sweep


def _goal(value: Any) -> Goal:
    found = _GOAL.fullmatch(_text(value).lower())
    if not found or float(found[2]) > 100:
        raise LaidlineError(f'expected a goal such as "payload 90% by 4 s", got {value!r}')
    return Goal(found[1], float(found[2]), float(found[3]))


_SETTINGS: dict[str, Reader] = {
    "title": _text,
    "trials": _of(int, "a whole number"),
    "seconds": _distinct(_seconds),
    "carriers": _distinct(_text),
    "part": _text,
    "seed": _of(int, "a whole number"),
    "presence_by": _distinct(_seconds),
    "payload_by": _distinct(_seconds),
    **{field.name: _of(bool, "true or false") for field in fields(Spec) if field.type is bool},
}
