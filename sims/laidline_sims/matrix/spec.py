"""A matrix as its TOML file describes it."""

import itertools
import math
import re
import tomllib
import unicodedata
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, fields, replace
from functools import partial
from pathlib import Path
from typing import Any, Self

from laidline_sims.matrix.goals import BOUND_EVENTS, Goal, parse_goal
from laidline_sims.path import unknown
from laidline_stream.base.errors import LaidlineError
from laidline_stream.carriers import NAMES
from laidline_stream.marking import checked_strength
from laidline_stream.reading.settings import LIVE_MAX_AGE, checked_max_age

SHIPPED = {
    name: Path(__file__).with_name(f"{name}.toml")
    for name in ("quick", "full", "verified", "strengths", "audioseal")
}
MAX_SPEC_BYTES = 1 << 20
MAX_ROWS = 2000
MAX_TRIALS = 100_000
MAX_SECONDS = 600

BINDING_CARRIER = "ripple"  # the only one that binds its words

_PATH_HEADER = re.compile(r"""^[ \t]*\[\[[ \t"']*path\b""", re.MULTILINE)
_PLACEHOLDER = re.compile(r"\{(\w*)\}")
_FILLED_BY_THE_RUN = ("corpus", "part")


@dataclass(frozen=True, slots=True)
class Turns:
    """Speech as a bot gives it in a conversation: each turn is flushed, and a pause follows."""

    seconds: float = 1.0
    pause: float = 1.0  # on average
    count: int = 15

    @property
    def speech_seconds(self) -> float:
        return round(self.count * self.seconds, 6)

    def __str__(self) -> str:
        return f"{self.count} turns of {self.seconds:g} s, {self.pause:g} s apart"


@dataclass(frozen=True, slots=True)
class Row:
    """One path. The rows of a sweep share `sweep`, and differ in the `value` of `parameter`."""

    name: str
    path: str
    goals: tuple[Goal, ...] = ()
    sweep: str | None = None
    parameter: str | None = None
    value: str | None = None
    turns: Turns | None = None

    @property
    def course(self) -> str:
        """All that is done to the speech."""
        return f"{self.path}, in {self.turns}" if self.turns else self.path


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
    verified_by: tuple[float, ...] = (4.0, 8.0)
    strength: tuple[float, ...] = (1.0,)
    max_age: float = LIVE_MAX_AGE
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
        for strength in self.strength:
            checked_strength(strength)
        checked_max_age(self.max_age)

    def only(self, names: Collection[str]) -> Self:
        """With just these paths. Each gives the same trials as it does among the rest."""
        known = [row.name for row in self.rows]
        for name in names:
            if name not in known:
                raise unknown("path", name, known)
        return replace(self, rows=tuple(row for row in self.rows if row.name in names))

    def objection(self, goal: Goal, turns: Turns | None) -> str | None:
        """Why no table of this matrix could judge the goal."""
        if goal.event in BOUND_EVENTS and BINDING_CARRIER not in self.carriers:
            return f"only {BINDING_CARRIER} gives `{goal.event}` events"
        if goal.by is None:
            return None
        if turns and not goal.of_speech:
            return f'a path of turns is timed in speech; write "{goal} of speech"'
        if goal.of_speech and not turns:
            return "only a path with `turns` is timed in seconds of speech"
        if turns and goal.by > turns.speech_seconds:
            return f"the turns hold {turns.speech_seconds:g} s of speech; raise their `count`"
        if not turns and goal.by > max(self.seconds):
            return f"the clips end at {max(self.seconds):g} s; raise `seconds`"
        return None


@contextmanager
def located(place: str) -> Iterator[None]:
    """Put `place` in front of any error's message."""
    try:
        yield
    except LaidlineError as error:
        raise type(error)(f"{place}: {error}") from None


def load_spec(file: Path, **changes: Any) -> Spec:
    """`changes` override the file's settings."""
    with located(str(file)), file.open("rb") as stream:
        data = stream.read(MAX_SPEC_BYTES + 1)
        if len(data) > MAX_SPEC_BYTES:
            raise LaidlineError(f"a matrix file has at most {MAX_SPEC_BYTES} bytes")
        try:
            return _parse_spec(data.decode("utf-8-sig"), changes)
        except UnicodeDecodeError:
            raise LaidlineError("not UTF-8 text, which TOML requires") from None
        except tomllib.TOMLDecodeError as error:
            raise LaidlineError(f"not TOML: {error}{_hint(error)}") from None
        except RecursionError:
            raise LaidlineError("not TOML: nested too deeply") from None


def _hint(error: tomllib.TOMLDecodeError) -> str:
    """For slips that are hard to see, such as a word processor's quotes and spaces."""
    if "\\" in error.msg:
        return "; write a file's folders with /, or put the text in 'single quotes'"
    found = error.doc[error.pos : error.pos + 1]
    return "" if found.isascii() else f"; retype the {unicodedata.name(found, 'character').lower()}"


def _parse_spec(source: str, changes: dict[str, Any]) -> Spec:
    readers = {**_SETTINGS, "path": _several(_of(dict, "a [[path]] table"))}
    settings = _read_table(tomllib.loads(source), readers) | changes
    entries = settings.pop("path", ())
    spec = Spec((), **settings)
    rows: list[Row] = []
    for position, entry in enumerate(entries, 1):
        with located(f"[[path]] {position}"):
            rows += _rows(entry, spec, partial(_line_of, source, position))
            if len(rows) > MAX_ROWS:
                raise LaidlineError(f"a matrix has at most {MAX_ROWS} paths, sweeps included")
    if not rows:
        raise LaidlineError('no paths; add a table such as [[path]] with path = "g711u"')
    [(name, count)] = Counter(row.name for row in rows).most_common(1)
    if count > 1:
        raise LaidlineError(f"{count} paths are named {name!r}; give each its own name")
    return replace(spec, rows=tuple(rows))


def _line_of(source: str, position: int, text: str) -> int:
    """Of a string in the `position`th path, since tomllib keeps no line numbers."""
    headers = [found.start() for found in _PATH_HEADER.finditer(source)]
    start = headers[position - 1] if position <= len(headers) else 0
    found = re.compile(rf"""^[^#\n]*["']{re.escape(text)}["']""", re.MULTILINE).search(
        source, start
    )
    return source.count("\n", 0, found.start() if found else start) + 1


def _goals(
    texts: Iterable[str], turns: Turns | None, spec: Spec, line_of: Callable[[str], int]
) -> Iterator[Goal]:
    for text in texts:
        try:
            goal = parse_goal(text)
            if objection := spec.objection(goal, turns):
                raise LaidlineError(f'the goal "{goal}" cannot be judged: {objection}')
        except LaidlineError as error:
            raise LaidlineError(f"line {line_of(text)}: {error}") from None
        yield goal


def _rows(entry: dict[str, Any], spec: Spec, line_of: Callable[[str], int]) -> Iterator[Row]:
    texts = _several(_of(str, "text in quotes"))
    readers = {"name": _text, "path": _path, "sweep": _sweep, "goals": texts, "turns": _turns}
    given = _read_table(entry, readers)
    if "path" not in given:
        raise LaidlineError('needs a path, such as path = "amr-nb:12.2 > loss:5"')
    path, sweep, turns = given["path"], given.get("sweep", {}), given.get("turns")
    goals = tuple(dict.fromkeys(_goals(given.get("goals", ()), turns, spec, line_of)))
    name = given.get("name", path)
    used = _PLACEHOLDER.findall(path)
    for parameter in used:
        if parameter not in (*sweep, *_FILLED_BY_THE_RUN):
            raise unknown("placeholder", parameter, (*sweep, *_FILLED_BY_THE_RUN))
    for parameter in sweep:
        if parameter == "strength" and parameter not in used:
            raise LaidlineError("to sweep it, put `strength = [1, 0.6]` at the top of the file")
        if parameter not in used:
            raise LaidlineError(f"sweeps {parameter!r}, but the path has no {{{parameter}}}")
        if parameter not in _PLACEHOLDER.findall(name):
            name += f", {parameter} {{{parameter}}}"
    if not sweep:
        yield Row(name, path, goals, turns=turns)
        return
    *_, last = sweep
    span = f"{sweep[last][0]} to {sweep[last][-1]}"
    for values in itertools.product(*sweep.values()):
        chosen = dict(zip(sweep, values, strict=True))
        curve = _filled(name, chosen | {last: span})
        yield Row(
            _filled(name, chosen), _filled(path, chosen), goals, curve, last, chosen[last], turns
        )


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


def _turns(value: Any) -> Turns:
    table = _of(dict, "a table such as { seconds = 1, pause = 1, count = 15 }")(value)
    readers = {"seconds": _seconds, "pause": _seconds, "count": _of(int, "a whole number")}
    turns = Turns(**_read_table(table, readers))
    if not 1 <= turns.count <= MAX_SECONDS / (turns.seconds + turns.pause):
        raise LaidlineError(f"count is 1 or more, and all last at most {MAX_SECONDS} s with pauses")
    return turns


_SETTINGS: dict[str, Reader] = {
    "title": _text,
    "trials": _of(int, "a whole number"),
    "seconds": _distinct(_seconds),
    "carriers": _distinct(_text),
    "part": _text,
    "seed": _of(int, "a whole number"),
    "presence_by": _distinct(_seconds),
    "payload_by": _distinct(_seconds),
    "verified_by": _distinct(_seconds),
    "strength": _distinct(
        lambda value: float(checked_strength(_of((int, float), "a number")(value)))
    ),
    "max_age": _of((int, float), "a number of seconds"),
    **{field.name: _of(bool, "true or false") for field in fields(Spec) if field.type is bool},
}
