"""Marking a stream: the generator run piece by piece, with the result of one whole-clip pass."""

from typing import Any

import numpy as np

from laidline_stream.audio.resample import Resampler
from laidline_stream.base.arrays import Bits, Floats
from laidline_stream.carriers.audioseal.engine import Engine, Layer, Recurrent
from laidline_stream.carriers.audioseal.layout import (
    CELL_BITS,
    CELL_FRAMES,
    CELLS,
    FRAME,
    SAMPLE_RATE,
)
from laidline_stream.carriers.audioseal.network import GeneratorNetwork

# Fixed, so that chunking cannot change even the rounding. With the 8 frames that the base
# generator looks ahead, at most 0.4 s is held back.
_HOP = 12 * FRAME
_NOTHING: Floats = np.zeros(0, np.float32)


class AudioSealEmbedder:
    """Each turn is a clip of its own, but the grid and the cycle carry on from the last.

    Flushed turns played back to back then need no new search, and short ones add up to a payload.
    """

    wanted_samples = 0

    def __init__(
        self, network: GeneratorNetwork, engine: Engine, causal: bool, word: Bits, sample_rate: int
    ) -> None:
        self._network = network
        self._engine = engine
        self._causal = causal
        self._rate = sample_rate
        cells = word.reshape(CELLS, CELL_BITS)
        self._messages = network.embedding[np.arange(CELL_BITS), cells].sum(axis=1)
        self._emitted = 0  # samples, over all turns
        self._owed = 0  # samples fed in this turn and not yet marked
        self._held = _NOTHING
        self.discard()

    def feed(self, audio: Floats) -> Floats:
        self._owed += len(audio)
        self._held = np.concatenate([self._held, self._down.feed(audio)])
        whole = len(self._held) - len(self._held) % _HOP
        marks = [self._mark(self._held[at : at + _HOP]) for at in range(0, whole, _HOP)]
        self._held = self._held[whole:].copy()
        return self._emit(self._up.feed(np.concatenate(marks))) if marks else _NOTHING

    def flush(self) -> Floats:
        if not self._owed:
            return _NOTHING
        last = self._mark(np.concatenate([self._held, self._down.flush()]), last=True)
        # Rounding in the two resamplers can leave it a sample or two off the input's length.
        spare = np.zeros(self._owed, np.float32)
        mark = self._emit(np.concatenate([self._up.feed(last), self._up.flush(), spare]))
        self.discard()
        return mark

    def discard(self) -> None:
        frame, into_frame = divmod(round(self._emitted * SAMPLE_RATE / self._rate), FRAME)
        self._clip = _Clip(self._network, self._engine, self._causal, self._messages, frame)
        self._down = Resampler(self._rate, SAMPLE_RATE)
        self._up = Resampler(SAMPLE_RATE, self._rate)
        self._held = np.zeros(into_frame, np.float32)
        self._lead_in = into_frame
        self._owed = 0

    def _mark(self, audio: Floats, last: bool = False) -> Floats:
        mark = self._clip.push(audio, last)
        skipped = min(self._lead_in, len(mark))
        self._lead_in -= skipped
        return mark[skipped:]

    def _emit(self, mark: Floats) -> Floats:
        mark = mark[: self._owed]
        self._owed -= len(mark)
        self._emitted += len(mark)
        return mark


class _Clip:
    """One pass of the generator at 16 kHz. Arrays between its stages are (time, channels)."""

    def __init__(
        self, network: GeneratorNetwork, engine: Engine, causal: bool, messages: Floats, frame: int
    ) -> None:
        def stage(layer: Layer, reach: int, steps_in: int = 1, steps_out: int = 1) -> _Stage:
            context = (2 * reach, 0) if causal else (reach, reach)
            return _Stage(engine, layer, context, steps_in, steps_out)

        self._engine = engine
        self._downsample = stage(network.downsample, 1, steps_in=FRAME)
        self._encoder_lstm = stage(_stateful(network.encoder_lstm), 0)
        self._to_latent = stage(network.to_latent, 3)
        self._decoder = (
            stage(network.from_latent, 3),
            stage(_stateful(network.decoder_lstm), 0),
            stage(network.upsample, 1, steps_out=FRAME),
        )
        self._messages = messages
        self._frame = frame
        self._owed = 0

    def push(self, audio: Floats, last: bool) -> Floats:
        self._owed += len(audio)
        with self._engine.running():
            x: Floats | None = audio[:, None]
            for stage in (self._downsample, self._encoder_lstm, self._to_latent):
                x = stage.push(x, last)
            if x is not None:
                x = x + self._messages[(self._frame + np.arange(len(x))) // CELL_FRAMES % CELLS]
                self._frame += len(x)
            for stage in self._decoder:
                x = stage.push(x, last)
        mark = _NOTHING if x is None else x[: self._owed, 0]
        self._owed -= len(mark)
        return mark


def _stateful(lstm: Recurrent) -> Layer:
    state: Any = None

    def run(x: Any) -> Any:
        nonlocal state
        y, state = lstm(x, state)
        return y

    return run


class _Stage:
    """Runs a layer with enough frames on each side that its zero padding is never felt."""

    def __init__(
        self, engine: Engine, layer: Layer, context: tuple[int, int], steps_in: int, steps_out: int
    ) -> None:
        self._engine = engine
        self._layer = layer
        self._before, self._after = context
        self._steps_in, self._steps_out = steps_in, steps_out  # in a frame
        self._held: list[Floats] = []
        self._done = 0  # frames of `_held` whose output has been returned

    def push(self, x: Floats | None, last: bool) -> Floats | None:
        """Return the output that is now final, or None if there is none."""
        self._held += [] if x is None else [x]
        frames = -(-sum(map(len, self._held)) // self._steps_in)
        ready = frames if last else frames - self._after
        if ready <= self._done:
            return None
        held = np.concatenate(self._held)
        y = self._engine.get(self._layer(self._engine.put(held[None])))[0]
        final: Floats = y[self._done * self._steps_out : ready * self._steps_out]
        self._done = min(ready, self._before)
        self._held = [held[(ready - self._done) * self._steps_in :]]
        return final
