"""Running the detector on many windows at once, whichever streams and grid phases they are from."""

from collections import defaultdict
from collections.abc import Generator, Sequence
from dataclasses import dataclass
from typing import Protocol

import numpy as np

from laidline_stream.base.arrays import Floats
from laidline_stream.carriers.audioseal.engine import Engine
from laidline_stream.carriers.audioseal.layout import CELL_BITS, FRAME
from laidline_stream.carriers.audioseal.network import TRUNK_STRIDE, DetectorNetwork


@dataclass(frozen=True, slots=True)
class Window:
    """Audio to score from a fresh state, as stock AudioSeal would score it as a clip.

    A fresh state is also what keeps the CPU and a GPU from drifting apart over a long call.
    """

    audio: Floats
    frames: int
    # Score `frames` frames from each of these samples: multiples of TRUNK_STRIDE.
    shifts: Sequence[int] = (0,)


@dataclass(frozen=True, slots=True)
class Logits:
    bits: Floats  # (frames, 16): each frame's mean, positive for a 1
    presence: Floats  # (frames, 320): one a sample, positive for marked

    def marked_share(self) -> Floats:
        """For each frame, the share of its samples that the detector calls marked."""
        share: Floats = (self.presence > 0).mean(axis=1, dtype=np.float32)
        return share


# Work that pauses to have windows scored. It is sent their logits: one for each shift, in order.
type Task[T] = Generator[Sequence[Window], Sequence[Logits], T]


class ScoreWindows(Protocol):
    def __call__(self, windows: Sequence[Window]) -> list[Logits]: ...


def run_together[T](score: ScoreWindows, tasks: Sequence[Task[T]]) -> list[T]:
    """Run tasks to their ends, scoring in one batch whatever they are all waiting for."""
    results: dict[int, T] = {}
    replies: dict[int, Sequence[Logits] | None] = dict.fromkeys(range(len(tasks)))
    while replies:
        waiting = {}
        for index, reply in replies.items():
            try:
                waiting[index] = next(tasks[index]) if reply is None else tasks[index].send(reply)
            except StopIteration as end:
                results[index] = end.value
        batch = [window for windows in waiting.values() for window in windows]
        logits = iter(score(batch) if batch else ())
        replies = {
            index: [next(logits) for window in windows for _ in window.shifts]
            for index, windows in waiting.items()
        }
    return [results[index] for index in range(len(tasks))]


class NetworkScorer:
    def __init__(self, network: DetectorNetwork, engine: Engine) -> None:
        self._network = network
        self._engine = engine

    def __call__(self, windows: Sequence[Window]) -> list[Logits]:
        alike: dict[tuple[int, int, tuple[int, ...]], list[int]] = defaultdict(list)
        for index, window in enumerate(windows):
            alike[len(window.audio), window.frames, tuple(window.shifts)].append(index)
        scored: dict[int, Floats] = {}
        with self._engine.running():
            for (_, _, shifts), members in alike.items():
                size = max(1, self._engine.narrow_batch // len(shifts))
                for first in range(0, len(members), size):
                    batch = members[first : first + size]
                    rows = self._score_alike([windows[index] for index in batch])
                    scored.update(zip(batch, rows, strict=True))
        return [
            Logits(row[:, :CELL_BITS], row[:, CELL_BITS:])
            for index in range(len(windows))
            for row in scored[index]
        ]

    def _score_alike(self, windows: Sequence[Window]) -> Floats:
        """Return (window, shift, frame, logit)."""
        engine, frames, shifts = self._engine, windows[0].frames, windows[0].shifts
        audio = engine.put(np.stack([window.audio for window in windows])[..., None])
        features = engine.join(
            [
                self._network.trunk(audio[first : first + engine.wide_batch])
                for first in range(0, len(windows), engine.wide_batch)
            ]
        )
        steps = frames * FRAME // TRUNK_STRIDE
        crops = [features[:, shift // TRUNK_STRIDE :][:, :steps] for shift in shifts]
        logits = engine.get(self._network.top(engine.join(crops) if len(crops) > 1 else crops[0]))
        return logits.reshape(len(shifts), len(windows), frames, -1).swapaxes(0, 1)
