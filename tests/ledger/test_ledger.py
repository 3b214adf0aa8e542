import sqlite3
import subprocess
import time
from contextlib import closing

import pytest
from alembic.autogenerate import compare_metadata
from alembic.migration import MigrationContext
from hypothesis import given
from hypothesis import strategies as st

from laidline_stream import LaidlineError
from laidline_stream.ledger import IdCounter, Ledger, MarkingFailed, Search, issuing, tables, writer
from laidline_stream.ledger.counter import Count, IdsExhausted
from laidline_stream.ledger.id_set import IdSet
from ledger.records import heard
from ledger.trials import TAKER


@pytest.fixture
def ledger(db):
    with Ledger(db) as ledger:
        yield ledger


def settle(ledger):
    if written := ledger.writer.flush():
        written.result(30)


def test_the_migrations_make_the_tables(ledger):
    with ledger.database.reading() as connection:
        options = {"version_table": tables.VERSION_TABLE}
        context = MigrationContext.configure(connection, opts=options)
        assert compare_metadata(context, tables.metadata) == []


def test_processes_that_start_together_and_are_killed_share_no_id(db, ledger):
    command = [*TAKER, db]
    takers = [subprocess.Popen(command, stdout=subprocess.PIPE) for _ in range(2)]
    try:
        ids = [int(taker.stdout.readline()) for taker in takers for _ in range(10)]
    finally:
        for taker in takers:
            taker.kill()
    ids += [int(line) for taker in takers for line in taker.communicate()[0].split(b"\n")[:-1]]
    recorded = [r["ids"][0]["id"] for r in ledger.find(Search(), 10_000)]
    assert len(set(ids)) == len(ids) and set(ids) <= set(recorded)
    assert ledger.record("mark").issue(7) not in recorded


@given(st.integers(0, 11), st.integers(0, 12), st.sets(st.integers(0, 20)))
def test_a_count_gives_each_free_id_once(offset, used, others):
    ids, taken = range(4, 16), IdSet()
    for id in others:
        taken.add(range(id, id + 1))
    count = Count(ids, offset, used)
    free = [id for n in range(used, 12) if (id := ids[(offset + n) % 12]) not in others]
    assert [count.take(taken, 7, "") for _ in free] == free
    with pytest.raises(IdsExhausted):
        count.take(taken, 7, "")
    assert len(taken) == len(others | set(ids))


def test_fresh_ids_avoid_given_and_deleted_ones_and_run_low_loudly(ledger, tmp_path, caplog):
    issuing._warned_at.clear()
    ledger.record("mark").issue(7, 3)
    ids = []
    for n in range(9):
        record = ledger.record("mark")
        ids.append(record.take_id(7, IdCounter(tmp_path / f"machine{n // 5}", range(10))))
        settle(ledger)
        assert ledger.delete(record.key)
    assert sorted(ids) == [0, 1, 2, 4, 5, 6, 7, 8, 9]
    assert 2**26 - ledger.ids_left()[7] in (9, 10)
    counter = IdCounter(tmp_path / "one", range(10))
    for _ in range(8):
        ledger.record("mark").take_id(8, counter)
    assert "issuer 8 has only 2 ids left" in caplog.text


def test_records_are_found_by_each_of_their_names(ledger):
    marked = ledger.record("mark", call_id="c1", reference="order 5")
    id = marked.issue(7)
    failure = {"stream": "s", "t": 1.0, "carrier": None, "cause": "no"}
    marked.add(MarkingFailed(**failure, seconds=0, ongoing=True))
    marked.add(MarkingFailed(**failure, seconds=2.5))
    marked.end(marked_seconds=3)
    first = heard(ledger, "c1", id, "verified")
    second = heard(ledger, "c2", None, "unmarked")
    settle(ledger)

    def keys(**search):
        return [record["key"] for record in ledger.find(Search(**search))]

    assert keys() == [second.key, first.key, marked.key]
    for q in ("c1", str(id), f"7:{id}"):
        assert keys(q=q) == [first.key, marked.key]
        assert keys(q=q, verdict="verified") == [first.key]
    assert keys(q=f"8:{id}") == keys(q="c%") == keys(q="9" * 30) == []
    assert keys(q="order 5") == keys(until=first.started) == keys(before=first.key) == [marked.key]
    assert keys(verdict="unmarked") == keys(since=second.started) == [second.key]
    (source,), (hearer,) = ledger.trace(7, id)
    assert (source["reference"], source["marked_seconds"]) == ("order 5", 3)
    assert [failure["seconds"] for failure in source["failures"]] == [2.5]
    assert [event["event"] for event in hearer["streams"][0]["events"]] == ["payload", "summary"]
    assert len(ledger.find(Search(q=first.key), last_events=1)[0]["streams"][0]["events"]) == 1

    assert ledger.expire(time.time() + 1, spared={second.key}) == 2
    assert (keys(), ledger.trace(7, id)) == ([second.key], ([], []))


def test_any_text_is_kept_as_it_came(ledger):
    texts = ["a\0b", "\ud800", "'; DROP TABLE x; --", "".join(map(chr, range(0x4E00, 0x6E00)))]
    for text in texts:
        heard(ledger, text, 1, "verified")
    settle(ledger)
    assert [ledger.latest(text)["call_id"] for text in texts] == texts


def test_records_wait_for_a_database_that_is_away_up_to_a_limit(postgres, monkeypatch):
    monkeypatch.setattr(writer, "MOST_ROWS", 8)
    monkeypatch.setattr(writer, "RETRY_SECONDS", 0.02)
    with Ledger(postgres.new_url()) as ledger:
        ledger.check()
        postgres.stop()
        try:
            whole, cut = (heard(ledger, name, 1, "verified") for name in "ab")
            with pytest.raises(TimeoutError):
                ledger.writer.flush().result(0.2)
            assert "cannot be used" in ledger.writer.trouble
        finally:
            postgres.start()
        settle(ledger)
        assert (ledger.writer.trouble, ledger.writer.dropped) == (None, 2)
        assert [ledger.get(r.key).get("incomplete") for r in (whole, cut)] == [None, True]


def test_the_default_files_are_private(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path))
    with Ledger() as ledger:
        id = ledger.record("mark").issue(7)
        files = list(tmp_path.glob("laidline-stream/ledger.sqlite*"))
        assert [file.stat().st_mode & 0o777 for file in files] == 3 * [0o600]
    assert IdCounter()(7) == (id + 1) % 2**26


def test_a_ledger_that_cannot_be_used_names_the_cause_and_no_password(tmp_path):
    (tmp_path / "text").write_text("not a database, " * 20)
    with Ledger(f"sqlite:///{tmp_path}/later") as later:
        later.check()
    with closing(sqlite3.connect(tmp_path / "later")) as db, db:
        db.execute(f"UPDATE {tables.VERSION_TABLE} SET version_num = '999'")
    for url, cause in {
        f"sqlite:///{tmp_path}/text": "not a database",
        f"sqlite:///{tmp_path}/text/inside": "exists",
        f"sqlite:///{tmp_path}/later": "later release",
        "ledger.db": "sqlite:///PATH",
        "postgresql://me:SECRET%zz@/db": "not valid",
        f"postgresql://me:SECRET@/db?host={tmp_path}": "cannot be used",
    }.items():
        with pytest.raises(LaidlineError, match=cause) as raised:
            Ledger(url).check()
        assert "SECRET" not in str(raised.value)
