import asyncio
import threading

import pytest

from laidline_stream import Pipeline, listen
from laidline_stream.reading import inlet as inlets
from laidline_stream.streams import StreamSet
from support import KEY, detect, mark, speech


class Calls:
    def __init__(self, calls, error=None):
        self.calls, self.error = calls, error

    async def run(self, pipeline):
        inlets = {name: pipeline.open(name) for name in self.calls}
        for start in range(0, max(map(len, self.calls.values())), 1777):
            for name, inlet in inlets.items():
                await pipeline.room(inlet)
                inlet.write(self.calls[name][start : start + 1777], 8000)
        if self.error:
            raise self.error


async def test_batched_calls_get_the_events_that_each_would_alone():
    calls = {f"call {n}": mark(speech(8000, 4 + n, n), id=n)[n * 333 :] for n in range(5)}
    calls["human"] = speech(8000, 12)
    threads = set()

    def trace(*_):
        threads.add(threading.current_thread())

    events = [e async for e in listen(Calls(calls), [KEY], carrier="ripple", trace=trace)]
    for name, audio in calls.items():
        assert [e for e in events if e.stream == name] == detect(audio, stream=name)
    assert threads and threading.current_thread() not in threads


async def test_among_many_calls_those_with_a_mark_are_scored_first():
    calls = {str(n): speech(8000, 3, n % 4) for n in range(40)} | {"bot": mark(speech(8000, 3))}
    order = []
    async with Pipeline([KEY], carrier="ripple", trace=lambda s, *_: order.append(s)) as pipeline:
        inlets = {name: pipeline.open(name) for name in calls}
        for half in (slice(16_000), slice(16_000, None)):
            order.clear()
            for name, inlet in inlets.items():
                inlet.write(calls[name][half], 8000)
            while len(set(order)) < len(calls):  # noqa: ASYNC110
                await asyncio.sleep(0.01)
    assert order.index("bot") < len(order) // 4
    events = [event async for event in pipeline if event.stream == "bot"]
    assert events == detect(calls["bot"], stream="bot")


async def test_a_failing_source_still_gets_its_summaries_first():
    events = []
    with pytest.raises(OSError, match="unplugged"):
        async for event in listen(Calls({"a": speech(8000, 3)}, OSError("unplugged"))):
            events.append(event)
    assert [event.event for event in events] == ["summary"]


async def test_a_fault_in_scoring_ends_that_stream_alone():
    calls = {"bad": speech(8000, 6), "good": mark(speech(8000, 6))}
    events = listen(Calls(calls), [KEY], trace=lambda stream, *_: 1 / (stream == "good"))
    ends = {event.stream: event async for event in events}
    assert (ends["bad"].verdict, ends["bad"].cause) == (
        "undecodable",
        "reading failed (ZeroDivisionError)",
    )
    assert (ends["good"].id, ends["good"].t) == (77, 6)


def flip_rates(inlet):
    for n in range(80_000):
        inlet.write(bytes(2), (96_000, 192_000)[n % 2])


@pytest.mark.parametrize(
    ("harm", "cause"),
    [
        (flip_rates, "sample rate changes"),
        (lambda inlet: inlet.gap(float("nan"), "lost"), "finite"),
        (lambda inlet: inlet.gap(float("inf"), "silence"), "finite"),
        (lambda inlet: inlet.gap(1e308, "silence"), "OverflowError"),
    ],
)
async def test_bad_input_ends_that_stream_alone(harm, cause):
    async with Pipeline([KEY], carrier="ripple") as pipeline:
        bad, good = pipeline.open("call"), pipeline.open("call", "good")
        for inlet in (bad, good):
            inlet.write(speech(8000, 2), 8000)
        harm(bad)
        good.write(mark(speech(8000, 4)), 8000)
    ends = {event.call_id: event async for event in pipeline}
    assert ends[None].verdict == "undecodable" and cause in ends[None].cause
    assert (ends["good"].id, ends["good"].t) == (77, 6)
    assert pipeline.streams.backlog.seconds == pytest.approx(0, abs=1e-6)


async def test_leaving_early_stops_the_source():
    stopped = asyncio.Event()

    class Endless:
        async def run(self, pipeline):
            pipeline.open("a", "call-1").write(mark(speech(8000, 3)), 8000)
            try:
                await asyncio.Event().wait()
            finally:
                stopped.set()

    events = listen(Endless(), [KEY])
    assert (await anext(events)).call_id == "call-1"
    await events.aclose()
    assert stopped.is_set()


async def test_a_rate_change_mid_call_keeps_the_mark():
    async with Pipeline([KEY]) as pipeline:
        inlet = pipeline.open("a")
        inlet.write(mark(speech(8000, 1)), 8000)
        inlet.write(mark(speech(48000, 4), 48000)[48000:], 48000)
    *_, summary = [event async for event in pipeline]
    assert (summary.id, summary.t) == (77, 4)


def test_overflow_is_counted_and_never_reads_as_unmarked(monkeypatch):
    monkeypatch.setattr(inlets, "SHARED_BACKLOG_SECONDS", 15)
    calls = StreamSet([KEY])
    flood, modest = calls.open("flood"), calls.open("modest")
    for _ in range(40):
        flood.write(speech(8000, 1), 8000)
    modest.write(speech(8000, 8), 8000)
    assert flood.pending_seconds == 16
    summaries = {event.stream: event for event in calls.close()}
    assert (summaries["flood"].verdict, summaries["flood"].dropped_seconds) == ("insufficient", 24)
    assert (summaries["modest"].verdict, summaries["modest"].dropped_seconds) == ("unmarked", 0)
    assert summaries["flood"].t == 40


def test_a_stream_of_gaps_neither_fills_a_round_nor_queues_without_end(monkeypatch):
    monkeypatch.setattr(inlets, "SHARED_BACKLOG_SECONDS", 20)
    calls = StreamSet([KEY], carrier="ripple")
    inlet = calls.open("gaps")
    for _ in range(1000):
        inlet.write(bytes(16), 8000)
        inlet.gap(4, "silence")
    portions, more = calls.take()
    calls.note(*calls.scorer.score(portions))
    assert more and inlet.findings.t == pytest.approx(4.001)
    (summary,) = calls.close()
    assert (summary.t, summary.dropped_seconds) == (4001, 0.994)
