"""Looks for a mark in a recording that plays at another speed, on a sample of its sound."""

import math
from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from laidline_stream.audio.retime import RATE, Change, Restorer
from laidline_stream.base.arrays import Floats
from laidline_stream.carriers.base import Carrier, Evidence
from laidline_stream.streams import StreamSet

# Ripple's reader follows a speed that is 2 % off, and a tempo that is 8 % off.
_SPEEDS = (0.86, 0.89, 0.925, 0.96, 1.04, 1.075, 1.11, 1.145)
_TEMPOS = (0.75, 0.85, 1.15, 1.3, 1.45)
_USUAL_RATES = (8000, 11025, 16000, 22050, 24000, 32000, 44100, 48000)
# For audio that was converted after the mistake, so that its rate says nothing of it.
_USUAL_MISTAKES = (1 / 3, 1 / 2, 2 / 3, 16000 / 22050, 22050 / 16000, 3 / 2, 2, 3)
_SPEED_STEP, _TEMPO_STEP = 0.01, 0.05  # to which a factor is then found
_MOST_STEPS = 6

_BLOCKS_AT_ONCE = 4
_MOST_SKIPPED = 30  # blocks between two that are tried
_QUIET = 0.01  # of the loudest block's power
_MOST_STRETCH = 1.5  # no try scores more than this many times a full set of blocks
_PROMISING_NATS = 4  # under the threshold; unmarked speech stays about 10 under it
_SHARE_OF_ALARMS = 0.01  # that all the tries together may add to those of the plain reading
_PIECE_SECONDS = 0.7  # short enough that a strong mark's score stays under its cap


class SpeedSearch:
    """Takes one channel's blocks. It tries the first few, and then ever fewer."""

    def __init__(self, carrier: Carrier[Any], sample_rate: int) -> None:
        self._carrier = carrier
        self._rate = sample_rate
        speeds = {*(sample_rate / rate for rate in _USUAL_RATES), *_USUAL_MISTAKES} - {1}
        self._mistakes = [Change(speed=s) for s in sorted(speeds) if sample_rate / s >= RATE]
        self._tries = [
            *(Change(speed=speed) for speed in _SPEEDS),
            *(Change(tempo=tempo) for tempo in _TEMPOS),
            *self._mistakes,
        ]
        self._waiting: list[Floats] = []
        self._taken = self._to_skip = 0
        self._loudest = 0.0
        self._best_score = carrier.threshold - _PROMISING_NATS
        self._best: tuple[list[Change], list[Floats]] | None = None

    @property
    def is_sure(self) -> bool:
        """Whether a mark was heard, allowing for the number of tries."""
        lengths = sum(change.factor for change in self._tries)  # as multiples of the sample's
        allowance = math.log(lengths / _SHARE_OF_ALARMS)
        return self._best_score >= self._carrier.threshold + allowance

    def hear(self, block: Floats) -> None:
        power = float(block.var())
        self._loudest = max(self._loudest, power)
        self._to_skip -= 1
        if self.is_sure or self._to_skip > 0 or power <= _QUIET * self._loudest:
            return
        if len(self._waiting) == _BLOCKS_AT_ONCE:
            self._try_waiting()
        self._waiting.append(block.copy())
        self._taken += 1
        self._to_skip = min(self._taken - _BLOCKS_AT_ONCE, _MOST_SKIPPED)

    def finish(self) -> Change | None:
        """The change that is worth undoing, if any."""
        if self._waiting and not self.is_sure:
            self._try_waiting()
        if not self._best:
            return None
        promising, blocks = self._best
        fits = {change: self._fit(blocks, change) for change in (Change(), *promising)}
        for _ in range(_MOST_STEPS):
            best = max(fits, key=fits.__getitem__)
            if not (untried := [c for c in self._near(best) if c not in fits]):
                break
            fits |= {change: self._fit(blocks, change) for change in untried}
        best = max(fits, key=fits.__getitem__)
        if best.tempo != 1:
            best = self._settled_tempo(blocks, best.tempo, fits)
        return None if best == Change() else best

    def _settled_tempo(
        self, blocks: Sequence[Floats], tempo: float, fits: dict[Change, float]
    ) -> Change:
        """Each tempo's fit is noisy and their peak is wide, so take the top of a parabola."""
        changes = [Change(tempo=round(tempo + more * _TEMPO_STEP, 2)) for more in range(-3, 4)]
        tempos = [change.tempo for change in changes]
        near = [fits[c] if c in fits else self._fit(blocks, c) for c in changes]
        return changes[int(np.polyval(np.polyfit(tempos, near, 2), tempos).argmax())]

    def _near(self, change: Change) -> list[Change]:
        """The round factors next to it."""
        if change.tempo != 1:
            return [Change(tempo=tempo) for tempo in _around(change.tempo, _TEMPO_STEP)]
        if change == Change() or change in self._mistakes:
            return []
        return [Change(speed=speed) for speed in _around(change.speed, _SPEED_STEP)]

    def _try_waiting(self) -> None:
        blocks, self._waiting = self._waiting, []
        scores = self._scores(self._restored(blocks, change) for change in self._tries)
        if max(scores) > self._best_score:
            self._best_score = max(scores)
            least = self._best_score - _PROMISING_NATS
            found = zip(self._tries, scores, strict=True)
            self._best = [change for change, score in found if score >= least], blocks

    def _restored(self, blocks: Sequence[Floats], change: Change) -> Floats:
        most = round(len(blocks[0]) * _BLOCKS_AT_ONCE * _MOST_STRETCH / change.factor)
        return Restorer(self._rate, change).feed(np.concatenate(blocks)[:most], last=True)

    def _fit(self, blocks: Sequence[Floats], change: Change) -> float:
        """Higher for a truer change. Near ones are cut at the same words, to compare them."""
        audio = self._restored(blocks, change)
        seconds = len(audio) / RATE
        if abs(math.log(change.factor)) < math.log(2):
            seconds /= change.factor
        pieces = np.array_split(audio, round(seconds / _PIECE_SECONDS) or 1)
        floor = self._carrier.threshold / 2  # about what chance gives each piece
        return sum(max(0, score - floor) for score in self._scores(pieces))

    def _scores(self, clips: Iterable[Floats]) -> list[float]:
        """The best presence score in each clip."""
        best: defaultdict[str, float] = defaultdict(float)

        def note(stream: str, _carrier: str, _t: float, evidence: Evidence) -> None:
            best[stream] = max(best[stream], evidence.score)

        streams, names = StreamSet(carrier=self._carrier, trace=note), []
        for number, clip in enumerate(clips):
            names.append(str(number))
            streams.open(names[-1]).write(clip, RATE)
        streams.score()
        return [best[name] for name in names]


def _around(value: float, step: float) -> list[float]:
    return [round((round(value / step) + more) * step, 2) for more in (-1, 0, 1)]
