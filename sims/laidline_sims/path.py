"""Phone paths: steps in a row, built in Python or parsed from `reverb:0.3,0 > amr-nb > loss:10`."""

import difflib
import inspect
import math
import re
import sys
from collections.abc import Callable, Iterable, Iterator, Mapping
from functools import partial
from typing import Any, get_args

import numpy as np

from laidline_codecs import CODECS, CodecError, MissingLibrary
from laidline_codecs.registry import OPUS_KBPS
from laidline_sims import stages
from laidline_sims.corpus import MissingAudio
from laidline_sims.sound import Signal, fitted
from laidline_sims.stages.base import Rng, Stage, Step
from laidline_sims.stages.codecs import Codec, Leg, Network
from laidline_stream.base.arrays import Floats
from laidline_stream.base.errors import LaidlineError

STEPS: Mapping[str, Callable[..., Step]] = {
    **{name: partial(Codec, name) for name in CODECS},
    **{
        re.sub(r"\B(?=[A-Z])", "-", name).lower(): getattr(stages, name)
        for name in stages.__all__
        if name not in ("Codec", "Stage", "Step")
    },
}
CLEAN = "clean"
MAX_PATH_CHARS = 10_000


class PhonePath:
    """Steps applied in order. It keeps no state: the same generator state gives the same output."""

    def __init__(self, steps: Iterable[Step]) -> None:
        self._stages: list[Stage] = []
        for step in steps:
            if isinstance(step, Stage):
                self._stages.append(step)
            elif isinstance(step, Codec):
                self._stages.append(Leg(step))
            elif isinstance(step, Network):
                last = self._stages[-1] if self._stages else None
                if isinstance(last, Leg):
                    self._stages[-1] = Leg(last.codec, (*last.network, step))
                else:
                    self._stages.append(Leg(None, (step,)))
            else:
                raise TypeError(f"a path is made of steps from laidline_sims.stages, not {step!r}")

    def process(self, signal: Signal, rng: Rng) -> Signal:
        """The result stays at the sample rate of the last codec."""
        for stage in self._stages:
            if len(signal.samples):
                signal = stage.process(signal, rng)
        return signal

    def apply(self, audio: Floats, sample_rate: int, rng: Rng) -> Floats:
        """Mono audio after the path, at the rate it came in. Only timing stages alter length."""
        if audio.ndim != 1 or audio.dtype.kind != "f":
            raise LaidlineError(
                f"a path takes one channel of floats, got {audio.dtype} of shape {audio.shape}"
            )
        if not np.isfinite(audio).all():
            raise LaidlineError("the audio holds NaN or infinite samples")
        sent = Signal(audio.astype(np.float32, copy=False), sample_rate)
        heard = self.process(sent, rng)
        samples = heard.at_rate(sample_rate).samples
        only_rounding = (
            heard.sample_rate != sample_rate and abs(heard.seconds - sent.seconds) < 1 / 8000
        )
        return fitted(samples, len(audio)) if only_rounding else samples


def parse_path(text: str, fill: Callable[[str, str], str] = lambda key, value: value) -> PhonePath:
    """Parse and check a path. Errors name the step at fault and what it could have been.

    `fill(key, value)` may rewrite each setting once it is split off, as a matrix does to files.
    """
    return PhonePath(parse_steps(text, fill, STEPS))


def parse_steps(
    text: str, fill: Callable[[str, str], str], known: Mapping[str, Callable[..., Step]]
) -> list[Step]:
    if len(text) > MAX_PATH_CHARS:
        raise LaidlineError(f"a path has at most {MAX_PATH_CHARS} characters, not {len(text)}")
    steps = []
    for position, part in enumerate(_split(text, ">"), 1):
        try:
            if part.lower() != CLEAN:
                steps.append(_parse_step(part, fill, known))
        except MissingLibrary, MissingAudio:
            raise
        except (LaidlineError, CodecError) as error:
            raise LaidlineError(f"step {position} ({part!r}): {error}") from None
    return steps


def describe_steps() -> Iterator[str]:
    """A line for each step: its settings in order, with their defaults."""
    for name, build in STEPS.items():
        if codec := CODECS.get(name):
            rates = ", ".join(f"{kbps:g}" for kbps in codec.kbps) or "{} to {}".format(*OPUS_KBPS)
            shown = {"sample_rate": "band", "dtx": "dtx", "fec": "fec"}
            options = (shown[option] for option in codec.encoder_options if option in shown)
            settings = [f"kbps={codec.default_kbps:g} ({rates})", *options]
        else:
            settings = [
                key if setting.default in (setting.empty, None) else f"{key}={setting.default}"
                for key, setting in inspect.signature(build).parameters.items()
            ]
        yield f"{name:<13} {', '.join(settings)}".rstrip()


def unknown(kind: str, name: str, known: Iterable[str]) -> LaidlineError:
    known = list(known)
    guess = "".join(f" (did you mean {g!r}?)" for g in difflib.get_close_matches(name, known, 1))
    return LaidlineError(
        f"unknown {kind} {name!r}{guess}; choose from {', '.join(known) or 'none'}"
    )


def _split(text: str, separator: str) -> list[str]:
    """Split at separators that are not inside double quotes."""
    parts = [""]
    for piece in re.findall(r'"[^"]*"|.', text, re.DOTALL):
        if piece == '"':
            raise LaidlineError(f"a double quote is not closed in {text!r}")
        if piece == separator:
            parts.append("")
        else:
            parts[-1] += piece
    return [part.strip() for part in parts]


def _parse_step(
    text: str, fill: Callable[[str, str], str], known: Mapping[str, Callable[..., Step]]
) -> Step:
    name, _, arguments = (piece.strip() for piece in text.partition(":"))
    if not name:
        raise LaidlineError(f"a stage is missing; write `{CLEAN}` for a path that does nothing")
    build = known.get(name.lower())
    if build is None:
        raise unknown("stage", name, [*known, CLEAN])
    settings = inspect.signature(build).parameters
    given: dict[str, Any] = {}
    for argument in _split(arguments, ",") if arguments else ():
        if named := re.fullmatch(r"(\w+)\s*=\s*(.*)", argument, re.DOTALL):
            key, value = named.groups()
        elif argument in settings and settings[argument].annotation is bool:
            key, value = argument, "true"
        else:
            key, value = next((key for key in settings if key not in given), ""), argument
            if not key:
                raise LaidlineError(
                    f"too many values; {name} takes {', '.join(settings) or 'none'}"
                )
        if key not in settings:
            raise unknown("setting", key, settings)
        if key in given:
            raise LaidlineError(f"{key} is given twice")
        given[key] = _convert(key, fill(key, value.replace('"', "")), settings[key].annotation)
    for key, setting in settings.items():
        if key not in given and setting.default is setting.empty:
            raise LaidlineError(f"{name} needs {key}; it takes {', '.join(settings)}")
    return build(**given)


def _convert(key: str, text: str, annotation: Any) -> str | bool | float:
    kind = (get_args(annotation) or (annotation,))[0]
    if not text:
        raise LaidlineError(f"{key} has no value")
    if kind is str:
        return text
    if kind is bool:
        if text.lower() not in ("true", "false"):
            raise LaidlineError(f"{key} is true or false, not {text!r}")
        return text.lower() == "true"
    try:
        value: float = kind(text)
    except ValueError:
        value = math.nan
    if not abs(value) <= sys.float_info.max:
        raise LaidlineError(f"{key} is a {'whole ' * (kind is int)}number, not {text!r}")
    return value
