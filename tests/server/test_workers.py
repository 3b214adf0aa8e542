import asyncio
import signal
import sys

import numpy as np
import pytest

from gateways import script, send
from laidline_stream import LaidlineError
from laidline_stream.live import workers
from support import KEY, speech


async def scored(running, call_id, seconds):
    async with asyncio.timeout(60):
        while True:
            call = await (await running.http.get(f"/calls/{call_id}")).json()
            if any(stream["t"] >= seconds for stream in call.get("streams", ())):
                return call["streams"][0]
            await asyncio.sleep(0.02)


def events_of(running, call_id):
    return [event for event in running.events if event.call_id == call_id]


async def test_workers_give_the_same_events_and_outlive_a_death(start, marked, plain):
    alone, keys = await start(), []
    await alone.call("twilio", script("twilio", marked, "same"))
    running = await start(lambda: keys, workers=2)
    keys.append(KEY)  # after the workers have started
    await running.http.post("/keys/reload")
    await running.call("twilio", script("twilio", marked, "same"))
    assert running.events == alone.events and running.events[-1].verdict == "verified"
    running.events.clear()

    # Calls go to the workers in turn, so every other one is on the first.
    calls = {"found": marked, "spared": plain, "unseen": plain, "bot": marked, "late": plain}
    sockets = {}
    for name, audio in calls.items():
        sockets[name] = await running.http.ws_connect("/streams/twilio")
        await send(sockets[name], script("twilio", audio, name))
        status = await scored(running, name, 7.9)
        assert status["state"] == ("verified" if audio is marked else "listening")
    first, second = running.server.hub.workers.ready
    assert (len(first.inlets), len(second.inlets)) == (3, 2)
    second.process.terminate()  # ignored, since a service manager signals every process
    first.process.kill()
    await running.until(lambda: running.metric("worker_deaths_total") == 1)
    await send(sockets["late"], script("twilio", np.append(plain, marked))[401:])
    for socket in sockets.values():
        await socket.close()

    await running.summaries(len(calls))
    ends = {name: events_of(running, name)[-1] for name in calls}
    assert {name: (end.verdict, end.t, end.dropped_seconds) for name, end in ends.items()} == {
        "found": ("identified", 8, 8),  # its last words were never judged
        "spared": ("unmarked", 8, 0),
        "unseen": ("insufficient", 8, 8),
        "bot": ("verified", 8, 0),
        "late": ("identified", 16, 8),  # nobody heard its first half
    }
    for name in ("found", "bot"):  # spans outlive their worker
        assert [(span.verdict, span.id) for span in ends[name].spans] == [("verified", 77)]
    late = [span for span in ends["late"].spans if span.verdict == "verified"]
    assert late and min(span.start for span in late) >= 7.9
    assert (ends["found"].id, ends["unseen"].cause) == (77, workers.DIED)
    await running.until(lambda: running.metric("workers") == 2)
    assert running.metric("verdicts_total", verdict="verified") == 2
    assert running.metric("worker_cpu_seconds_total") > 0


async def test_a_worker_that_hangs_in_a_calls_last_round_is_replaced(start, marked, monkeypatch):
    running = await start(workers=1)
    (worker,) = running.server.hub.workers.ready
    async with running.http.ws_connect("/streams/twilio") as ws:
        messages = script("twilio", np.append(marked, speech(8000, 2, 2)), "last")
        await send(ws, messages[:401])
        await scored(running, "last", 8)
        monkeypatch.setattr(workers, "HUNG_SECONDS", 0.1)
        worker.process.send_signal(signal.SIGSTOP)
        await send(ws, messages[401:])  # another voice, which nobody hears
    await running.until(lambda: running.metric("worker_deaths_total") == 1)
    monkeypatch.undo()
    assert (await running.http.get("/health")).status == 503
    (summary,) = await running.summaries()
    assert (summary.verdict, summary.t, worker.process.returncode) == ("identified", 10, -9)
    assert [(span.verdict, span.end <= 8) for span in summary.spans[:1]] == [("verified", True)]
    assert "verified" not in [span.verdict for span in summary.spans[1:]]
    assert (await running.http.get("/health")).status == 200


async def test_a_worker_that_cannot_start_stops_the_server_starting(start, monkeypatch):
    monkeypatch.setattr(workers, "_COMMAND", (sys.executable, "-c", "raise SystemExit(1)"))
    with pytest.raises(LaidlineError, match="cannot be started"):
        await start(workers=2)
