"""The forger's tools. All audio is at 8 kHz, and the mark's frame 0 is on its first sample."""

import numpy as np
from numpy.typing import NDArray

from laidline_sims.sound import fitted
from laidline_stream.base.arrays import Floats
from laidline_stream.carriers.ripple import envelope, layout

RATE, FRAME = layout.RATE, layout.FRAME

_WINDOW = layout.marker_window(2 * FRAME)
_GRID = envelope.MARKER
_BIN_SHAPES = _GRID.shapes[:, ::2]
_STEERING_STEPS = 30


def spectra(audio: Floats) -> NDArray[np.complex64]:
    padded = np.pad(audio, (FRAME, 2 * FRAME - len(audio) % FRAME))
    frames = np.lib.stride_tricks.sliding_window_view(padded, 2 * FRAME)[::FRAME]
    return np.ascontiguousarray(np.fft.rfft(frames * _WINDOW)[:, :FRAME], np.complex64)


def with_gains(audio: Floats, gains: Floats) -> Floats:
    """`gains` multiplies each frame's bins."""
    rising, falling = np.split(np.fft.irfft(spectra(audio) * gains, 2 * FRAME) * _WINDOW, 2, 1)
    return fitted((falling[:-1] + rising[1:]).ravel().astype(np.float32), len(audio))


def with_band_gains(audio: Floats, nats: Floats) -> Floats:
    """`nats` changes each frame's band powers."""
    return with_gains(audio, np.exp(0.5 * nats @ (_BIN_SHAPES / np.maximum(_BIN_SHAPES.sum(0), 1))))


def band_powers(audio: Floats) -> Floats:
    return _GRID.powers(spectra(audio).view(np.float32))


def features(audio: Floats) -> Floats:
    """What each frame's binding chip would be bound to, at unit length."""
    powers = np.pad(band_powers(audio), ((_GRID.reach, 0), (0, 0)))
    rows = _GRID.features(powers, np.arange(_GRID.reach - 1, len(powers) - 1))
    unit: Floats = rows / (np.linalg.norm(rows, axis=1, keepdims=True) + np.float32(1e-9))
    return unit


def steered(speech: Floats, aims: Floats, db: float) -> Floats:
    """`speech` after gradient steps towards the features `aims`, with gains of `db` RMS."""
    powers = band_powers(speech) + np.float32(1e-12)
    frames = np.arange(_GRID.reach, len(powers), 2)
    rows = frames[:, None] - _GRID.reach + np.arange(_GRID.reach)
    budget = db * np.log(10) / 10
    nats, momentum = np.zeros_like(powers), np.zeros_like(powers)
    for step in range(_STEERING_STEPS):
        now = (powers * np.exp(nats))[rows]
        slices = now.reshape(len(rows), envelope.SLICES, 2, -1).sum(2)
        slope = np.zeros_like(powers)
        np.add.at(slope, rows, now * np.repeat(_likeness_slope(slices, aims[frames]), 2, axis=1))
        momentum = 0.7 * momentum + slope / (slope.std() + 1e-12)
        nats += momentum * (0.15 * budget * (1 - step / _STEERING_STEPS))
        nats *= min(1, budget / np.sqrt(np.mean(nats**2)))
    return with_band_gains(speech, nats)


def _likeness_slope(slices: Floats, aims: Floats) -> Floats:
    """Of the cosine between features and `aims`, against the power in each slice and band."""
    (by_band, overall), projection = envelope.weights()
    floor = by_band * slices.mean(1, keepdims=True) + overall * slices.mean((1, 2), keepdims=True)
    levels = np.log1p(slices / floor)
    rows = (levels - levels.mean(1, keepdims=True)).mT.reshape(len(slices), -1) @ projection
    size = np.linalg.norm(rows, axis=1, keepdims=True) + 1e-9
    # Small features earn little, so there the forger also wants them larger.
    along = (aims * rows).sum(1, keepdims=True) / size * (size > 0.7)
    back = (((aims - along * rows / size) / np.maximum(size, 0.7)) @ projection.T).reshape(
        len(slices), envelope.BANDS, -1
    )
    direct = (back - back.mean(2, keepdims=True)).mT / (slices + floor)
    through_floor = -(direct * slices / floor).mean(1, keepdims=True)
    shared = (overall * through_floor).mean(2, keepdims=True)
    slope: Floats = direct + by_band * through_floor + shared
    return slope
