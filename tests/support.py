"""Speech, a key and small helpers that all the tests share."""

import json
import os
import shutil
import subprocess
import sys
import time
from functools import cache

import numpy as np
import pytest

from laidline_stream import Detector, Key, Marker
from laidline_stream.audiofile import read_mono
from laidline_stream.samples import speech_paths

KEY = Key(7, bytes(range(32)))
COMMAND = [sys.executable, "-m", "laidline_stream"]
_now = time.time()


def clock():
    """Marks are dated. This stands still, so that marking the same audio twice gives the same."""
    return _now


def set_clock(now=None):
    """Before each test, or a long run's marks would be `replayed` on live routes."""
    global _now
    _now = time.time() if now is None else now


@cache
def _clips(rate):
    return [read_mono(path, rate) for path in speech_paths()]


def speech(rate=8000, seconds=10.0, index=0):
    """Bundled speech from clip `index` on, repeated if more is wanted than there is."""
    clips = _clips(rate)
    first = index % len(clips)
    return np.resize(np.concatenate(clips[first:] + clips[:first]), round(seconds * rate))


def mark(audio, rate=8000, id=77, key=KEY, **options):
    marker = Marker(key, id=id, sample_rate=rate, **{"clock": clock, **options})
    return np.concatenate([marker.feed(audio), marker.flush()])


def detect(audio, rate=8000, keys=(KEY,), carrier="ripple", **options):
    detector = Detector(keys, rate, carrier=carrier, **{"clock": clock, **options})
    return detector.feed(audio) + detector.close()


def need(condition, package):
    """Skip for want of a system package, except in CI, which installs them all."""
    if not condition:
        (pytest.fail if os.environ.get("CI") else pytest.skip)(f"needs the {package} package")


def need_program(name, package):
    need(path := shutil.which(name), package)
    return path


def run_cli(*args, **options):
    command = [*COMMAND, *map(str, args)]
    return subprocess.run(command, capture_output=True, text=True, timeout=300, **options)


def json_lines(text):
    return [json.loads(line) for line in text.splitlines()]
