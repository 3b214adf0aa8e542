"""Callers' audio to float32, and back to the kind it came as."""

import operator

import numpy as np

from laidline_stream.base.arrays import Floats, Pcm
from laidline_stream.base.errors import LaidlineError
from laidline_stream.base.jit import kernel

LOWEST_RATE, HIGHEST_RATE = 8000, 192_000
FULL_SCALE = 32768
MAX_FLOAT = 16.0  # decoders overshoot 1.0 a little; far past it, the scale is wrong
EMPTY: Floats = np.empty(0, np.float32)
_SCALE = np.float32(FULL_SCALE)
_STEP = np.array(1 / _SCALE)  # a scalar would be made an array at each use


def checked_rate(sample_rate: int) -> int:
    if not hasattr(sample_rate, "__index__") or not LOWEST_RATE <= sample_rate <= HIGHEST_RATE:
        raise LaidlineError(
            f"the sample rate must be a whole number from {LOWEST_RATE} to {HIGHEST_RATE} Hz, "
            f"got {sample_rate!r}"
        )
    return operator.index(sample_rate)


class PcmInput:
    """Takes float32 in -1..1, int16, or s16le bytes cut anywhere, even within a sample."""

    def __init__(self) -> None:
        self._odd_byte = b""

    def floats(self, pcm: Pcm) -> Floats:
        """A new array, so the caller may reuse its buffer."""
        if isinstance(pcm, bytes | bytearray | memoryview):
            data = self._odd_byte + bytes(pcm)
            self._odd_byte = data[len(data) & ~1 :]
            pcm = np.frombuffer(data, np.int16, len(data) // 2)
        elif not isinstance(pcm, np.ndarray):
            raise TypeError(f"audio must be a NumPy array or bytes, got a {type(pcm).__name__}")
        if pcm.ndim != 1:
            raise LaidlineError(
                f"audio must be one channel, got shape {pcm.shape}; feed each channel separately"
            )
        if pcm.dtype == np.int16:
            audio = pcm.astype(np.float32)
            audio *= _STEP
            return audio
        if pcm.dtype.kind != "f":
            raise TypeError(f"audio must be float32 or int16, got {pcm.dtype}")
        if len(pcm) and not (peak := np.abs(pcm).max()) <= MAX_FLOAT:
            if np.isfinite(peak):
                raise LaidlineError(f"float audio must lie in -1..1, got a sample of {peak:.0f}")
            raise LaidlineError("the audio holds NaN or infinite samples")
        return pcm.astype(np.float32)

    def take_odd_byte(self) -> bytes:
        odd, self._odd_byte = self._odd_byte, b""
        return odd


@kernel
def _quantise(audio: Floats, out: np.typing.NDArray[np.int16]) -> None:
    for i in range(len(audio)):
        out[i] = np.rint(min(max(audio[i] * _SCALE, -_SCALE), _SCALE - np.float32(1)))


def to_int16(audio: Floats) -> np.typing.NDArray[np.int16]:
    out = np.empty(audio.shape, np.int16)
    if len(out):
        _quantise(audio.ravel(), out.ravel())
    return out


def like(audio: Floats, kind: Pcm) -> Pcm:
    """`audio` as the same kind of PCM as `kind`."""
    if not isinstance(kind, np.ndarray):
        return to_int16(audio).astype("<i2", copy=False).tobytes() if len(audio) else b""
    if kind.dtype == np.int16:
        return to_int16(audio)
    same: Floats = audio.astype(kind.dtype, copy=False)
    return same
