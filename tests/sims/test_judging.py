"""The statistics, and the conclusions drawn from them, on made-up outcomes."""

import numpy as np
import pytest
from scipy.stats import binomtest

from laidline_sims.matrix.compare import compare
from laidline_sims.matrix.results import Cell, Results, Sweep, Table
from laidline_sims.matrix.spec import Row, Spec
from laidline_sims.matrix.worst import PLAUSIBLE, worst_paths
from laidline_sims.path import parse_path
from laidline_sims.stats import Rate, holm, poisson_upper_bound
from laidline_stream.base.errors import LaidlineError


def cell(times, path="g711u", oracle=None, value=None):
    row = Row(path, path, parameter="x", value=value)
    return Cell(row, 10.0, times, times, [0] * len(times), None, oracle, None)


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
        "holds to x = 1, breaks at x = 2 (40 % read): sync lost; "
        "given the alignment, 55 of 60 failed trials read"
    )
    assert "mark destroyed" in line(45)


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


def test_cells_in_one_run_only_are_named():
    both, other = cell(reading(9)), cell(reading(9), "gsm")
    assert compare(results(both, other), results(both)).unmatched == [
        "gsm (ripple, 10 s) is only in the first run"
    ]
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
