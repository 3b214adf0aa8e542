import numpy as np
import pytest

from laidline_stream.carriers.ripple import layout, tracker
from laidline_stream.carriers.ripple.pool import add_soft_bits
from laidline_stream.carriers.ripple.scanner import LAG_BLOCKS
from laidline_stream.payload.code import BCH
from support import KEY

WORD = BCH.encode(KEY.seal(77))


def scores(beliefs):
    banks, blocks = tracker.new_banks(), beliefs.reshape(-1, tracker.BLOCK_HOPS, layout.CHIPS)
    return np.array(
        [
            tracker.search(banks, n * tracker.BLOCK_HOPS, block, tracker.PAUSE_IN_SPEECH)
            for n, block in enumerate(blocks)
        ]
    )


@pytest.mark.parametrize("period", [4, 50, 1024, 60_000])
def test_confident_looping_nonsense_stays_within_the_bound(period):
    loop = np.tanh(np.random.default_rng(period).normal(0, 1, (period, layout.CHIPS)))
    peak = scores(np.resize(loop, (60_000, layout.CHIPS)).astype(np.float32)).max()
    assert peak < tracker.THRESHOLD
    assert tracker.false_alarms_per_hour(tracker.THRESHOLD) == pytest.approx(1e-3)


def test_a_faint_match_is_not_counted_again_on_each_loop():
    beliefs = np.repeat(0.015 * layout.SIGNS, layout.PHASES, axis=0)  # 15 nats in a whole pattern
    assert scores(np.tile(beliefs, (20, 1))).max() < 22


def test_alignment_finds_the_marked_blocks_and_their_bits():
    rng = np.random.default_rng(0)
    beliefs = np.tanh(rng.normal(0, 0.8, (600, layout.CHIPS))).astype(np.float32)
    hops = 200 + 2 * np.arange(100) + np.arange(100) // 25  # a slip every half second
    beliefs[hops] = (
        0.9 * np.roll(layout.chips_for(BCH, WORD), 30, axis=0)[:100]
    )  # across the loop's end
    bits, pauses = np.zeros(128, np.float32), np.full(60, tracker.PAUSE_IN_SPEECH, np.float32)
    marked, placed = tracker.align(tracker.new_checkpoint(), beliefs, pauses, 0)
    add_soft_bits(placed, layout.WORD_PLACES[BCH], bits)
    elsewhere = np.concatenate([marked[:17], marked[43:-LAG_BLOCKS]])
    assert elsewhere.mean() < 0.1 and elsewhere.max() < 0.5
    assert marked[21:39].min() > 0.79  # a block with a slip may hold four frames of its five
    assert np.array_equal(bits > 0, WORD)
