"""`ids-v1.sqlite` is a counter that release 0.1.0 made, and `ids-v1.json` the ids that it gave."""

import json
import shutil
from pathlib import Path

import pytest

from laidline_stream.ledger import IdCounter, IdsExhausted, Ledger

SAMPLE = Path(__file__).with_name("ids-v1.sqlite")
GIVEN = json.loads(SAMPLE.with_suffix(".json").read_text())


@pytest.fixture
def released(db, tmp_path):
    (path := IdCounter().path).parent.mkdir(parents=True)
    assert path.is_relative_to(tmp_path)
    return shutil.copy(SAMPLE, path)


def test_the_ledger_carries_on_from_it_and_it_from_the_ledger(db, released):
    with Ledger(db) as ledger:
        ids = [take(7) for take in 2 * [ledger.record("mark").issue, IdCounter()]]
    assert ids == [GIVEN["7"][-1] + n for n in (1, 2, 3, 4)]


def test_its_ids_stay_used_when_the_file_is_lost_or_restored(db, released):
    with Ledger(db) as ledger:
        record = ledger.record("mark")
        ids = [record.issue(9), record.issue(9)]
        shutil.copy(SAMPLE, released)
        ids.append(record.issue(9))
        Path(released).unlink()
        counter = IdCounter(ids=range(100, 120))
        ids += [record.take_id(9, counter), record.take_id(9, counter)]
        with pytest.raises(IdsExhausted):
            record.take_id(9, counter)
    assert sorted(ids + GIVEN["9"]) == list(range(100, 120))
