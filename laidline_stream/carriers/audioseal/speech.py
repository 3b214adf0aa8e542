"""Telling speech from what else is on a line, since tones and clicks fool the detector."""

import numpy as np
from numpy.typing import NDArray

from laidline_stream.base.arrays import Floats
from laidline_stream.base.errors import LaidlineError
from laidline_stream.carriers.audioseal.layout import FRAME, SAMPLE_RATE
from laidline_stream.carriers.audioseal.weights import INSTALL_HINT

type Flags = NDArray[np.bool_]

try:
    import webrtcvad
except ImportError:
    raise LaidlineError(f"the AudioSeal carrier needs: {INSTALL_HINT}") from None

_SILENT_POWER = 1e-8  # -80 dBFS: above the idle noise of G.711 mu-law
_RANGE = 1e-3  # frames 30 dB under their neighbours are pauses that the VAD holds on through

_TAPER = np.hanning(2 * FRAME).astype(np.float32)
_LOWEST_BIN = 12  # 300 Hz; below it, a soft voice is nearly a tone
_STEADY_LAG = 3  # frames


class VoiceGate:
    """One stream's voice activity, frame by frame."""

    def __init__(self) -> None:
        self._vad = webrtcvad.Vad(1)
        self._last_peak = 0.0

    def __call__(self, audio: Floats) -> Flags:
        frames = audio.reshape(-1, FRAME)
        power = np.einsum("fs,fs->f", frames, frames) / FRAME
        peak = float(power.max())
        floor = max(_SILENT_POWER, _RANGE * max(peak, self._last_peak))
        self._last_peak = peak
        if peak < _SILENT_POWER:
            return np.zeros(len(frames), np.bool_)
        pcm = (audio.clip(-1, 1) * 32767).astype(np.int16).tobytes()
        size, is_speech = 2 * FRAME, self._vad.is_speech
        voiced = [is_speech(pcm[at : at + size], SAMPLE_RATE) for at in range(0, len(pcm), size)]
        speech: Flags = np.logical_and(voiced, power >= floor)
        return speech


def is_mechanical(audio: Floats, speech: Flags) -> bool:
    """Whether what the VAD let through is mostly tones, chords or clicks.

    `audio` has one frame more than `speech`, at the front.
    """
    frames = audio.reshape(-1, FRAME)
    pairs = np.hstack([frames[:-1], frames[1:]])
    spectra = np.abs(np.fft.rfft(pairs * _TAPER))[:, _LOWEST_BIN:] + 1e-9
    spectra /= np.linalg.norm(spectra, axis=1, keepdims=True)

    # Three tones fill nine bins; a voice always has more harmonics than that.
    narrow = np.square(np.partition(spectra, -9)[:, -9:]).sum(axis=1) > 0.99
    alike = np.einsum("fb,fb->f", spectra[:-_STEADY_LAG], spectra[_STEADY_LAG:]) > 0.96
    steady = np.pad(alike, (0, _STEADY_LAG)) | np.pad(alike, (_STEADY_LAG, 0))
    # Four milliseconds in every forty hold nearly all the energy.
    bursts = np.square(pairs).reshape(len(pairs), -1, 16).sum(axis=2)
    clicks = np.partition(bursts, -4)[:, -4:].sum() > 0.95 * bursts.sum()
    return bool(clicks or ((narrow | steady) & speech).sum() > 0.7 * speech.sum())
