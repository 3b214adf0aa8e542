from laidline_stream.carriers.ripple.support import Support

STRONG, WEAK = 0.8**2, 0.4**2  # mean squares of beliefs


def after(marked_blocks, unmarked_blocks):
    support = Support(0.1)
    assert all(support.hear(STRONG, 1.0) for _ in range(marked_blocks))
    assert not any(support.hear(WEAK, 0.0) for _ in range(unmarked_blocks))
    return support


def test_a_lucky_run_long_after_the_mark_neither_supports_it_nor_buys_it_time():
    support = after(20, 15)
    patience = support.seconds_to_show
    assert not any(support.hear(WEAK, 1.0) for _ in range(3))
    assert support.seconds_to_show == patience


def test_a_mark_that_returns_is_supported_within_a_few_blocks():
    support = after(20, 15)
    assert [support.hear(STRONG, 1.0) for _ in range(4)] == [False, False, True, True]


def test_a_turn_whose_start_was_not_placed_is_supported_at_once():
    assert after(20, 3).hear(WEAK, 1.0)
