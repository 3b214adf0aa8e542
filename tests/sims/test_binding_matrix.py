"""A matrix with forgeries, turns and strengths, and its report in a real browser."""

import json
import shlex
from dataclasses import replace

import numpy as np
import pytest

from laidline_sims.listening import events_in
from laidline_sims.matrix.plan import Plan
from laidline_sims.matrix.rehearing import for_one_recording
from laidline_sims.matrix.results import Results
from laidline_sims.matrix.trial import mark, send
from laidline_stream.base.events import Span
from laidline_stream.cli.main import main
from support import json_lines, need_program

LONG = (
    "A sweep whose name goes on and on, with a delay of {ms} ms, and then goes on for as long again"
)
SPEC = f"""
trials = 2
strength = [1, 0.6]
presence_by = [1, 1.5, 4, 8]  # as many columns as the full matrix
quality = false
wrong_key = false

[[path]]
name = "Genuine"
path = "g711u"
goals = ["verified 100% by 10 s", "never copied", "payload 100% by 0.2 s"]

[[path]]
name = "{LONG}"
path = "delay:{{ms}} > g711u"
sweep = {{ ms = [0, 10000] }}

[[path]]
name = "Turns"
path = "g711u"
turns = {{ seconds = 0.5, pause = 1, count = 10 }}
goals = "payload 100% by 5 s of speech"

[[path]]
path = "trim:0,0.4"

[[path]]
path = "{{forgery}} > g711u"
name = "{{forgery}}"
sweep = {{ forgery = ["copy", "takeover:6", "splice", "replay", "replay:60"] }}
goals = "never verified"
"""


@pytest.fixture(scope="module")
def out(tmp_path_factory):
    out = tmp_path_factory.mktemp("binding")
    (out / "spec.toml").write_text(SPEC)
    assert main(["matrix", str(out / "spec.toml"), "--out", str(out), "--workers", "1"]) == 0
    return out


@pytest.fixture(scope="module")
def cells(out):
    return {cell.row.name: cell for cell in Results.load(out).tables[0].cells}


def test_genuine_speech_is_verified_and_forged_words_are_not(cells):
    assert [found.status for found in cells["Genuine"].judgements] == ["met", "met", "missed"]
    assert cells["copy"].verdict == ["copied"] * 2
    assert cells["replay"].verdict == ["replayed"] * 2
    assert cells["takeover:6"].rate("verified", 10).percent == 100  # the words before it
    for name in ("copy", "takeover:6", "splice", "replay"):
        assert [found.status for found in cells[name].judgements] == ["met"]
    assert [found.status for found in cells["replay:60"].judgements] == ["missed"]


def test_forged_words_are_followed_through_a_path(out):
    trial = Plan.load(out).trials()[0]
    arrival = send(trial, mark(trial), "slip > takeover:5 > delay:3000")
    spans = [Span(start=3, end=end, verdict="verified") for end in (8.5, 9.5)]
    assert list(map(arrival.is_forged, spans)) == [False, True]


def test_reasons_are_true(cells):
    assert cells[LONG.format(ms=10000)].reasons == [("late", 2)]
    assert cells["trim:0,0.4"].reasons == [("too short", 2)]


def test_turns_are_timed_in_speech(out, cells):
    trial, turns = Plan.load(out).trials()[0], cells["Turns"]
    marked = mark(trial, turns.row.turns)
    assert marked.original.seconds == 5
    assert 10 < marked.sent.seconds < 20
    assert np.sum(np.diff(marked.sent.landmarks) > 0.5) == 9
    assert [found.status for found in turns.judgements] == ["met"]
    assert turns.oracle == [True, True]


def test_a_lower_strength_is_that_much_quieter(out):
    trial = Plan.load(out).trials()[0]
    full, half = (mark(replace(trial, setup=replace(trial.setup, strength=s))) for s in (1, 0.5))
    changes = [np.std(marked.sent.samples - marked.original.samples) for marked in (full, half)]
    assert changes[1] / changes[0] == pytest.approx(0.5, 0.02)
    stored = json.loads((out / "results.json").read_text())
    assert [table["strength"] for table in stored["tables"]] == [1, 0.6]
    assert stored["quietest_strength"] == {"ripple, 10 s": None}  # a goal is missed at both


def test_a_second_reading_without_the_network_gives_the_same_events(out):
    trial = Plan.load(out).trials()[0]
    marked, carrier = mark(trial), trial.setup.load_carrier()
    shared = for_one_recording(carrier)
    plain, _, again = (
        events_in(marked.sent, [trial.setup.key(label)], which, began=marked.spoken_at)
        for label, which in (("right", carrier), ("wrong", shared), ("right", shared))
    )
    assert plain[-1].verdict == "verified"
    assert again == plain


def test_a_replayed_replay_is_called_replayed(out, capsys):
    assert main(["matrix", "--out", str(out), "--replay", "replay", "--trial", "0"]) == 0
    command = capsys.readouterr().out.splitlines()[0]
    assert main([*shlex.split(command)[1:], "--json"]) == 0
    assert json_lines(capsys.readouterr().out)[-1]["verdict"] == "replayed"


def test_the_report_on_a_phone_offline_and_in_the_dark(out, monkeypatch):
    program = need_program("chromium", "chromium")
    with pytest.importorskip("playwright.sync_api").sync_playwright() as playwright:
        flags = ["--host-resolver-rules=MAP * ~NOTFOUND"]
        browser = playwright.chromium.launch(executable_path=program, args=flags)
        size = {"width": 360, "height": 740}
        page = browser.new_page(viewport=size, color_scheme="dark", offline=True)
        fetched = []
        page.on("request", lambda request: fetched.append(request.url))
        page.goto(url := (out / "report.html").as_uri())
        assert [address for address in fetched if not address.startswith("data:")] == [url]
        assert page.evaluate("[...document.images].every(image => image.naturalWidth)")
        for width in (1280, 360):
            page.set_viewport_size(size | {"width": width})
            assert page.evaluate(
                """[document.documentElement, ...document.querySelectorAll(".scrolls")]
                    .every(box => box.scrollWidth <= box.clientWidth)"""
            )
        assert page.evaluate("getComputedStyle(document.body).backgroundColor") == "rgb(18, 22, 29)"
        row = page.locator("tr", has_text="Genuine").first
        name, goal = (row.locator(part).first.bounding_box() for part in ("th", ".goal"))
        assert 0 < goal["y"] - name["y"] < 60
        legends = page.locator("figure li").all_inner_texts()
        assert {LONG.format(ms=0), LONG.format(ms=10000)} <= set(legends)
        command = page.locator("details code").first.text_content()
    monkeypatch.chdir(out.parent)
    assert main(shlex.split(command)[1:]) == 0
