"""A ledger, and the report, card and signing key of its one call. Never regenerate these files.

`ledger-v1.json` has the records as they were read back then. The signing key is no secret.
"""

import json
import shutil
from datetime import datetime
from pathlib import Path

import pytest

from laidline_stream import Ledger
from laidline_stream.cli.main import main
from laidline_stream.proof.signing import SigningKeys

HERE = Path(__file__).parent
MARKED, HEARD = json.loads((HERE / "ledger-v1.json").read_text())
ISSUER, ID = 40001, HEARD["streams"][0]["id"]


@pytest.fixture
def ledger(tmp_path):
    with Ledger(f"sqlite:///{shutil.copy(HERE / 'ledger-v1.sqlite', tmp_path)}") as ledger:
        yield ledger


@pytest.mark.parametrize("stored", [MARKED, HEARD], ids=lambda record: record["kind"])
def test_a_version_1_ledger_gives_its_records_whole(ledger, stored):
    found = ledger.get(stored["key"])
    assert {name: found[name] for name in stored} == stored


def test_its_id_leads_to_its_records_and_still_counts_as_used(ledger):
    marked, heard = ledger.trace(ISSUER, ID)
    assert [[record["key"] for record in records] for records in (marked, heard)] == [
        [MARKED["key"]],
        [HEARD["key"]],
    ]
    assert ledger.ids_left() == {ISSUER: 2**26 - 1}


def test_a_version_1_report_holds_against_its_card(monkeypatch, capsys):
    card = json.loads((HERE / "card-v1.json").read_text())
    last_day = datetime.fromisoformat(card["expires"]).timestamp() - 3600
    monkeypatch.setattr("time.time", lambda: last_day)
    assert main(["check", f"{HERE}/report-v1.jws", f"--trust={HERE}/card-v1.json", "--json"]) == 0
    said = json.loads(capsys.readouterr().out)
    assert (said["record"], said["verdict"], said["id"]) == (HEARD["key"], "mixed", ID)
    assert said["summaries"][0]["spans"] == HEARD["streams"][0]["spans"]

    (key,) = SigningKeys(HERE / "signing-v1.json").all()  # from which a new card can be made
    assert key.kid == card["keys"][0]["kid"] and key.secret
