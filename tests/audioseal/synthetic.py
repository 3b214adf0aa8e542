"""A detector made of numbers, shaped like what third parties measured on the published weights.

It recognises where each window lies in a known recording, and answers with logits for that
window's offset from the true grid, false peaks and all. The real scanner and reader do the rest.
"""

from dataclasses import dataclass

import numpy as np
from scipy.signal import lfilter

from laidline_stream.carriers.audioseal.presence import THRESHOLD
from laidline_stream.carriers.audioseal.scanner import BASE, AudioSealScanner
from laidline_stream.carriers.audioseal.scorer import Logits, run_together
from laidline_stream.carriers.audioseal.tape import BLOCK
from laidline_stream.payload.code import BCH
from support import KEY, detect, speech

RATE = 16000
# Samples late, mean absolute bit logit, share of bits wrong. After the offset sweep in
# github.com/jae-yoonlee/audioseal-offset-analysis; points between are interpolated.
OFFSETS = np.array(
    [
        (-40, 0.36, 0.16), (-35, 0.35, 0.50), (-30, 0.84, 0.41), (-26, 0.33, 0.38),
        (-22, 0.61, 0.50), (-19, 0.74, 0.20), (-15, 1.00, 0.18), (-12, 0.37, 0.53),
        (-9, 0.40, 0.45), (-7, 0.67, 0.70), (-6, 0.48, 0.48), (-5, 0.64, 0.09),
        (-4, 0.89, 0.00), (-2, 1.01, 0.00), (0, 1.17, 0.00), (1, 0.93, 0.00),
        (2, 0.45, 0.21), (3, 0.33, 0.37), (5, 0.40, 0.14), (7, 0.69, 0.73),
        (9, 0.45, 0.49), (11, 0.81, 0.24), (14, 1.01, 0.22), (15, 1.00, 0.15),
        (17, 0.36, 0.39), (22, 0.58, 0.52), (26, 0.78, 0.33), (29, 0.86, 0.33),
        (32, 0.31, 0.45), (43, 0.69, 0.39), (48, 0.40, 0.30),
    ]
)  # fmt: skip
PERIOD = 14.9  # samples in one cycle of the mark


def word_of(id=77, key=KEY):
    return BCH.encode(key.seal(id))


@dataclass
class Turn:
    seconds: float
    word: np.ndarray | None = None  # None is unmarked speech
    position: int = 0  # the marker's sample count at its start
    inverted: bool = False
    ppm: float = 0.0
    silent: bool = False


class SyntheticCarrier:
    name, sample_rate, block = "audioseal", RATE, BLOCK
    threshold, payload_seconds = THRESHOLD, 8.0

    def __init__(self, turns, seed, *, noise=0.2, scale=1.0, profile=BASE, plain_bits=False):
        """`noise` is the deviation of a cell's mean logit; on the grid, the signal is 1.17."""
        rng = np.random.default_rng(seed)
        self._turns, self._scale = turns, scale
        self._profile, self._plain_bits = profile, plain_bits
        self._starts = np.cumsum([0] + [round(turn.seconds * RATE) for turn in turns])
        self.audio = speech(RATE, self._starts[-1] / RATE, seed).copy()
        for turn, start, end in zip(turns, self._starts, self._starts[1:], strict=False):
            self.audio[start:end] *= not turn.silent
        # Dither makes every pair of samples unique, so that a window can be located.
        self.audio += rng.normal(0, 2e-5, len(self.audio)).astype(np.float32)
        keys = self._keys(self.audio)
        self._order = np.argsort(keys)
        self._sorted = keys[self._order]

        # Noise lasts several frames, and turns with the phase as the speech under the mark does.
        white = rng.normal(0, noise * 50**0.5, (2, len(self.audio) // 320 + 60, 16))
        self._noise = lfilter([0.25], [1, -0.75], white, axis=1)
        self._flip_order = rng.random((64, 16))
        self._presence_passes = rng.random(320) < 0.68
        self.offered = []

    @staticmethod
    def _keys(audio):
        size = np.abs(audio).view(np.uint32).astype(np.uint64)
        return size[:-1] << np.uint64(32) | size[1:]

    def scanner(self):
        return AudioSealScanner(self._score, self._profile, self._plain_bits)

    def binder(self, *_):
        return "these numbers bind no words"

    def score(self, scanners, audio):
        run_together(self._score, [s.take(a) for s, a in zip(scanners, audio, strict=True)])

    def events(self, keys=(KEY,)):
        def trace(_, t, evidence):
            self.offered += [(t, read) for read in evidence.reads]

        plain = self._plain_bits
        return detect(self.audio, RATE, keys, carrier=self, plain_bits=plain, trace=trace)

    def _score(self, windows):
        logits = []
        for window in windows:
            at = int(np.flatnonzero(window.audio[:700])[0])
            found = self._order[np.searchsorted(self._sorted, self._keys(window.audio[at:][:2])[0])]
            flipped = window.audio[at] != self.audio[found]
            logits += [self._logits(found - at + s, window.frames, flipped) for s in window.shifts]
        return logits

    def _logits(self, start, frames, flipped):
        starts = start + 320 * np.arange(frames)
        signal, present = np.zeros((frames, 16)), np.zeros(frames, bool)
        which = np.searchsorted(self._starts[1:-1], starts + 160)
        for index in np.unique(which):
            turn, inside = self._turns[index], which == index
            if turn.word is not None:
                since = (starts[inside] - self._starts[index]) * (1 + turn.ppm * 1e-6)
                frame, late = np.divmod(np.round(since).astype(int) + turn.position + 160, 320)
                size, flips, present[inside] = self._response(
                    late[0] - 160, flipped != turn.inverted
                )
                cells = 2.0 * turn.word.reshape(8, 16) - 1
                signal[inside] = size * flips * cells[frame // 50 % 8]
        # The LSTM takes a few frames to let go of the last cell.
        signal = lfilter([0.4], [1, -0.6], signal, axis=0, zi=0.6 * signal[:1])[0]
        angle = 2 * np.pi * (start % 320) / PERIOD + np.pi * flipped
        noise = self._noise[:, (starts + 160) // 320]
        bits = self._scale * (signal + np.cos(angle) * noise[0] + np.sin(angle) * noise[1])
        presence = np.broadcast_to(np.where(present, 5.0, -5.0)[:, None], (frames, 320))
        return Logits(bits.astype(np.float32), presence)

    def _response(self, late, inverted):
        if self._profile.search_step == 1:  # the streaming pair
            on_grid = late == 0 and not inverted
            return (2.0 if on_grid else 0.1), 1, abs(late) <= 16
        present = (abs(late + 1) <= 3 and not inverted) or self._presence_passes[late]
        late += 7 * inverted
        size = np.interp(late, OFFSETS[:, 0], OFFSETS[:, 1])
        wrong = np.interp(late, OFFSETS[:, 0], OFFSETS[:, 2], left=0.45, right=0.45)
        if inverted:  # half a period off, and no true peak anywhere
            size, wrong = min(size, 1.0), max(wrong, 0.15)
        return size, np.where(self._flip_order[late // 5].argsort() < 16 * wrong, -1, 1), present
