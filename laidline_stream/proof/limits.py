"""How much a stranger may learn by asking, in a way that shuts no genuine caller out."""

import time
from collections import OrderedDict
from collections.abc import Hashable

from laidline_stream.payload.verifier import BURST_CHECKS, CHECKS_PER_HOUR

_REMEMBERED = 50_000


class Budgets:
    """A token bucket for each key. Past a number of keys, the longest unused is forgotten."""

    def __init__(self, burst: float, per_hour: float) -> None:
        self._burst, self._per_second = burst, per_hour / 3600
        self._spent: OrderedDict[Hashable, tuple[float, float]] = OrderedDict()  # and when

    def _used(self, key: Hashable, now: float) -> float:
        spent, at = self._spent.get(key, (0.0, now))
        return max(0.0, spent - (now - at) * self._per_second)

    def has(self, key: Hashable) -> bool:
        return self._used(key, time.monotonic()) + 1 <= self._burst

    def spend(self, key: Hashable, amount: float = 1) -> None:
        now = time.monotonic()
        self._spent[key] = min(self._burst, max(0.0, self._used(key, now) + amount)), now
        self._spent.move_to_end(key)
        if len(self._spent) > _REMEMBERED:
            self._spent.popitem(last=False)


class Limits:
    """A bank passes on its callers' forgeries, so no failure may bar an address as a whole."""

    def __init__(self) -> None:
        self._wrong_words = Budgets(BURST_CHECKS, CHECKS_PER_HOUR)  # by issuer
        self._wrong_words_from = Budgets(4, 4)  # by address
        self._failures = Budgets(200, 200)  # by word
        self._failures_from = Budgets(16, 16)  # by word and address
        self._questions_from = Budgets(500, 7200)  # the same
        self._proven: OrderedDict[int, None] = OrderedDict()

    def tells_of_tags(self, issuer: int, word: int, address: str) -> bool:
        """If not, only verified speech gets an answer, and that cannot be had by guessing."""
        shared, own = self._wrong_words.has(issuer), self._wrong_words_from.has(address)
        return shared or own or word in self._proven

    def wrong_word(self, issuer: int, address: str) -> None:
        self._wrong_words.spend(issuer)
        self._wrong_words_from.spend(address)

    def admits(self, word: int, address: str) -> bool:
        """Once a word has failed too often, each address has only a few failures of its own."""
        mine = word, address
        may_fail = self._failures.has(word) or self._failures_from.has(mine)
        if admitted := may_fail and self._questions_from.has(mine):
            self._questions_from.spend(mine)
        return admitted

    def answered(self, word: int, address: str, proven: bool, failed: bool) -> None:
        if failed:
            self._failures.spend(word)
            self._failures_from.spend((word, address))
        if proven:
            self._proven[word] = None
            self._proven.move_to_end(word)
            if len(self._proven) > _REMEMBERED:
                self._proven.popitem(last=False)
