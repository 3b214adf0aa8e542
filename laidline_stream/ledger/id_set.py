"""A set of ids as runs, since ids are handed out in order."""

from collections.abc import Iterable, Sequence


class IdSet:
    def __init__(self, runs: Iterable[Sequence[int]] = ()) -> None:
        self.runs = [(start, stop) for start, stop in runs]  # in order, and apart

    def __len__(self) -> int:
        return sum(stop - start for start, stop in self.runs)

    def add(self, ids: range) -> None:
        if not ids:
            return
        start, stop, apart = ids.start, ids.stop, []
        for low, high in self.runs:
            if high < start or low > stop:
                apart.append((low, high))
            else:
                start, stop = min(start, low), max(stop, high)
        self.runs = sorted([*apart, (start, stop)])

    def first_free(self, *ranges: range) -> int | None:
        """The first id of `ranges`, taken in turn, that is not in the set."""
        for ids in ranges:
            id = next((high for low, high in self.runs if low <= ids.start < high), ids.start)
            if id in ids:
                return id
        return None
