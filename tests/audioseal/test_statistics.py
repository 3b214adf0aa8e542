"""Monte Carlo on synthetic logits with the published weights' false peaks."""

import numpy as np
import pytest

from laidline_stream.carriers.audioseal.calibrate import calibrate
from laidline_stream.carriers.audioseal.cells import Stretch, guess_cycles
from laidline_stream.carriers.audioseal.scanner import STREAMING
from laidline_stream.payload.code import BCH
from laidline_stream.payload.decode import SoftWord, chance_level

from .synthetic import RATE, SyntheticCarrier, Turn, word_of

A, B = word_of(77), word_of(5)
SEEDS = range(100, 110)  # not those that the constants were chosen on


def anywhere(seed):
    return int(np.random.default_rng(seed).integers(8 * RATE))


def reads(seconds, seeds=SEEDS, inverted=False, ppm=0, **options):
    """How many of the seeds give the payload."""
    turns = {seed: [Turn(seconds, A, anywhere(seed), inverted, ppm)] for seed in seeds}
    ids = [SyntheticCarrier(turns[seed], seed, **options).events()[-1].id for seed in seeds]
    assert set(ids) <= {77, None}
    return ids.count(77)


@pytest.mark.parametrize("inverted", [False, True])
def test_the_true_peak_wins_by_8_seconds(inverted):
    assert reads(8, inverted=inverted) == len(SEEDS)


@pytest.mark.parametrize("scale", [0.03, 20])
def test_the_scale_of_the_logits_does_not_matter(scale):
    assert reads(8, SEEDS[:3], scale=scale) == 3


@pytest.mark.parametrize("ppm", [-100, 100])
def test_a_drifting_clock_is_followed(ppm):
    assert reads(10, ppm=ppm) >= 9


def test_a_noisy_line_is_read_in_the_end():
    assert reads(24, noise=0.5) >= 8


def test_the_streaming_pair_with_its_one_sample_peak():
    assert reads(10, SEEDS[:4], profile=STREAMING) == 4


def test_cycles_add_up_where_one_will_not_do():
    rng = np.random.default_rng(0)
    frames = np.tile(np.repeat(2.0 * A.reshape(8, 16) - 1, 50, axis=0), (6, 1))[137:]
    noisy = (frames + rng.normal(0, 1.3 * 50**0.5, frames.shape)).astype(np.float32)
    log = [Stretch(at, noisy[at : at + 25], np.ones(25, np.float32)) for at in range(0, 2250, 25)]

    def evidence(log):
        softs = [np.roll(c.soft(), n, axis=0) for c in guess_cycles(log) for n in range(8)]
        return max(SoftWord(soft.ravel()).evidence(A) for soft in softs)

    assert evidence(log[:16]) < chance_level(issuers=1)
    assert evidence(log) > 63


@pytest.mark.parametrize("landing", [14, -15, 29, -30, 7, 160])
def test_a_turn_that_lands_on_a_false_peak_is_noticed(landing):
    turns = [Turn(7, A), Turn(1, silent=True), Turn(14, B, 3 * RATE + landing)]
    events = SyntheticCarrier(turns, 100).events()
    assert [event.id for event in events if event.event == "payload"] == [77, 5]


def test_short_turns_on_moving_grids_add_up():
    found = 0
    for seed in SEEDS:
        rng, position, turns = np.random.default_rng(seed), anywhere(seed), []
        for seconds in rng.uniform(2, 3.5, 4):
            turns += [Turn(seconds, A, position), Turn(rng.uniform(0.6, 3), silent=True)]
            position += round(seconds * RATE)
        found += SyntheticCarrier(turns, seed).events()[-1].id == 77
    assert found >= 9


def test_confident_nonsense_is_never_a_word_and_spares_the_tag_budget():
    nonsense = np.random.default_rng(0).integers(0, 2, 128)
    carrier = SyntheticCarrier([Turn(40, nonsense)], 100)
    assert [event.event for event in carrier.events()] == ["presence", "summary"]
    softs = [SoftWord(read.soft) for _, read in carrier.offered]
    assert 50 < len(softs) < 16 * 40
    passing = [s for s in softs if s.evidence(BCH.encode(s.decode(7))) > chance_level(1) + 3]
    assert len(passing) <= 2


@pytest.mark.parametrize("noise", [0.6, 0.8, 1.0])
def test_ratios_predict_their_own_errors(noise):
    rng = np.random.default_rng(0)
    signs = rng.choice([-1, 1], (200, 8, 16))
    means = (7 * (signs + rng.normal(0, noise, signs.shape))).astype(np.float32)
    ratios = np.array([calibrate(cells, np.full(8, 50, np.float32)) for cells in means])
    predicted = (1 / (1 + np.exp(np.abs(ratios)))).mean()
    assert predicted == pytest.approx((ratios * signs < 0).mean(), rel=0.25)
