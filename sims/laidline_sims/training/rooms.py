"""Rooms for training: a few measured ones made into many, and two kinds of simulated ones."""

import numpy as np

from laidline_sims.stages.rooms import synthetic_response
from laidline_stream.base.arrays import Floats
from laidline_stream.carriers.ripple.layout import RATE

_SOUND_SPEED = 343.0
_ORDER = 8  # reflections on each axis that are traced; noise stands in for the later ones
_DIRECT_SAMPLES = 20


def draw_room(measured: list[Floats], rng: np.random.Generator) -> Floats:
    kind = rng.random()
    if kind < 0.25:
        return synthetic_response(rng.uniform(0.2, 0.9), rng.uniform(-10, 5), RATE, rng)
    if kind < 0.45:
        return _coloured(shoebox(rng), rng)
    return _coloured(_varied(measured[rng.integers(len(measured))][:RATE], rng), rng)


def _varied(response: Floats, rng: np.random.Generator) -> Floats:
    """The same room at another size, with other furnishings and the talker nearer or further."""
    at = np.arange(0, len(response), rng.uniform(0.75, 1.35))
    varied = np.interp(at, np.arange(len(response)), response)
    varied[: np.abs(varied).argmax() + _DIRECT_SAMPLES] *= 10 ** (rng.uniform(-4, 6) / 20)
    return np.asarray(varied * np.exp(-rng.uniform(0, 4) * at / RATE), np.float32)


def _coloured(response: Floats, rng: np.random.Generator) -> Floats:
    """Through a loudspeaker and a microphone that are not flat."""
    spectrum = np.fft.rfft(np.pad(response, (_DIRECT_SAMPLES, 0)), 2 * RATE)
    colour_db = np.interp(np.linspace(0, 8, len(spectrum)), np.arange(9), rng.normal(0, 3, 9))
    coloured = np.fft.irfft(spectrum * 10 ** (colour_db / 20))
    return np.asarray(coloured[: len(response) + _DIRECT_SAMPLES], np.float32)


def shoebox(rng: np.random.Generator) -> Floats:
    """Image sources (Allen and Berkley, 1979) for the early echoes, then a diffuse tail."""
    size = rng.uniform((2, 2.5, 2.3), (7, 9, 3.5))
    talker, microphone = rng.uniform(0.1, 0.9, (2, 3)) * size
    rt60, volume = rng.uniform(0.25, 0.9), size.prod()
    index = np.arange(-_ORDER, _ORDER + 1)[:, None]
    x, y, z = (index * size + np.where(index % 2, size - talker, talker) - microphone).T ** 2
    metres = np.sqrt(x[:, None, None] + y[:, None] + z).ravel()
    # Real walls scatter phase. Equal signs would pile up at low frequencies.
    echoes = rng.choice([-1, 1], len(metres)) / metres
    traced = int((_ORDER - 1) * size.min() / _SOUND_SPEED * RATE)
    arrivals = np.rint(metres / _SOUND_SPEED * RATE).astype(int)
    response = rng.normal(0, np.sqrt(4 * np.pi * _SOUND_SPEED / volume / RATE), int(rt60 * RATE))
    response[:traced] = np.bincount(arrivals, echoes, traced)[:traced]
    return np.asarray(response * 10 ** (-3 * np.linspace(0, 1, len(response))), np.float32)
