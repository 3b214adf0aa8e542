"""Whether a mark that has shown is still there, and how long to wait for it."""

from laidline_stream.carriers.ripple import layout

MARKED, UNMARKED = 0.8, 0.2  # the share of a block past which it counts as one or the other
# After a mark ends, a waiting path resumes by luck now and then, but never for this much.
SUPPORTING_NATS = 8.0
MOST_CREDIT = 24.0  # the rest covers the start of a turn, before its mark is placed
EXPECTED_NATS = 28.0  # a mark is lost once this much evidence has failed to come

_PILOTS_PER_SECOND = layout.CHIPS / 2 / layout.FRAME_SECONDS


class Support:
    def __init__(self, block_seconds: float) -> None:
        self._block_seconds = block_seconds
        self._credit = MOST_CREDIT  # marked speech adds to it, and unmarked speech drains it
        self._block_nats = 0.0  # the mean, over marked speech

    def hear(self, mean_square: float, marked: float) -> bool:
        """Takes the power of each block's beliefs in turn, and says if they support the mark."""
        if marked < UNMARKED:
            self._credit = max(0.0, self._credit - self._block_nats)
        if marked < MARKED:
            return False
        nats = _PILOTS_PER_SECOND * self._block_seconds * mean_square / 2
        self._credit = min(MOST_CREDIT, self._credit + nats)
        if self._credit < SUPPORTING_NATS:
            return False
        self._block_nats += (nats - self._block_nats) * (0.1 if self._block_nats else 1)
        return True

    @property
    def seconds_to_show(self) -> float:
        """A weak line takes longer to show its mark again."""
        return self._block_seconds * EXPECTED_NATS / (self._block_nats + 1e-9)
