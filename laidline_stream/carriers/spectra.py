"""The short spectra of 8 kHz audio that ripple's reader and the speech detector both work on.

Their rate, hop and window are part of ripple's format.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from laidline_stream.base.arrays import Floats
from laidline_stream.base.jit import kernel, wide_vectors

RATE = 8000
HOP = 80
WINDOW = 256
OVERLAP = WINDOW - HOP

HANN = np.sin(np.pi * (np.arange(WINDOW) + 0.5) / WINDOW).astype(np.float32) ** 2
_SCALED = HANN * np.float32(WINDOW)


@kernel
def _cut_frames(audio: Floats, out: Floats) -> None:
    wide_vectors()
    for stream in range(out.shape[0]):
        for hop in range(out.shape[1]):
            piece = audio[stream, hop * HOP :]
            for i in range(WINDOW):
                out[stream, hop, i] = piece[i] * _SCALED[i]


def spectra_of(audio: Floats) -> Floats:
    """For each stream and hop, 129 pairs of a real and an imaginary part.

    Each row of `audio` starts with the OVERLAP samples that came before its first hop.
    """
    streams, length = audio.shape
    frames = np.empty((streams, (length - OVERLAP) // HOP, WINDOW), np.float32)
    _cut_frames(audio, frames)
    floats: Floats = real_fft(frames).view(np.float32)
    return floats


def real_fft(frames: Floats) -> NDArray[Any]:
    """Over the frames' length. With no scale to apply NumPy would work in doubles, far slower."""
    return np.fft.rfft(frames, norm="forward")
