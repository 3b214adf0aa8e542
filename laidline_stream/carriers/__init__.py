"""Choosing and loading carriers. Importing this loads none of them."""

import os
from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from typing import TYPE_CHECKING, Any

from laidline_stream.base.errors import LaidlineError

if TYPE_CHECKING:
    from laidline_stream.carriers.base import Carrier

NAMES = ("ripple", "audioseal")
DEVICES = ("auto", "cpu", "cuda")

type CarrierChoice = "str | Carrier[Any] | None"
type CarrierChoices = "CarrierChoice | Sequence[CarrierChoice]"
type Weights = str | os.PathLike[str] | None


def _carriers_in(folder: Path) -> list[str]:
    from laidline_stream.carriers.audioseal.weights import find

    holds = {
        "ripple": (folder / "reader.onnx").is_file(),
        "audioseal": find("detector", folder) or find("generator", folder),
    }
    return [name for name in NAMES if holds[name]]


@lru_cache(maxsize=8)
def _load(name: str, weights: Path | None, device: str, plain_bits: bool) -> Carrier[Any]:
    if name == "ripple":
        from laidline_stream.carriers.ripple.carrier import Ripple

        return Ripple(weights)
    from laidline_stream.carriers import audioseal

    return audioseal.load(weights, device, plain_bits)


def load_carrier(
    name: CarrierChoice, weights: Weights = None, device: str = "auto", plain_bits: bool = False
) -> Carrier[Any]:
    """A carrier's weights, loaded once for the process.

    `weights` is a folder of AudioSeal checkpoints, of retrained ripple networks, or of both.
    A carrier takes its usual weights if the folder holds only the other's.
    """
    name = name or "ripple"
    if not isinstance(name, str):
        return name
    if name not in NAMES:
        raise LaidlineError(f"unknown carrier {name!r}; choose from {', '.join(NAMES)}")
    if device not in DEVICES:
        raise LaidlineError(f"unknown device {device!r}; choose from {', '.join(DEVICES)}")
    folder = None if weights is None else Path(weights).absolute()
    if folder and name not in (held := _carriers_in(folder)):
        if held:
            folder = None
        elif name == "ripple":  # AudioSeal's own message says where to get its files
            raise LaidlineError(f"{weights}: holds no ripple weights, nor AudioSeal's")
    if name == "ripple":  # so small that it always runs on the CPU
        return _load(name, folder, "cpu", False)
    return _load(name, folder, device, plain_bits)


@dataclass(frozen=True, slots=True)
class Models:
    """The user's choice of carriers, of their weights, and of where they run."""

    carrier: CarrierChoices = None
    weights: Weights = None
    device: str = "auto"
    plain_bits: bool = False
    shares_weights: bool = False  # the folder may be meant for a bot's other side

    def for_marking(self) -> Carrier[Any]:
        (carrier,) = self._loaded(self._named() or ["ripple"])
        return carrier

    def for_reading(self) -> list[Carrier[Any]]:
        """Those named or, by default, all whose weights are already on this machine."""
        if named := self._named():
            return self._loaded(named)
        from laidline_stream.carriers import audioseal

        # A folder that is not ripple's was meant for AudioSeal, and must load or say why not.
        asked_for = self.weights is not None and "ripple" not in _carriers_in(Path(self.weights))
        if asked_for or self.plain_bits or audioseal.available(self.weights):
            self._load("audioseal")
            return self._loaded(NAMES)
        return self._loaded(["ripple"])

    def _named(self) -> Sequence[CarrierChoice]:
        if isinstance(self.carrier, Sequence) and not isinstance(self.carrier, str):
            return list(dict.fromkeys(self.carrier))
        return [self.carrier] if self.carrier else []

    def _load(self, choice: CarrierChoice) -> Carrier[Any]:
        return load_carrier(choice, self.weights, self.device, self.plain_bits)

    def _loaded(self, choices: Sequence[CarrierChoice]) -> list[Carrier[Any]]:
        names = [choice for choice in choices if choice in NAMES]
        if names and self.weights is not None and not self.shares_weights:
            held = _carriers_in(Path(self.weights))
            if held and not any(name in held for name in names):
                raise LaidlineError(
                    f"{self.weights}: holds no {names[0]} weights; "
                    f"for those in it, choose the {held[0]} carrier"
                )
        return list(map(self._load, choices))
