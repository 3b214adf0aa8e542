"""Where state is kept unless the user says otherwise."""

import os
from pathlib import Path

DB_VARIABLE = "LAIDLINE_DB"
IDS_VARIABLE = "LAIDLINE_IDS"
SIGNING_KEY_VARIABLE = "LAIDLINE_SIGNING_KEY"


def state_folder() -> Path:
    state = os.environ.get("XDG_STATE_HOME") or os.path.expanduser("~/.local/state")  # noqa: PTH111
    return Path(state, "laidline-stream")  # with no home, `Path.home` would raise


def counter_path() -> Path:
    return Path(os.environ.get(IDS_VARIABLE) or state_folder() / "ids.sqlite")


def signing_key_path(given: Path | None) -> Path:
    return Path(given or os.environ.get(SIGNING_KEY_VARIABLE) or state_folder() / "signing.json")


def default_url() -> str:
    return f"sqlite:///{state_folder() / 'ledger.sqlite'}"


def ledger_url(given: str | None) -> str:
    return given or os.environ.get(DB_VARIABLE) or default_url()
