import atexit
import os
import shutil
import tempfile

import pytest
from hypothesis import HealthCheck, settings

from postgres import programs, running_postgres
from support import KEY, need, set_clock

# Here and not in a fixture, so that nothing, in any scope or child, finds the user's own ledger.
os.environ["XDG_STATE_HOME"] = tempfile.mkdtemp(prefix="laidline-state-")
atexit.register(shutil.rmtree, os.environ["XDG_STATE_HOME"], ignore_errors=True)
for name in ("LAIDLINE_DB", "LAIDLINE_IDS"):
    os.environ.pop(name, None)

settings.register_profile(
    "seeded",
    derandomize=True,
    deadline=None,
    database=None,
    max_examples=40,
    suppress_health_check=[HealthCheck.too_slow],
)
settings.load_profile("seeded")


@pytest.fixture(autouse=True)
def fresh_clock():
    set_clock()


@pytest.fixture
def one_date(fresh_clock):
    """The date chooses the pad, and so how soon speech is verified. Live routes need today's."""
    set_clock(1.8e9)


@pytest.fixture
def key_file(tmp_path):
    KEY.save(path := tmp_path / "bot.key")
    return path


@pytest.fixture(scope="session")
def postgres():
    need(programs(), "postgresql")
    with running_postgres() as server:
        yield server


@pytest.fixture(params=["sqlite", "postgresql"])
def db(request, tmp_path, monkeypatch):
    """The URL of an empty ledger, on a machine with no id counter."""
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path / "state"))
    if request.param == "sqlite":
        return f"sqlite:///{tmp_path}/ledger.sqlite"
    return request.getfixturevalue("postgres").new_url()
