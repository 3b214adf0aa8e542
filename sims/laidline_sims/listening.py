"""The receiving end of a simulated call."""

import time
import zlib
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
    *,
    began: float | None = None,
    max_age: float | None = None,
) -> list[Event]:
    """Reads 16-bit samples, as from a real line, so that a replayed WAV gives the same events.

    The reader's clock runs with the audio, from the Unix time `began`.
    """
    now = start = time.time() if began is None else began

    def tick(name: str, t: float, evidence: Evidence) -> None:
        nonlocal now
        now = start + t
        if trace:
            trace(name, t, evidence)

    detector = Detector(
        keys, heard.sample_rate, carrier=carrier, trace=tick, clock=lambda: now, max_age=max_age
    )
    return [*detector.feed(to_int16(heard)), *detector.close()]


def checksum_as_heard(heard: Signal) -> int:
    return zlib.crc32(to_int16(heard).tobytes(), heard.sample_rate)


def write_as_heard(file: Path, heard: Signal) -> None:
    write_audio(file, [from_int16(to_int16(heard))[None]], heard.sample_rate, 1)
