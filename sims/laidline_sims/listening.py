"""The receiving end of a simulated call."""

from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

from laidline_sims.sound import Signal, from_int16, to_int16
from laidline_stream.audiofile import write_audio
from laidline_stream.base.events import Event
from laidline_stream.carriers.base import Carrier, Evidence
from laidline_stream.payload.keys import Key
from laidline_stream.reading.detector import Detector


def events_in(
    heard: Signal,
    keys: Iterable[Key],
    carrier: Carrier[Any],
    trace: Callable[[str, float, Evidence], None] | None = None,
) -> list[Event]:
    """Reads 16-bit samples, as from a real line, so that a replayed WAV gives the same events."""
    detector = Detector(keys, heard.sample_rate, carrier=carrier, trace=trace)
    return [*detector.feed(to_int16(heard)), *detector.close()]


def write_as_heard(file: Path, heard: Signal) -> None:
    write_audio(file, [from_int16(to_int16(heard))[None]], heard.sample_rate, 1)
