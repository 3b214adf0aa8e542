"""From a bot's call to its record, and back from a recording."""

import asyncio
import threading

import numpy as np
import pytest

from integrations.talk import RATE, new_call, say, voice
from laidline_stream import LaidlineError, Ledger, MarkingFailed, warm_up
from laidline_stream.audiofile import write_audio
from laidline_stream.cli.main import main
from laidline_stream.integrations import voice as voice_module
from laidline_stream.ledger import Record, Search
from support import json_lines, mark, speech


def only_record(db):
    (record,) = Ledger.shared(db).find(Search())
    return record


async def test_a_recording_leads_back_to_its_call(db, tmp_path, key_file, capsys):
    async with new_call(id=None, db=db, reference="order 5") as call:
        assert only_record(db)["ids"][0]["id"] == call.record.id
        call.hear(mark(speech(8000, 8), id=12), 8000)
        assert (await call.verdict(60)).verified
        said = await say(call, voice(4))
    record = only_record(db)
    assert [(i["role"], i["id"]) for i in record["ids"]] == [
        ("issued", call.record.id),
        ("heard", 12),
    ]
    assert (record["marked_seconds"], record["streams"][0]["id"]) == (4, 12)

    write_audio(path := tmp_path / "found.wav", [said[None] / np.float32(32768)], RATE, 1)
    trace = ["trace", str(path), f"--key={key_file}", "--carrier=ripple"]
    assert main([*trace, f"--db={db}", "--json"]) == 0
    (traced,) = json_lines(capsys.readouterr().out)
    assert (traced["id"], traced["reference"]) == (call.record.id, "order 5")
    assert traced["records"] == [record]
    assert main([*trace, f"--db={db}"]) == 0
    assert "reference order 5" in capsys.readouterr().out
    assert main(trace) == 1
    assert "does not exist" in capsys.readouterr().out


async def test_an_unwritable_counter_fails_the_start_and_marks_the_record(tmp_path, monkeypatch):
    (tmp_path / "file").touch()
    monkeypatch.setenv("LAIDLINE_IDS", str(tmp_path / "file" / "ids"))
    db = f"sqlite:///{tmp_path}/ledger"
    with pytest.raises(LaidlineError, match="cannot count ids"):
        warm_up(db=db)
    with pytest.raises(LaidlineError, match="cannot be used"):
        warm_up(db=f"sqlite:///{tmp_path}/file/ledger")
    async with new_call(id=None, db=db) as call:
        assert np.array_equal(await say(call, voice(3)), voice(3))
    events = [event async for event in call.events() if isinstance(event, MarkingFailed)]
    assert [(event.ongoing, event.seconds) for event in events] == [(True, 0), (False, 3)]
    assert only_record(db)["failures"] == [events[1].to_dict()]
    assert "cannot count ids" in events[1].cause


async def test_a_hung_ledger_holds_up_no_speech(tmp_path, monkeypatch):
    back, take_id = threading.Event(), Record.take_id
    monkeypatch.setattr(voice_module, "LEDGER_SECONDS", 0.01)
    monkeypatch.setattr(Record, "take_id", lambda *args: back.wait() and take_id(*args))
    db, started = f"sqlite:///{tmp_path}/ledger", asyncio.Event()
    async with new_call(id=None, db=db, on_start=lambda _: started.set()) as call:
        assert np.array_equal(await say(call, voice(1)), voice(1))
        back.set()
        await started.wait()
        assert not np.array_equal(await say(call, voice(1)), voice(1))
    assert [(f["t"], f["seconds"]) for f in only_record(db)["failures"]] == [(0, 1)]
