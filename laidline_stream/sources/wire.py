"""Audio that comes as bare bytes, with no RTP header: from a pipe, a WebSocket or a sound card."""

import re
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from laidline_codecs.rtp_payloads import open_payload_codec, parse_format
from laidline_stream.audio.format_checks import ByteOrder, Plausibility, SampleWidth
from laidline_stream.audio.pcm import checked_rate
from laidline_stream.base.errors import LaidlineError
from laidline_stream.reading.inlet import Inlet, OpenStream

MAX_CHANNELS = 32
EITHER_ORDER = "S16"  # 16-bit PCM from a sender that does not document its byte order

_SAMPLE_BYTES = {"S16LE": 2, "S16BE": 2, EITHER_ORDER: 2, "PCMU": 1, "PCMA": 1}
_LINEAR_NAMES = ("L16", "PCM", "PCM16", "LINEAR16")
_RATE_PARAMETER = re.compile(r"rate\s*=\s*(\d{1,7})")


@dataclass(frozen=True, slots=True)
class WireFormat:
    encoding: str  # S16LE, S16BE, EITHER_ORDER, or an RTP encoding's name
    sample_rate: int = 8000
    channels: int = 1  # interleaved

    def __post_init__(self) -> None:
        checked_rate(self.sample_rate)
        if not 1 <= self.channels <= MAX_CHANNELS:
            raise LaidlineError(f"channels must be from 1 to {MAX_CHANNELS}, got {self.channels}")

    @classmethod
    def named(
        cls, name: str, rate: int | None = None, channels: int = 1, linear: str = "S16LE"
    ) -> WireFormat:
        """Read "audio/x-l16;rate=16000", "PCMU", "slin16" and the like. L16 means `linear`."""
        if parameter := _RATE_PARAMETER.search(name):
            rate = int(parameter[1])
        name = name.partition(";")[0].strip().upper().removeprefix("AUDIO/").removeprefix("X-")
        if name in (*_LINEAR_NAMES, "S16LE", "S16BE", EITHER_ORDER):
            if rate is None:
                raise LaidlineError(f"{name} audio needs its sample rate")
            return cls(linear if name in _LINEAR_NAMES else name, rate, channels)
        known = parse_format("PCMU" if name == "MULAW" else name)
        if known.encoding == "L16":
            return cls(linear, known.clock_rate, channels)
        if known.encoding in _SAMPLE_BYTES:
            return cls(known.encoding, 8000 if rate is None else rate, channels)
        return cls(known.encoding, known.clock_rate)  # these decode to mono, at their own rate

    @property
    def frame_bytes(self) -> int:
        """Of one sample of every channel; 0 for a codec that has packets."""
        return _SAMPLE_BYTES.get(self.encoding, 0) * self.channels


def open_channels(
    open_stream: OpenStream, name: str, channels: int, call_id: str | None = None
) -> list[Inlet]:
    """One stream for each channel, named as a file's are."""
    names = [name] if channels == 1 else [f"{name}#{n + 1}" for n in range(channels)]
    return [open_stream(name, call_id) for name in names]


class WireDecoder:
    """Decodes into one inlet a channel. Raises `CodecError` for a format that cannot be read."""

    def __init__(self, wire: WireFormat, inlets: Sequence[Inlet]) -> None:
        self._wire = wire
        self._frame_bytes = wire.frame_bytes
        self._checked = [(inlet, Plausibility()) for inlet in inlets]
        self._order = ByteOrder()
        self._width = SampleWidth(wire.frame_bytes) if wire.channels == 1 else None
        self._partial = b""
        linear = wire.encoding.startswith(EITHER_ORDER) and self._frame_bytes
        self._codec = None if linear else open_payload_codec(parse_format(wire.encoding))

    def seconds(self, payload: bytes) -> float:
        """For a codec that has packets. Raises `CodecError` for one that is not in the format."""
        assert self._codec
        return self._codec.ticks(payload) / self._codec.clock_rate

    def write(self, payloads: Sequence[bytes]) -> None:
        """PCM and G.711 may be cut anywhere; other codecs come in whole packets."""
        if self._frame_bytes:
            samples, rate = self._samples(b"".join([self._partial, *payloads]))
        else:
            assert self._codec
            samples, rate = self._codec.decode(payloads), self._codec.sample_rate
        for channel, (inlet, check) in enumerate(self._checked):
            pcm = samples[channel :: len(self._checked)]
            if cause := check.feed(pcm, self._wire.encoding):
                inlet.undecodable(cause)
            inlet.write(pcm, rate)

    def _samples(self, data: bytes) -> tuple[NDArray[np.int16], int]:
        whole = len(data) - len(data) % self._frame_bytes
        data, self._partial = data[:whole], data[whole:]
        if self._width and (cause := self._width.feed(data)):
            self._checked[0][0].undecodable(cause)
        if self._codec:
            return self._codec.decode([data]), self._wire.sample_rate
        order = {"S16LE": "<i2", "S16BE": ">i2"}.get(self._wire.encoding) or self._order.of(data)
        return np.frombuffer(data, order).astype(np.int16, copy=False), self._wire.sample_rate
