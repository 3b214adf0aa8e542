"""The statistics, and the conclusions drawn from them, on made-up outcomes."""

from dataclasses import replace
from xml.etree import ElementTree

import numpy as np
import pytest
from scipy.stats import binomtest

from laidline_sims.matrix.cell import Cell
from laidline_sims.matrix.compare import compare
from laidline_sims.matrix.goals import parse_goal
from laidline_sims.matrix.results import NotRun, Results, Sweep, Table
from laidline_sims.matrix.spec import Row, Spec
from laidline_sims.matrix.strength import strength_sweeps
from laidline_sims.matrix.worst import PLAUSIBLE, worst_paths
from laidline_sims.path import parse_path
from laidline_sims.report.files import markdown
from laidline_sims.report.junit import junit_xml
from laidline_sims.stats import Rate, holm, poisson_upper_bound
from laidline_stream.base.errors import LaidlineError


def cell(times, path="g711u", oracle=None, value=None, name=None, goals=(), nats=None, **more):
    row = Row(name or path, path, tuple(map(parse_goal, goals)), parameter="x", value=value)
    return Cell(row, 10.0, times, times, [0] * len(times), None, oracle, nats, **more)


def reading(count, of=100):
    return [2.0] * count + [None] * (of - count)


def results(*cells, seed=0, snr=24.0):
    trials = [
        {"clip": "a", "start": seed + n, "quality": {"snr_db": snr + n % 3 / 10}}
        for n in range(len(cells[0].payload))
    ]
    table = Table("ripple", 10.0, "", {"presence": [4.0], "payload": [10.0]}, trials, list(cells))
    return Results("", "", "all", seed, [table], [], [], [])


@pytest.mark.parametrize(("successes", "trials"), [(0, 10), (13, 25), (90, 100), (7, 7)])
def test_intervals_are_wilsons(successes, trials):
    expected = binomtest(successes, trials).proportion_ci(method="wilson")
    assert Rate(successes, trials).interval == pytest.approx(100 * np.array(expected), abs=1e-4)


def test_rounding_never_claims_all_or_none():
    assert [str(Rate(n, 1000)) for n in (0, 1, 999, 1000)] == ["0", "1", "99", "100"]


def test_textbook_values():
    assert [poisson_upper_bound(n) for n in (0, 1)] == pytest.approx([2.996, 4.744], abs=1e-3)
    assert holm([0.04, 0.01, 0.03]) == pytest.approx([0.06, 0.03, 0.06])


def test_the_median_counts_trials_that_never_read():
    assert cell([1.0, 3.0, None]).median("payload") == 3
    assert cell([1.0, None, None]).median("payload") is None


def test_the_oracle_tells_lost_sync_from_a_destroyed_mark():
    def line(oracle_reads):
        oracle = [n < oracle_reads for n in range(100)]
        cells = [cell(reading(90), value="1"), cell(reading(40), oracle=oracle, value="2")]
        return Sweep("", cells).breaking_point

    assert line(95) == (
        "holds to x = 1, breaks at x = 2: 40 of 100 (40 %) read; 55 sync lost, 5 mark destroyed"
    )
    assert line(45).endswith("55 mark destroyed, 5 sync lost")


def test_a_late_read_or_a_short_clip_is_not_blamed_on_the_path():
    found = cell(
        [11.0, None, None, None, None, 9.0],
        oracle=[True, True, True, False, False, True],
        nats=[80, 80, 80, 30, -3, 80],
        short=[False, True, False, False, False, False],
    )
    reasons = ["late", "too short", "sync lost", "too short", "mark destroyed", None]
    assert [found.reason(number) for number in range(6)] == reasons
    assert found.cause == "too short"
    assert found.outcome(0) == "presence at 11 s, payload at 11 s, late"


def test_a_miss_never_prints_as_its_target():
    [least] = cell(reading(7, of=8), goals=["payload 88% by 4 s"]).judgements
    assert str(least) == "payload 88% by 4 s: missed, 7 of 8 (87.5 %)"
    [near] = cell(reading(8999, of=10_000), goals=["payload 90% by 4 s"]).judgements
    assert near.finding.endswith("(89.9 %)")
    copied = reading(1, of=10_000)
    [most] = cell(copied, goals=["never copied"], copied=copied).judgements
    assert str(most) == "never copied: missed, 1 of 10000 (0.1 %)"


def test_trials_too_slow_for_a_missed_goal_are_listed():
    times = [2.0, 6.0, None, 3.0]
    assert cell(times, goals=["payload 90% by 4 s"]).failures == [1, 2]
    assert cell(times, goals=["payload 50% by 4 s"]).failures == [2]


def test_junit_has_a_test_for_every_goal():
    goals = ["payload 50% by 4 s", "payload 90% by 4 s", "payload 9% by 20 s", "never verified"]
    run = results(cell(reading(7, of=8), name="<a> & \x1b", goals=goals))
    run.not_run.append(NotRun("Rooms", "no rooms", (parse_goal(goals[0]),)))
    root = ElementTree.fromstring(junit_xml(run))
    cases = [(case.get("name"), case[0].tag) for case in root.iter("testcase") if len(case)]
    assert cases == [
        *zip(goals, ["system-out", "failure", "skipped", "skipped"], strict=True),
        (goals[0], "skipped"),
        ("no wrong payloads", "skipped"),
    ]
    assert [root.get(count) for count in ("tests", "failures", "skipped")] == ["7", "1", "4"]
    assert root.find(".//failure").text == "trial 7: no payload (not read)"


def test_a_goal_on_a_path_that_was_not_run_does_not_pass():
    run = results(cell(reading(100), goals=["payload 90% by 4 s"]))
    assert run.passes
    assert not replace(run, not_run=[NotRun("a", "", run.tables[0].cells[0].row.goals)]).passes


@pytest.mark.parametrize(
    ("with_goal", "without", "quietest"),
    [
        ((100, 80, 10), (100, 100, 100), 0.6),
        ((100, 100, 100), (100, 85, 50), 1),
        ((100, 50, 100), (100, 100, 100), 1),
        ((100, 100, 100), (20, 10, 0), 0.3),
        ((50, 40, 30), (100, 100, 100), None),
    ],
)
def test_the_quietest_strength_is_the_last_of_those_that_hold(with_goal, without, quietest):
    runs = [
        results(cell(reading(a), goals=["payload 80% by 4 s"]), cell(reading(b), "gsm"))
        for a, b in zip(with_goal, without, strict=True)
    ]
    tables = [replace(r.tables[0], strength=s) for r, s in zip(runs, (1, 0.6, 0.3), strict=True)]
    [sweep] = strength_sweeps(replace(runs[0], tables=tables[::-1]))
    assert sweep.quietest == quietest


def test_markdown_has_a_row_for_each_strength_and_words_under_the_tables():
    runs = [results(cell(reading(n), goals=["payload 80% by 4 s"])) for n in (100, 40)]
    tables = [replace(r.tables[0], strength=s) for r, s in zip(runs, (1, 0.5), strict=True)]
    lines = list(markdown(replace(runs[0], tables=tables)))
    assert lines[1:5] == [
        "| Strength | SNR | g711u: payload |",
        "|---|--:|--:|",
        "| 1 | 24.1 dB | 2.0 (100 %) |",
        "| 0.5 | 24.1 dB | - (40 %) |",
    ]
    assert "| g711u | 40 | 40 (31-50) | - | - |" in lines
    assert "- g711u: payload 80% by 4 s: missed, 40 of 100 (40 %)" in lines


@pytest.mark.parametrize("seed", [0, 1], ids=["same trials", "other trials"])
def test_a_real_drop_is_a_regression_and_a_small_one_is_not(seed):
    def changes(before, after):
        found = compare(results(cell(reading(before))), results(cell(reading(after)), seed=seed))
        return len(found.regressions), len(found.improvements)

    assert [changes(100, 85), changes(100, 97), changes(60, 90)] == [(2, 0), (0, 0), (0, 2)]


def test_chance_alone_seldom_gives_a_regression_however_many_cells():
    rng = np.random.default_rng(0)

    def run():
        draws = rng.random((30, 100)) < 0.7
        return results(
            *(cell([2.0 if d else None for d in ds], str(i)) for i, ds in enumerate(draws))
        )

    assert sum(bool(compare(run(), run()).regressions) for _ in range(40)) <= 3


def test_quality_regresses_only_beyond_its_margin():
    def regressions(snr):
        return compare(results(cell(reading(9))), results(cell(reading(9)), snr=snr)).regressions

    assert not regressions(23.9)
    assert [change.what for change in regressions(23)] == ["mean snr_db"]


@pytest.mark.parametrize("seed", [0, 1], ids=["same trials", "other trials"])
def test_a_collapse_fails_however_many_paths_share_it(seed):
    before, after = ([cell(reading(n, of=8), str(i)) for i in range(40)] for n in (8, 0))
    found = compare(results(*before), results(*after, seed=seed))
    assert len({change.where for change in found.regressions}) == 40


@pytest.mark.parametrize(
    ("after", "of", "seed", "passes"),
    [(3, 3, 0, True), (2, 3, 0, False), (0, 1, 0, False), (3, 3, 1, False), (97, 100, 1, True)],
)
def test_too_few_trials_pass_only_as_a_repeat(after, of, seed, passes):
    found = compare(results(cell(reading(of, of))), results(cell(reading(after, of)), seed=seed))
    assert found.passes == passes
    assert ["too few trials to tell" in line for line in found.undecided] == [True] * (not passes)


def test_a_path_is_known_by_its_name():
    before = results(cell(reading(100), "opus:24", name="Line", goals=["payload 90% by 4 s"]))
    found = compare(before, results(cell(reading(0), "white:-10 > opus:6", name="Line")))
    assert found.regressions
    assert found.altered == [
        "Line (ripple, 10 s): the path was `opus:24` and is now `white:-10 > opus:6`",
        "Line (ripple, 10 s): the goal `payload 90% by 4 s` is only in the first run",
    ]
    renamed = compare(results(cell(reading(9))), results(cell(reading(9), name="New")))
    assert renamed.passes
    assert renamed.notes == ["New (ripple, 10 s) was named g711u"]


@pytest.mark.parametrize(
    ("old", "new", "passes"),
    [
        ("payload 70% by 10 s", "payload 90% by 8 s", True),
        ("payload 70% by 8 s", "payload 90% by 10 s", False),
        ("payload 90% by 8 s", "payload 70% by 4 s", False),
        ("payload 70% by 8 s", "presence 90% by 8 s", False),
        ("copied at most 1%", "never copied", True),
        ("never copied", "copied at most 1%", False),
        ("never copied", "copied 0% by 8 s", False),
    ],
)
def test_a_goal_may_be_raised_but_not_lowered(old, new, passes):
    before, after = (results(cell(reading(99), goals=[goal])) for goal in (old, new))
    assert compare(before, after).passes == passes


def test_one_more_forgery_verified_is_a_regression():
    before, after = (results(cell(reading(2, 2), fooled=[False, last])) for last in (False, True))
    assert [change.what for change in compare(before, after).regressions] == ["forgeries verified"]


def test_cells_in_one_run_only_are_named():
    both, other = cell(reading(9)), cell(reading(9), "gsm")
    vanished = compare(results(both, other), results(both))
    assert vanished.altered == ["gsm (ripple, 10 s) is only in the first run"]
    assert not vanished.passes
    assert compare(results(both), results(both, other)).passes
    with pytest.raises(LaidlineError, match="no cell in common"):
        compare(results(both), results(other))


def test_the_search_finds_the_worst_chain_and_measures_it_afresh():
    harm = {"gsm": 3, "white:15": 2, "tempo:2": 1, "opus:8": 2.5}
    spec = Spec(rows=())

    def run(search, name):
        assert search.seed != spec.seed
        times = {r.path: 1 + sum(harm.get(s, 0) for s in r.path.split(" > ")) for r in search.rows}
        return results(*(cell([t], path) for path, t in times.items()))

    found = [row.path for row in worst_paths(spec, run).rows]
    assert (found[0], found[2]) == ("white:15 > gsm", "white:15 > gsm > tempo:2")
    parse_path(" > ".join(stage for line in PLAUSIBLE for stage in line))
