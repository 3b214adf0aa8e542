"""Tells audio from bytes read in the wrong format, which would otherwise pass as unmarked."""

import numpy as np
from numpy.typing import NDArray

from laidline_codecs import open_decoder, open_encoder

NOISE = "the audio is full-scale noise: it is encrypted (SRTP), or not in the format declared"
SWAPPED = "the samples' byte order is swapped"
WRONG_LAW = "the audio is A-law declared as mu-law, or the reverse"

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
