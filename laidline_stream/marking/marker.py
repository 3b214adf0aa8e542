"""Marks one stream of speech."""

import time
from collections.abc import Callable
from typing import Any, cast

import numpy as np
from numpy.typing import NDArray

from laidline_stream.audio.pcm import EMPTY, PcmInput, checked_rate, like
from laidline_stream.base.arrays import Floats, Pcm
from laidline_stream.carriers import CarrierChoice, Models, Weights
from laidline_stream.marking import checked_strength
from laidline_stream.marking.mixer import Mixer
from laidline_stream.payload.keys import Key

_SLICE_SECONDS = 2  # long input is worked through in slices, to keep memory flat


class Marker:
    """Marks one mono stream with `key`'s issuer and `id`.

    Output lags input by `held_samples`, and `flush` makes up the difference.
    `clock` gives Unix time, and is read as each turn starts; given one, the output can be repeated.
    Weights are shared between markers; one marker belongs to one thread at a time.
    """

    def __init__(
        self,
        key: Key,
        id: int,
        sample_rate: int,
        *,
        carrier: CarrierChoice = None,
        weights: Weights = None,
        device: str = "auto",
        strength: float = 1.0,
        clock: Callable[[], float] = time.time,
    ) -> None:
        key.seal(id)  # refuses an id out of range before any model loads
        self._strength = np.float32(checked_strength(strength))
        self.sample_rate = checked_rate(sample_rate)
        self.carrier = Models(carrier, weights, device).for_marking()
        self._embedder = self.carrier.embedder(key, id, self.sample_rate, clock)
        self._mixer = Mixer(self.sample_rate)
        self._input = PcmInput()
        self._kind: Pcm = EMPTY
        self._returned = 0
        self._chunks: list[Floats] = []  # too few for the embedder
        self._wanted = 0

    @property
    def held_samples(self) -> int:
        """Fed but not yet returned: under 100 ms for ripple, and 0.5 s for AudioSeal."""
        return self._mixer.held_samples + sum(map(len, self._chunks))

    @property
    def marked_seconds(self) -> float:
        """Audio returned so far."""
        return self._returned / self.sample_rate

    def feed[Kind: (Floats, NDArray[np.int16], bytes)](self, pcm: Kind) -> Kind:
        """Take any length of float32, int16 or s16le bytes; return what is ready, as the same."""
        if len(audio := self._input.floats(pcm)):
            self._chunks.append(audio)
            self._wanted -= len(audio)
        self._kind = np.empty(0, pcm.dtype) if isinstance(pcm, np.ndarray) else b""
        if self._wanted > 0:
            nothing: Any = self._kind
            return cast(Kind, nothing)
        audio = self._take_chunks()
        size = _SLICE_SECONDS * self.sample_rate
        if len(audio) <= size:
            marked = self._marked(audio)
        else:
            starts = range(0, len(audio), size)
            marked = np.concatenate([self._marked(audio[i : i + size]) for i in starts])
        self._wanted = self._embedder.wanted_samples
        return cast(Kind, self._returning(marked))

    def flush(self) -> Pcm:
        """End a turn: return the held-back tail, as the kind last fed. The marker stays usable."""
        self._marked(self._take_chunks())  # too few to give anything back
        tail = self._returning(self._mixer.flush(self._strength * self._embedder.flush()))
        odd_byte = self._input.take_odd_byte()
        return tail + odd_byte if isinstance(tail, bytes) else tail

    def discard(self) -> None:
        """Barge-in: drop what is held back. The marker stays usable."""
        self._marked(self._take_chunks())  # so that chunking does not move the mark's grid
        self._embedder.discard()
        self._mixer.discard()
        self._input.take_odd_byte()

    def _take_chunks(self) -> Floats:
        chunks, self._chunks, self._wanted = self._chunks or [EMPTY], [], 0
        return chunks[0] if len(chunks) == 1 else np.concatenate(chunks)

    def _marked(self, audio: Floats) -> Floats:
        mark = self._embedder.feed(audio)
        return self._mixer.feed(audio, self._strength * mark if len(mark) else mark)

    def _returning(self, audio: Floats) -> Pcm:
        self._returned += len(audio)
        return like(audio, self._kind)
