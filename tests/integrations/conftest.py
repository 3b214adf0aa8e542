import pytest

from laidline_stream.integrations import outlet, voice, warm_up


@pytest.fixture(autouse=True)
def _offline_and_warm(tmp_path, monkeypatch):
    monkeypatch.setenv("LAIDLINE_IDS", str(tmp_path / "ids.sqlite"))
    monkeypatch.setattr(voice, "LEDGER_SECONDS", 60)  # a loaded machine is no absent ledger
    warm_up(read_carriers="ripple")


@pytest.fixture
def no_stalls(monkeypatch):
    """A loaded machine must not look like speech that has stopped."""
    monkeypatch.setattr(outlet, "STALL_SECONDS", 600)
