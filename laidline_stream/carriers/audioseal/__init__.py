"""The carrier built on Meta's AudioSeal. Importing this loads no weights and no numerical code."""

import os
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING

from laidline_stream.carriers.audioseal.weights import find

if TYPE_CHECKING:
    from laidline_stream.carriers.audioseal.carrier import AudioSeal

Folder = str | os.PathLike[str] | None


def available(weights: Folder = None) -> bool:
    """Whether `load` would work without a download."""
    if weights is not None:  # named on purpose: if the extra is missing, `load` should say so
        return find("detector", Path(weights)) is not None
    return find("detector", None) is not None and find_spec("webrtcvad") is not None


def load(weights: Folder = None, device: str = "auto", plain_bits: bool = False) -> AudioSeal:
    """Load the checkpoints in the folder `weights`, or the published ones, fetched if need be."""
    from laidline_stream.carriers.audioseal.carrier import AudioSeal
    from laidline_stream.carriers.audioseal.devices import open_engine

    return AudioSeal(None if weights is None else Path(weights), open_engine(device), plain_bits)
