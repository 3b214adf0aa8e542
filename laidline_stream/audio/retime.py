"""Undoes a change of playing speed."""

from contextlib import suppress
from typing import NamedTuple

import av
import numpy as np
from av.filter import Graph

from laidline_stream.audio.pcm import EMPTY, PcmInput
from laidline_stream.audio.resample import Resampler
from laidline_stream.base.arrays import Floats

RATE = 8000  # of the restored audio
# `atempo` sizes its pieces by the rate. Told half, it cuts 32 ms ones, which disturb a mark less.
_TEMPO_RATE = RATE // 2


class Change(NamedTuple):
    """How many times faster than it was spoken a recording plays."""

    speed: float = 1.0  # pitch and all
    tempo: float = 1.0  # with its pitch kept

    @property
    def factor(self) -> float:
        return self.speed * self.tempo


class Restorer:
    """Takes one channel that has had `change`, and gives it as it was, at RATE."""

    def __init__(self, sample_rate: int, change: Change) -> None:
        self._input = PcmInput()
        self._resampler = Resampler(round(sample_rate / change.speed), RATE)
        self._graph = None
        if change.tempo != 1:
            self._graph = graph = Graph()
            graph.threads = 1
            graph.link_nodes(
                graph.add_abuffer(format="flt", layout="mono", sample_rate=_TEMPO_RATE),
                graph.add("atempo", str(1 / change.tempo)),
                graph.add("abuffersink"),
            ).configure()

    def feed(self, audio: Floats, last: bool = False) -> Floats:
        audio = self._resampler.feed(self._input.floats(audio))
        if last:
            audio = np.concatenate([audio, self._resampler.flush()])
        if not self._graph:
            return audio
        if len(audio):
            frame = av.AudioFrame.from_ndarray(audio[None], "flt", "mono")
            frame.sample_rate = _TEMPO_RATE
            self._graph.push(frame)
        if last:
            self._graph.push(None)
        pieces = [EMPTY]
        with suppress(av.BlockingIOError, av.EOFError):
            while isinstance(piece := self._graph.pull(), av.AudioFrame):
                pieces.append(np.frombuffer(piece.planes[0], np.float32, piece.samples))
        return np.concatenate(pieces)
