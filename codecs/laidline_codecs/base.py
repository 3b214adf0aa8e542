"""What every codec offers: one frame in, one frame out, with state kept between frames."""

from abc import ABC, abstractmethod

import numpy as np
from numpy.typing import NDArray

type Samples = NDArray[np.int16]


class CodecError(ValueError):
    """A setting the codec does not have, or bytes that are not its frames."""


class MissingLibrary(CodecError):
    """The codec's library is not installed. The message names the package."""


class Encoder(ABC):
    """Encodes one stream. The codec's algorithmic delay stays in the audio."""

    sample_rate: int

    @property
    def frame_samples(self) -> int:
        """Samples in the 20 ms that one call to `encode` takes."""
        return self.sample_rate // 50

    @abstractmethod
    def encode(self, frame: Samples) -> bytes:
        """Encode the next frame. No bytes means that DTX sends nothing for it."""

    def _checked(self, frame: Samples) -> Samples:
        # The C libraries read a whole frame whatever they are handed.
        if frame.dtype != np.int16 or frame.shape != (self.frame_samples,):
            raise CodecError(
                f"encode() takes {self.frame_samples} int16 samples, "
                f"got {frame.dtype} of shape {frame.shape}"
            )
        return np.require(frame, requirements=["C", "W"])


class Decoder(ABC):
    """Decodes one stream to mono."""

    sample_rate: int

    @abstractmethod
    def decode(self, data: bytes) -> Samples:
        """Decode the whole frames of one packet."""

    def conceal(self, n_samples: int) -> Samples:
        """Stand in for lost audio: the codec's own concealment, or zeros if it has none."""
        return np.zeros(n_samples, np.int16)


def split_frames(data: bytes, size: int, codec: str) -> list[bytes]:
    if len(data) % size:
        raise CodecError(f"{codec} frames have {size} bytes; got a packet of {len(data)}")
    return [data[start : start + size] for start in range(0, len(data), size)]


def joined(frames: list[Samples]) -> Samples:
    if len(frames) == 1:
        return frames[0]
    return np.concatenate(frames) if frames else np.zeros(0, np.int16)
