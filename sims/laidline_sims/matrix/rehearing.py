"""Lets a second reading of the same audio skip the network."""

from collections.abc import Sequence
from typing import Any, cast

from laidline_stream.base.arrays import Floats
from laidline_stream.carriers.base import Carrier
from laidline_stream.carriers.ripple.carrier import Ripple
from laidline_stream.carriers.ripple.scanner import RippleScanner


class _Rehearing:
    def __init__(self, carrier: Ripple) -> None:
        self._carrier = carrier
        self._first: RippleScanner | None = None
        self._blocks: list[Any] = []
        self._given = 0  # to the latest scanner

    def __getattr__(self, name: str) -> Any:
        setattr(self, name, value := getattr(self._carrier, name))  # some are read for every block
        return value

    def scanner(self) -> RippleScanner:
        scanner, self._given = self._carrier.scanner(), 0
        self._first = self._first or scanner
        return scanner

    def score(self, scanners: Sequence[RippleScanner], audio: Floats) -> None:
        [scanner], count = scanners, audio.shape[1] // self._carrier.block
        if scanner is self._first:
            self._carrier.score(scanners, audio)
            self._blocks += list(scanner.scored)[-count:]
        else:
            scanner.scored.extend(self._blocks[self._given : self._given + count])
        self._given += count


def for_one_recording(carrier: Carrier[Any]) -> Carrier[Any]:
    """For readings of one recording, one after another. Keys play no part in the network."""
    return cast(Carrier[Any], _Rehearing(carrier)) if isinstance(carrier, Ripple) else carrier
