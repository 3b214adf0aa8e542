"""A small recurrent network that flags each 100 ms block as speech, other sound, or neither."""

from functools import cache
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from laidline_stream.audio.resample import Resampler
from laidline_stream.base.arrays import Floats
from laidline_stream.base.jit import kernel
from laidline_stream.carriers.spectra import HOP, OVERLAP, RATE, spectra_of
from laidline_stream.carriers.speech.features import BLOCK_HOPS, FEATURES, MEMORY_ROWS, describe

type Flags = NDArray[np.bool_]

SHIPPED_WEIGHTS = Path(__file__).with_name("weights") / "speech.npz"
LAYERS = ("entry", "from_input", "from_state", "exit")  # a row for each input, then the bias
WIDTH = 48
_GROUP = 6  # inputs summed in one pass over a layer's outputs; it divides WIDTH and FEATURES
BLOCK = BLOCK_HOPS * HOP
BLOCK_SECONDS = BLOCK / RATE


def new_state() -> Floats:
    """One stream's memory: the features' rows, then a row for the network."""
    return np.zeros((MEMORY_ROWS + 1, 128), np.float32)


def features_of(spectra: Floats, states: Floats) -> Floats:
    streams, hops, _ = spectra.shape
    features = np.empty((streams, hops // BLOCK_HOPS, FEATURES), np.float32)
    describe(spectra, states, features)
    return features


def flag_blocks(spectra: Floats, states: Floats) -> Flags:
    """For each stream and block, whether it is speech and whether it is sound. Updates `states`.

    Sound is anything over the line's floor: speech, but also tones, music and clatter.
    """
    features = features_of(spectra, states)
    flags = np.empty((*features.shape[:2], 2), np.bool_)
    _decide(features, states, *_weights(), flags)
    return flags


class SpeechDetector:
    """One stream's flags, for a caller that has audio and no spectra."""

    def __init__(self, sample_rate: int) -> None:
        self._resampler = Resampler(sample_rate, RATE)
        self._held = np.zeros(OVERLAP, np.float32)
        self._states = new_state()[None]

    def feed(self, audio: Floats) -> Flags:
        """A row of (speech, sound) for each block that `audio` completes."""
        held = np.concatenate((self._held, self._resampler.feed(audio)))
        used = (len(held) - OVERLAP) // BLOCK * BLOCK
        self._held = held[used:].copy()
        flags: Flags = flag_blocks(spectra_of(held[None, : OVERLAP + used]), self._states)[0]
        return flags


@cache
def _weights() -> tuple[Floats, Floats, Floats, Floats]:
    with np.load(SHIPPED_WEIGHTS) as file:
        entry, from_input, from_state, exit = (file[name] for name in LAYERS)
    return entry, from_input, from_state, exit


@kernel
def _apply(layer: Floats, values: Floats, out: Floats) -> None:
    inputs, outputs = layer.shape[0] - 1, layer.shape[1]
    for i in range(outputs):
        out[i] = layer[inputs, i]
    for group in range(inputs // _GROUP):
        for i in range(outputs):
            total = out[i]
            for j in range(_GROUP):
                total += layer[_GROUP * group + j, i] * values[_GROUP * group + j]
            out[i] = total


@kernel
def _tanh(x: np.float32) -> np.float32:
    """A Padé approximation, good to 1e-4, that the compiler can vectorise."""
    x = min(max(x, np.float32(-4.97)), np.float32(4.97))
    s = x * x
    above = np.float32(135135) + s * (np.float32(17325) + s * (np.float32(378) + s))
    below = np.float32(135135) + s * (
        np.float32(62370) + s * (np.float32(3150) + s * np.float32(28))
    )
    return x * above / below


@kernel
def _decide(
    features: Floats,
    states: Floats,
    entry: Floats,
    from_input: Floats,
    from_state: Floats,
    exit: Floats,
    flags: Flags,
) -> None:
    """A rectified layer, then a GRU with its gates in PyTorch's order: reset, keep, new."""
    half = np.float32(0.5)
    inputs, logits = np.empty(WIDTH, np.float32), np.empty(2, np.float32)
    new, old = np.empty(3 * WIDTH, np.float32), np.empty(3 * WIDTH, np.float32)
    for stream in range(features.shape[0]):
        state = states[stream, MEMORY_ROWS]
        for block in range(features.shape[1]):
            _apply(entry, features[stream, block], inputs)
            for i in range(WIDTH):
                inputs[i] = max(inputs[i], np.float32(0))
            _apply(from_input, inputs, new)
            _apply(from_state, state, old)
            for i in range(2 * WIDTH):
                new[i] = half + half * _tanh(half * (new[i] + old[i]))
            for i in range(WIDTH):
                fresh = _tanh(new[2 * WIDTH + i] + new[i] * old[2 * WIDTH + i])
                state[i] = fresh + new[WIDTH + i] * (state[i] - fresh)
            _apply(exit, state, logits)
            audible = features[stream, block, FEATURES - 1] == 0
            flags[stream, block, 0] = audible and logits[0] > 0
            flags[stream, block, 1] = audible and max(logits[0], logits[1]) > 0
