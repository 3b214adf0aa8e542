"""Which of a stream's speech was found to be what, and the totals that a verdict needs."""

from bisect import bisect_right
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import groupby
from typing import NamedTuple

from laidline_stream.base.events import Payload, Span, Verdict, iso_time

MOST_SPANS = 10_000  # past this, later speech is one span, and is not called verified there

_OPEN_BLOCKS = 400  # of speech, which may still get another label
_BOUND: tuple[Verdict, ...] = ("verified", "replayed", "copied")


@dataclass(slots=True, eq=False)
class Label:
    """Speech under one label is one span. A mark's label gets its payload once that is read."""

    verdict: Verdict | None  # None for our own echo
    payload: Payload | None = None
    issuer: int | None = None  # with no payload, from a foreign read
    spoken_at: float | None = None


class Coverage(NamedTuple):
    """In seconds of speech."""

    spans: tuple[Span, ...] = ()
    total: float = 0.0
    verified: float = 0.0
    other: float = 0.0  # unmarked, or of another issuer than the one who spoke most
    longest_unverified: float = 0.0
    unverified_tail: float = 0.0  # of that, what came last and is left out of the above
    copied: bool = False
    replayed: bool = False


class _Totals:
    def __init__(self) -> None:
        self.spans: list[Span] = []
        self.label: Label | None = None  # of the last span
        self.seconds = 0.0  # of its speech
        self.by_verdict: defaultdict[Verdict, float] = defaultdict(float)
        self.by_issuer: defaultdict[int, float] = defaultdict(float)
        self.longest_unverified = self.unverified = self.unmarked = 0.0

    def copy(self) -> _Totals:
        twin = _Totals()
        vars(twin).update(vars(self), spans=self.spans[:])
        twin.by_verdict, twin.by_issuer = self.by_verdict.copy(), self.by_issuer.copy()
        return twin

    def add(self, label: Label, start: float, end: float, seconds: float, telling: float) -> None:
        """Unmarked speech counts as such only from `telling` seconds in a row."""
        if (verdict := label.verdict) is None:
            return
        payload, before = label.payload, self.seconds if label is self.label else 0.0
        self.seconds = before + seconds
        issuer = payload.issuer if payload else label.issuer
        self.by_verdict[verdict] += seconds
        if issuer is not None:
            self.by_issuer[issuer] += seconds
        if verdict == "unmarked":
            if self.seconds < telling:
                verdict = "insufficient"
            else:
                self.unmarked += seconds + (before if before < telling else 0)
        if verdict == "verified":
            self.longest_unverified = max(self.longest_unverified, self.unverified)
        self.unverified = 0.0 if verdict == "verified" else self.unverified + seconds
        if label is self.label and len(self.spans) < MOST_SPANS:
            self.spans[-1] = replace(self.spans[-1], end=round(end, 2), verdict=verdict)
        elif len(self.spans) >= MOST_SPANS:
            self.spans[-1] = Span(start=self.spans[-1].start, end=round(end, 2), verdict="mixed")
        else:
            self.spans.append(
                Span(
                    start=round(start, 2),
                    end=round(end, 2),
                    verdict=verdict,
                    issuer=payload.issuer if payload else None,
                    id=payload.id if payload else None,
                    spoken_at=None if label.spoken_at is None else iso_time(label.spoken_at),
                    key=payload.key if payload else None,
                    name=payload.name if payload else None,
                )
            )
        self.label = label


class Spans:
    def __init__(self) -> None:
        self.unmarked, self.echo = Label("unmarked"), Label(None)
        self.mark: Label | None = None  # for speech now, while a mark is present
        self.telling_seconds = 0.0  # of speech that this line needs to show a mark
        self._ends: list[float] = []  # of each block of speech, with its length and label
        self._seconds: list[float] = []
        self._labels: list[Label] = []
        self._closed = _Totals()

    def hear(self, t: float, seconds: float, label: Label) -> None:
        """A block of speech has ended at `t`."""
        self._ends.append(t)
        self._seconds.append(seconds)
        self._labels.append(label)
        if len(self._ends) > 1.25 * _OPEN_BLOCKS:
            self._add_to(self._closed, count := len(self._ends) - _OPEN_BLOCKS)
            del self._ends[:count], self._seconds[:count], self._labels[:count]

    def relabel(self, start: float, end: float, label: Label, only: Label | None = None) -> None:
        """Of the blocks mostly between these times. Only a binder overrules a binder."""
        labels, binds = self._labels, label.verdict in _BOUND
        first, last = (bisect_right(self._ends, time + 0.05) for time in (start, end))
        for n in range(first, last):
            old = labels[n]
            if only not in (None, old) or (old is self.echo and label is self.unmarked):
                continue
            if old.verdict not in _BOUND or (binds and old.verdict == "copied"):
                labels[n] = label

    def carry_on(self, earlier: Coverage) -> None:
        """From what another scorer had found."""
        for span in earlier.spans:
            share = earlier.total / sum(each.end - each.start for each in earlier.spans)
            label = Label(span.verdict, issuer=span.issuer)
            self._closed.add(label, span.start, span.end, share * (span.end - span.start), 0)
        self._closed.spans = list(earlier.spans)

    def coverage(self) -> Coverage:
        totals = self._closed.copy()
        self._add_to(totals, len(self._ends))
        seconds, issuers = totals.by_verdict, totals.by_issuer.values()
        return Coverage(
            tuple(totals.spans),
            sum(seconds.values()),
            seconds.get("verified", 0.0),
            totals.unmarked + sum(issuers) - max(issuers, default=0),
            totals.longest_unverified,
            totals.unverified,
            "copied" in seconds,
            "replayed" in seconds,
        )

    def _add_to(self, totals: _Totals, count: int) -> None:
        for label, first, last in self._groups(count):
            start = max(self._ends[first] - self._seconds[first], 0)
            seconds = sum(self._seconds[first:last])
            totals.add(label, start, self._ends[last - 1], seconds, self.telling_seconds)

    def _groups(self, count: int) -> Iterator[tuple[Label, int, int]]:
        last = 0
        for label, same in groupby(self._labels[:count]):
            first, last = last, last + len(list(same))
            yield label, first, last
