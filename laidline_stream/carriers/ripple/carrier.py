"""Ripple's weights, and the scoring of many streams in one pass."""

from collections.abc import Callable, Sequence
from functools import cached_property
from pathlib import Path

import numpy as np

from laidline_stream.base.arrays import Floats
from laidline_stream.carriers.ripple import envelope, history, layout, tracker
from laidline_stream.carriers.ripple.binder import RippleBinder
from laidline_stream.carriers.ripple.chips import Chips
from laidline_stream.carriers.ripple.embedder import RippleEmbedder
from laidline_stream.carriers.ripple.network import Network
from laidline_stream.carriers.ripple.scanner import BLOCK, RippleScanner
from laidline_stream.carriers.spectra import OVERLAP, spectra_of
from laidline_stream.carriers.speech.detector import flag_blocks
from laidline_stream.payload.code import BCH, Code
from laidline_stream.payload.keys import Key

SHIPPED_WEIGHTS = Path(__file__).with_name("weights")
_HOPS_PER_PASS = 240  # beyond this, activations fall out of the CPU's cache


class Ripple:
    name = "ripple"
    sample_rate = layout.RATE
    block = BLOCK
    threshold = tracker.THRESHOLD
    payload_seconds = 2.0

    def __init__(self, weights: Path | None = None) -> None:
        self._folder = weights or SHIPPED_WEIGHTS

    @cached_property
    def marker_network(self) -> Network:
        return Network(self._folder / "marker.onnx")

    @cached_property
    def _reader(self) -> Network:
        return Network(self._folder / "reader.onnx")

    def embedder(
        self, key: Key, id: int, sample_rate: int, clock: Callable[[], float]
    ) -> RippleEmbedder:
        return RippleEmbedder(self.marker_network, Chips(key, id, clock), sample_rate)

    def binder(
        self, code: Code, key: Key, id: int, clock: Callable[[], float]
    ) -> RippleBinder | str:
        if code is BCH:
            return "the mark is in format 1, which binds no words"
        return RippleBinder(key, id, clock)

    def scanner(self) -> RippleScanner:
        return RippleScanner(np.zeros(OVERLAP + self._reader.state_size, np.float32))

    def score(self, scanners: Sequence[RippleScanner], audio: Floats) -> None:
        size = max(1, _HOPS_PER_PASS * layout.HOP // audio.shape[1])
        for first in range(0, len(scanners), size):
            self._score(scanners[first : first + size], audio[first : first + size])

    def _score(self, scanners: Sequence[RippleScanner], audio: Floats) -> None:
        memories = np.array([scanner.memory for scanner in scanners])
        joined = np.concatenate((memories[:, :OVERLAP], audio), axis=1)
        spectra = spectra_of(joined)
        logits, *_, states = self._reader.run(spectrum=spectra, state=memories[:, OVERLAP:])
        speech_states = np.array([scanner.speech_state for scanner in scanners])
        flags = flag_blocks(spectra, speech_states)
        memories[:, :OVERLAP], memories[:, OVERLAP:] = joined[:, -OVERLAP:], states
        rows = history.rows_of(logits, envelope.READER.powers(spectra), flags)
        for i, scanner in enumerate(scanners):
            scanner.memory[:], scanner.speech_state[:] = memories[i], speech_states[i]
            scanner.scored.extend(rows[i])
