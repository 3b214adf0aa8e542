"""Choosing and loading carriers. Importing this loads none of them."""

import os
from collections.abc import Sequence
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


def _holds_ripple(weights: Weights) -> bool:
    return weights is not None and Path(weights, "reader.onnx").is_file()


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
    """
    name = name or "ripple"
    if not isinstance(name, str):
        return name
    if name not in NAMES:
        raise LaidlineError(f"unknown carrier {name!r}; choose from {', '.join(NAMES)}")
    if device not in DEVICES:
        raise LaidlineError(f"unknown device {device!r}; choose from {', '.join(DEVICES)}")
    folder = None if weights is None else Path(weights).absolute()
    if name == "ripple":  # so small that it always runs on the CPU
        return _load(name, folder if _holds_ripple(folder) else None, "cpu", False)
    return _load(name, folder, device, plain_bits)


def marking_carrier(
    carrier: CarrierChoice, weights: Weights = None, device: str = "auto"
) -> Carrier[Any]:
    if carrier in (None, "ripple") and weights is not None and not _holds_ripple(weights):
        raise LaidlineError(
            f"{weights}: holds no ripple weights; for AudioSeal's, choose the audioseal carrier"
        )
    return load_carrier(carrier, weights, device)


def reading_carriers(
    carrier: CarrierChoices = None,
    weights: Weights = None,
    device: str = "auto",
    plain_bits: bool = False,
) -> list[Carrier[Any]]:
    """Those named or, by default, all whose weights are already on this machine."""
    if not carrier:
        from laidline_stream.carriers import audioseal

        # A folder that is not ripple's was meant for AudioSeal, and must load or say why not.
        asked_for = plain_bits or (weights is not None and not _holds_ripple(weights))
        carrier = NAMES if asked_for or audioseal.available(weights) else "ripple"
    choices = (
        [carrier] if isinstance(carrier, str) or not isinstance(carrier, Sequence) else carrier
    )
    return [load_carrier(choice, weights, device, plain_bits) for choice in dict.fromkeys(choices)]
