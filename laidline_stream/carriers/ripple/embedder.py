"""Computes ripple's mark at the stream's own sample rate.

A 40 ms window has bins 25 Hz apart at any rate, so nothing is resampled, and the bins above
4 kHz are simply left out of the mark.
"""

import copy
import math
from typing import Any, Protocol

import numpy as np

from laidline_stream.audio.pcm import EMPTY
from laidline_stream.base.arrays import Floats
from laidline_stream.base.jit import kernel
from laidline_stream.carriers.ripple import layout
from laidline_stream.carriers.ripple.network import Network
from laidline_stream.carriers.spectra import real_fft

FRAMES_PER_SECOND = layout.RATE // layout.FRAME
# A network call costs far more than a frame does, so frames gather until this much is
# held. The mixer adds 4 ms. Fed 20 ms at a time, that is three frames a call and 84 ms at most.
MOST_HELD_SECONDS = 0.09


@kernel
def _span(first: int, count: int, rate: int) -> int:
    """Samples in `count` frames. Frame k starts at k * rate // 50, which need not step evenly."""
    return (first + count) * rate // FRAMES_PER_SECOND - first * rate // FRAMES_PER_SECOND


@kernel
def _cut_frames(audio: Floats, first: int, rate: int, window: Floats, out: Floats) -> Floats:
    """Returns the audio that later frames need."""
    for row in range(len(out)):
        piece = audio[_span(first, row, rate) :]
        for i in range(len(window)):
            out[row, i] = piece[i] * window[i]
    return audio[_span(first, len(out), rate) :].copy()


@kernel
def _overlap_add(
    frames: Floats, first: int, rate: int, window: Floats, overlap: Floats
) -> tuple[Floats, Floats]:
    """Returns the finished mark, and the overlap that later frames add to."""
    finished = _span(first, len(frames), rate)
    out = np.zeros(finished + len(window), np.float32)
    for i in range(len(window)):
        out[i] = overlap[i]
    for row in range(len(frames)):
        piece = out[_span(first, row, rate) :]
        for i in range(len(window)):  # apart from the sum, or some samples would round differently
            frames[row, i] *= window[i]
        for i in range(len(window)):
            piece[i] += frames[row, i]
    return out[:finished], out[finished:].copy()


class ChipSource(Protocol):
    """See `Chips`. It must survive a shallow copy."""

    def start_turn(self, frame: int) -> None: ...

    def end_turn(self) -> None: ...

    def after(self, first: int, spectra: Floats) -> Floats: ...


class RippleEmbedder:
    """The grid and the pattern run on across turns, so that a pause only delays them."""

    def __init__(self, network: Network, chips: ChipSource, sample_rate: int) -> None:
        self._network = network
        self._rate = sample_rate
        self._window = layout.marker_window(2 * sample_rate // FRAMES_PER_SECOND)
        self._scaled_window = self._window * np.float32(len(self._window))
        self._chips = chips
        self._in_turn = False
        self._state: Floats = np.zeros((1, network.state_size), np.float32)
        self._frame = 0  # the next to analyse; `_audio` starts where it does
        # Frame 0 is centred on the first sample, so its first half is silence.
        self._audio: Floats = np.zeros(_span(0, 1, sample_rate), np.float32)
        self._waiting: Any = np.zeros((layout.MARKER_LOOKAHEAD, layout.MARKER_BINS), np.complex64)
        self._overlap: Floats = np.zeros(len(self._window), np.float32)
        self._spent = self._unshaped()  # mark samples to come that belong to no audio still held

    @property
    def wanted_samples(self) -> int:
        # A turn's first audio dates it, and so cannot wait.
        return math.ceil(MOST_HELD_SECONDS * self._rate) - self._unshaped() if self._in_turn else 0

    def feed(self, audio: Floats) -> Floats:
        if len(audio) and not self._in_turn:
            self._chips.start_turn(self._frame)
            self._in_turn = True
        self._audio = np.concatenate((self._audio, audio))
        if self._unshaped() < MOST_HELD_SECONDS * self._rate:
            return EMPTY
        last_start = _span(0, self._frame, self._rate) + len(self._audio) - len(self._window)
        count = (last_start * FRAMES_PER_SECOND + FRAMES_PER_SECOND - 1) // self._rate + 1
        mark = self._shape(count - self._frame)
        spent = min(self._spent, len(mark))
        self._spent -= spent
        return mark[spent:]

    def flush(self) -> Floats:
        held = self._unshaped() - self._spent
        silence = np.zeros(3 * len(self._window), np.float32)
        ending = copy.copy(self)
        ending._chips = copy.copy(self._chips)
        tail = ending.feed(silence)[:held] if held else EMPTY
        self.discard()
        return tail

    def discard(self) -> None:
        """Silence what is held, so that no trace of it sounds in the next turn."""
        self._in_turn = False
        self._chips.end_turn()
        self._audio = np.zeros_like(self._audio)
        self._waiting = np.zeros_like(self._waiting)
        self._overlap = np.zeros_like(self._overlap)
        self._spent = self._unshaped()

    def _unshaped(self) -> int:
        """Samples taken in whose mark has yet to come out."""
        ahead = layout.MARKER_LOOKAHEAD
        return _span(self._frame - ahead, ahead, self._rate) + len(self._audio)

    def _shape(self, count: int) -> Floats:
        """Analyse `count` frames. Arrays are replaced, never changed: `flush` works on a copy."""
        first, size = self._frame, len(self._window)
        frames = np.empty((count, size), np.float32)
        self._audio = _cut_frames(self._audio, first, self._rate, self._scaled_window, frames)
        spectra = np.concatenate((self._waiting, real_fft(frames)[:, : layout.MARKER_BINS]))
        fresh = spectra[layout.MARKER_LOOKAHEAD :].view(np.float32)
        factors, self._state = self._network.run(
            spectrum=fresh[None], chips=self._chips.after(first, fresh)[None], state=self._state
        )
        shaped = first - layout.MARKER_LOOKAHEAD
        changes: Any = np.fft.irfft(spectra[:count] * factors[0], size)
        mark, self._overlap = _overlap_add(changes, shaped, self._rate, self._window, self._overlap)

        self._waiting = spectra[count:].copy()
        self._frame += count
        return mark
