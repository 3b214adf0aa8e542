"""Tells audio from bytes read in the wrong format, which would otherwise pass as unmarked."""

from collections.abc import Iterable

import numpy as np
from numpy.typing import NDArray

from laidline_codecs import open_decoder, open_encoder

NOISE = "the audio is full-scale noise: it is encrypted (SRTP), or not in the format declared"
SWAPPED = "the samples' byte order is swapped"
WRONG_LAW = "the audio is A-law declared as mu-law, or the reverse"
EIGHT_BIT = "the audio is 8-bit (mu-law or A-law) or noise, but its format was declared as 16-bit"
SIXTEEN_BIT = "the audio is 16-bit, but its format was declared as G.711"

RANDOM_SAMPLE_BYTES = 4096

_MOST_BAD = 0.1
_LAWS = {"PCMU": "g711u", "PCMA": "g711a"}
_WINDOW = 2048
_REST = 16 * _WINDOW  # samples left unexamined after a plausible window
_STRIKES = 3  # more implausible windows than not; a burst of static spoils one or two
_SWAPPED_ROUGHNESS = 16  # times that of the same bytes in the other order
_WRONG_LAW_ROUGHNESS = 8  # likewise, of the same bytes in the other law
_NOISE_RMS = 8000  # random bytes decode to about 10,000 as G.711, and 19,000 as linear PCM
_NOISE_CORRELATION = 0.15


def _step_power(samples: NDArray[np.int16]) -> float:
    steps = np.diff(samples.astype(np.float32))
    return float(steps @ steps) / len(steps)


def _is_loud_and_white(window: NDArray[np.int16]) -> bool:
    """Two lags, because a tone can be uncorrelated at either one."""
    power = float(window.var())
    return power > _NOISE_RMS**2 and all(
        abs(1 - _step_power(window[::lag]) / (2 * power)) < _NOISE_CORRELATION for lag in (1, 2)
    )


def _is_wrong_law(window: NDArray[np.int16], step_power: float, law: str) -> bool:
    other = open_decoder("g711a" if law == "g711u" else "g711u").decode(
        open_encoder(law).encode(window)
    )
    other_power = _step_power(other)
    # A loud tone is quieter in the wrong law too, but rougher for its level.
    return step_power > _WRONG_LAW_ROUGHNESS * other_power and bool(
        step_power * other.var() > other_power * window.var()
    )


def _fault(window: NDArray[np.int16], law: str | None) -> str | None:
    step_power = _step_power(window)
    if law and _is_wrong_law(window, step_power, law):
        return WRONG_LAW
    # 8-bit audio widened to 16 has no low byte, and looks smooth when swapped too.
    if step_power > _SWAPPED_ROUGHNESS * _step_power(window.byteswap()) and (window & 0xFF).any():
        return SWAPPED
    return NOISE if step_power > _NOISE_RMS**2 and _is_loud_and_white(window) else None


class Plausibility:
    """Spot-checks one stream of 16-bit samples, a few percent of them.

    `if cause := check.feed(pcm): inlet.undecodable(cause)`
    """

    def __init__(self) -> None:
        self._rest = 0
        self._partial = np.zeros(0, np.int16)
        self._strikes = 0

    def feed(self, pcm: NDArray[np.int16] | bytes, encoding: str = "L16") -> str | None:
        """Take int16 samples or whole s16le ones. Returns the cause, once, if they are no audio.

        `encoding` is the RTP name of what they were decoded from.
        """
        if isinstance(pcm, bytes):
            pcm = np.frombuffer(pcm, "<i2", len(pcm) // 2)
        while self._rest < len(pcm) and self._strikes < _STRIKES:
            end = self._rest + _WINDOW - len(self._partial)
            window = np.concatenate([self._partial, pcm[self._rest : end]])
            pcm, self._rest = pcm[end:], 0
            if len(window) < _WINDOW:
                self._partial = window
                return None
            self._partial = window[:0]
            if cause := _fault(window, _LAWS.get(encoding)):
                self._strikes += 1
                if self._strikes == _STRIKES:
                    return cause
            elif window.min() < window.max():  # digital silence looks the same in any format
                self._strikes = max(self._strikes - 1, 0)
                self._rest = 0 if self._strikes else _REST
            else:
                self._rest = _WINDOW
        self._rest -= len(pcm)
        return None


class ByteOrder:
    """16-bit audio read in the right order is far smoother than in the wrong one."""

    _DECISIVE_RATIO, _DECISIVE_SAMPLES = 16, 4000

    def __init__(self) -> None:
        self._roughness = {"<i2": 0.0, ">i2": 0.0}
        self._samples = 0
        self._decided: str | None = None

    def of(self, data: bytes) -> str:
        """The NumPy type that fits best so far."""
        if self._decided:
            return self._decided
        for order in self._roughness:
            steps = np.diff(np.frombuffer(data, order).astype(np.float32))
            self._roughness[order] += float(steps @ steps)
        self._samples += int(np.count_nonzero(steps))
        best, worst = sorted(self._roughness, key=self._roughness.__getitem__)
        clear = self._roughness[worst] > self._DECISIVE_RATIO * self._roughness[best]
        if clear and self._samples > self._DECISIVE_SAMPLES:
            self._decided = best
        return best


class SampleWidth:
    """Odd and even bytes take the same values in 8-bit audio, and very different ones in 16-bit."""

    _ENOUGH_BYTES = 8000
    _MOST_VALUES = 160
    _ALIKE, _UNLIKE = 0.15, 0.5  # shares of the two histograms that do not overlap

    def __init__(self, declared_bytes: int) -> None:
        self._declared_bytes = declared_bytes
        self._counts = np.zeros((2, 256), np.int64)
        self._done = False

    def feed(self, data: bytes) -> str | None:
        """Returns the cause, once, if the first sound does not have the declared width."""
        if self._done or not data.strip(b"\x00\xff"):  # silence, in either width
            return None
        for counts, half in zip(self._counts, (data[::2], data[1::2]), strict=True):
            counts[1:-1] += np.bincount(np.frombuffer(half, np.uint8), minlength=256)[1:-1]
        if (total := self._counts.sum()) < self._ENOUGH_BYTES:
            return None
        self._done = True
        even, odd = self._counts.reshape(2, 32, -1).sum(axis=2)
        difference = np.abs(even - odd).sum() / total
        if self._declared_bytes == 2:
            return EIGHT_BIT if difference < self._ALIKE else None
        # A ringing tone's two halves differ too, but only a low byte takes most values.
        varied = np.count_nonzero(self._counts, axis=1).max() > self._MOST_VALUES
        return SIXTEEN_BIT if varied and difference > self._UNLIKE else None


class Pace:
    """Audio at the wrong rate or channel count is still plausible. Only its pace shows."""

    def __init__(self, ratios: Iterable[float], seconds: float) -> None:
        self._ratios = [ratio for ratio in ratios if not 0.9 <= ratio <= 1]
        self._window = seconds
        self._since: float | None = None
        self._heard = 0.0

    def restart(self) -> None:
        """After a gap, which says nothing of the pace."""
        self._since = None

    def feed(self, now: float, seconds: float, packet_seconds: float) -> float | None:
        """Take audio that lasts `seconds` as declared. Returns any wrong pace, as a ratio."""
        if self._since is None:
            self._since, self._heard = now, 0.0
            return None
        self._heard += seconds
        if now - self._since < self._window:
            return None
        pace, self._since, self._heard = self._heard / (now - self._since), now, 0.0
        # A sender may be fast on purpose, so there its 20 ms packets must look long too.
        fits = (r for r in self._ratios if r < 1 or abs(packet_seconds / 0.02 - r) < 0.05)
        return next((ratio for ratio in fits if abs(pace / ratio - 1) < 0.03), None)


def is_random(data: bytes) -> bool:
    """G.722 and G.729 decode any bytes to something, but their real bytes are far from uniform."""
    counts = np.bincount(np.frombuffer(data, np.uint8), minlength=256)
    chi_square = 256 * counts.var() / counts.mean()
    return bool(chi_square < 370)  # 255 degrees of freedom: five standard deviations above chance


def too_many_bad(bad: int, good: int) -> bool:
    """Whether so many packets were unreadable that finding no mark shows nothing."""
    return bad > _MOST_BAD * (good + bad) and (bad > 2 or not good)
