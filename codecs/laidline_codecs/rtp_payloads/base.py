"""What a payload type stands for, and what every payload codec offers."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass

from laidline_codecs.base import Samples


@dataclass(frozen=True, slots=True)
class PayloadFormat:
    """An SDP `rtpmap`, with the parts of its `fmtp` that change the packing."""

    encoding: str  # as registered with IANA, in upper case
    clock_rate: int
    channels: int = 1
    parameters: frozenset[str] = frozenset()  # such as "octet-align=1"

    @property
    def is_audio(self) -> bool:
        """False for key presses and comfort noise, which share the audio's sequence numbers."""
        return self.encoding not in ("TELEPHONE-EVENT", "TONE", "CN")

    @property
    def is_red(self) -> bool:
        """It wraps other payload types, and has no codec of its own."""
        return self.encoding == "RED"

    def __str__(self) -> str:
        return f"{self.encoding}/{self.clock_rate}" + f"/{self.channels}" * (self.channels > 1)


class PayloadCodec(ABC):
    """Turns one stream's payloads into mono samples, and back."""

    sample_rate: int
    sparse = False  # in a pause, short packets come at a steady, longer spacing (DTX)

    def __init__(self, payload_format: PayloadFormat) -> None:
        self.format = payload_format
        self.clock_rate = payload_format.clock_rate

    @abstractmethod
    def ticks(self, payload: bytes) -> int:
        """The payload's length on the RTP clock, without decoding it. Raises `CodecError`."""

    @abstractmethod
    def decode(self, payloads: Sequence[bytes]) -> Samples:
        """Decode consecutive payloads that `ticks` has accepted."""

    @abstractmethod
    def encode(self, samples: Samples, like: bytes | None = None) -> bytes:
        """Make the next payload, with the packing and bit rate of `like` if those can vary."""
