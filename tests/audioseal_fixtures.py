"""Import these in a conftest: the AudioSeal stand-in, and a machine with no weights."""

from pathlib import Path

import pytest

from laidline_stream.carriers import load_carrier
from support import mark, speech


@pytest.fixture(scope="session")
def standin_folder():
    return Path(__file__).parent / "audioseal" / "standin"


@pytest.fixture(scope="session")
def standin(standin_folder):
    return load_carrier("audioseal", standin_folder, "cpu")


@pytest.fixture(scope="session")
def marked(standin):
    """24 s at 16 kHz, with id 77."""
    return mark(speech(16000, 24), 16000, carrier=standin)


@pytest.fixture
def empty_caches(tmp_path, monkeypatch):
    """A machine with no weights, on which the hub's client refuses to open a connection."""
    for name in ("HF_HOME", "HF_HUB_CACHE", "AUDIOSEAL_CACHE_DIR"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    monkeypatch.setenv("HF_HUB_OFFLINE", "1")
    return tmp_path / "cache"
