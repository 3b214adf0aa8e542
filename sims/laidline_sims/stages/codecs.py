"""A call leg: real packets from a real encoder, what the network does to them, and playout."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from laidline_codecs import Decoder, Encoder, open_decoder, open_encoder
from laidline_codecs.base import Samples
from laidline_codecs.opus import OpusDecoder
from laidline_sims.sound import Signal, fitted, from_int16, to_int16
from laidline_sims.stages.base import Rng, Stage, Step, choice, number
from laidline_stream.base.errors import LaidlineError

FRAME_SECONDS = 0.02
Mask = NDArray[np.bool_]

# Look-ahead and filter delay in ms. It stays in the audio; only the landmarks need the figure.
_DELAY_MS = {"g722": 1.375, "g729": 5, "amr-nb": 5, "amr-wb": 5.9375, "opus": 6.5, "speex": 10}
_WIDEBAND_SPEEX_DELAY_MS = 13.9375


@dataclass(frozen=True)
class Network(Step, ABC):
    """A step that works on packets: those of the codec before it, or else 20 ms of plain audio."""

    conceal: str = choice("codec", "zero", "repeat", kw_only=True)

    @abstractmethod
    def survivors(self, sent: Mask, rng: Rng) -> Mask:
        """Which of the packets `sent`, one every 20 ms, reach playout."""


@dataclass(frozen=True)
class Codec(Step):
    name: str
    kbps: float | None = None
    band: str | None = choice(None, "nb", "wb", "fb")
    dtx: bool = False
    fec: int = number(0, 100, 0)

    def check(self) -> None:
        if self.band and self.name not in ("opus", "speex"):
            raise LaidlineError(f"{self.name} has one band; only opus and speex take `band`")
        self.encoder()
        self.decoder(conceals=False)

    def _rate(self) -> dict[str, int]:
        rates = {"nb": 8000, "wb": 16000, "fb": 48000}
        return {"sample_rate": rates[self.band]} if self.band else {}

    def encoder(self) -> Encoder:
        options: dict[str, Any] = {"dtx": self.dtx, "fec": self.fec, **self._rate()}
        return open_encoder(self.name, self.kbps, **{k: v for k, v in options.items() if v})

    def decoder(self, conceals: bool) -> Decoder:
        if self.name == "opus":
            own_rate = self._rate() or {"sample_rate": 16000}
            return open_decoder("opus", **(own_rate if conceals or self.dtx else {}))
        if self.name == "g726" and self.kbps:
            return open_decoder("g726", kbps=self.kbps)
        return open_decoder(self.name, **self._rate())

    @property
    def delay(self) -> float:
        wideband_speex = (self.name, self.band) == ("speex", "wb")
        return (_WIDEBAND_SPEEX_DELAY_MS if wideband_speex else _DELAY_MS.get(self.name, 0)) / 1000


@dataclass(frozen=True)
class Leg(Stage):
    """A codec with the network steps that follow it in a path. Either may be absent."""

    codec: Codec | None
    network: tuple[Network, ...] = ()

    def check(self) -> None:
        if self.codec and self.network:
            self.codec.decoder(self._conceal == "codec")

    @property
    def _conceal(self) -> str:
        asked = [step.conceal for step in self.network if step.conceal != "codec"]
        return asked[-1] if asked else "codec"

    def _survivors(self, sent: Mask, rng: Rng) -> Mask:
        for step in self.network:
            sent = step.survivors(sent, rng)
        return sent

    def process(self, signal: Signal, rng: Rng) -> Signal:
        if self.codec is None:
            return self._plain(signal, rng)
        encoder = self.codec.encoder()
        decoder = self.codec.decoder(conceals=bool(self.network) and self._conceal == "codec")
        signal = signal.at_rate(encoder.sample_rate)
        frames = _frames(to_int16(signal), encoder.frame_samples)
        if self.codec.name.startswith("g711") and not self.network:  # no state: skip the loop
            decoded = decoder.decode(encoder.encode(frames.ravel()))
        else:
            packets = [encoder.encode(frame) for frame in frames]
            sent = np.array([bool(packet) for packet in packets])
            decoded = self._play(decoder, packets, self._survivors(sent, rng))
        heard = Signal(from_int16(decoded), decoder.sample_rate).at_rate(signal.sample_rate)
        return signal.with_samples(fitted(heard.samples, len(signal.samples)), self.codec.delay)

    def _play(self, decoder: Decoder, packets: Sequence[bytes], arrived: Mask) -> Samples:
        length = round(FRAME_SECONDS * decoder.sample_rate)
        played = [np.zeros(length, np.int16)]
        has_fec = self.codec is not None and self.codec.fec > 0
        for index, packet in enumerate(packets):
            if arrived[index]:
                frame = decoder.decode(packet)
                if len(frame) < length:  # G.729 sends half a packet as a pause starts or ends
                    frame = np.concatenate([frame, decoder.conceal(length - len(frame))])
            elif packet and self._conceal != "codec":
                frame = played[-1] if self._conceal == "repeat" else played[0]
            elif (
                has_fec
                and isinstance(decoder, OpusDecoder)
                and packet
                and arrived[index + 1 : index + 2].any()
            ):
                frame = decoder.recover(packets[index + 1], length)
            else:
                frame = decoder.conceal(length)
            played.append(frame)
        return np.concatenate(played[1:])

    def _plain(self, signal: Signal, rng: Rng) -> Signal:
        frames = _frames(signal.samples, signal.count(FRAME_SECONDS))
        for index in np.flatnonzero(~self._survivors(np.ones(len(frames), bool), rng)):
            frames[index] = frames[index - 1] if index and self._conceal == "repeat" else 0
        return signal.with_samples(frames.ravel()[: len(signal.samples)])


def _frames(samples: NDArray[Any], length: int) -> NDArray[Any]:
    return np.pad(samples, (0, -len(samples) % length)).reshape(-1, length)
