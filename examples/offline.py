"""Stand-ins for a speech service and a caller, so that the examples run with no account."""

import os
import tempfile
from collections.abc import AsyncIterator, Iterator
from contextlib import contextmanager
from unittest.mock import patch

import numpy as np

from laidline_stream import Key, Marker
from laidline_stream.audiofile import read_mono
from laidline_stream.samples import speech_paths

OUR_KEY = Key.generate(issuer=7)  # yours: Key.load("bot.key")
PARTNER_KEY = Key.generate(issuer=9)  # shared with you by another platform


def speech(rate: int, seconds: float, clip: int = 0) -> bytes:
    """Bundled speech, as s16le."""
    audio = read_mono(speech_paths()[clip], rate)[: round(seconds * rate)]
    return (audio * 32767).astype(np.int16).tobytes()


def bot_speech(key: Key, id: int, rate: int, seconds: float) -> bytes:
    marker = Marker(key, id=id, sample_rate=rate)
    return marker.feed(speech(rate, seconds, clip=2)) + bytes(marker.flush())


def frames(audio: bytes, rate: int) -> list[bytes]:
    """20 ms each."""
    size = 2 * rate // 50
    return [audio[start : start + size] for start in range(0, len(audio), size)]


async def streamed(audio: bytes, rate: int) -> AsyncIterator[bytes]:
    for frame in frames(audio, rate):
        yield frame


@contextmanager
def throwaway_ids() -> Iterator[None]:
    """Keep these keys out of the machine's real ledger. A real bot needs nothing like it."""
    with tempfile.TemporaryDirectory() as folder:
        places = {"LAIDLINE_IDS": f"{folder}/ids.sqlite", "LAIDLINE_DB": f"sqlite:///{folder}/db"}
        with patch.dict(os.environ, places):
            yield
