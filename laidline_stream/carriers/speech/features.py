"""Describes each 100 ms block by ratios of power, so that a call's level does not matter.

A voice's harmonics glide and its level moves, where tones and notes hold still. Most measures
are taken bin by bin before they are averaged over a band, so that a loud tone spoils only its
own few bins.
"""

import numpy as np

from laidline_stream.base.arrays import Floats
from laidline_stream.base.jit import kernel

BLOCK_HOPS = 10
_FRAMES = 5  # every other hop is enough
_BINS = 128
_EDGES = (3, 8, 13, 19, 26, 35, 46, 60, 77, 97, 120)  # 90 to 3,750 Hz
_BANDS = len(_EDGES) - 1
_ZONES, _ZONE_BINS, _ZONE_START = 4, 24, 4  # wide bands, followed frame by frame

_SILENCE = 1e-14  # mean power in a bin at -160 dBFS: under the pauses of even a very quiet call
_DEPTH = np.float32(1e-6)  # bins 60 dB under the block's mean all look alike
_FLOOR_RISE = np.float32(1.4)  # a block: 15 dB a second
_ONE = np.float32(1)

# A stream's memory. The first three rows are of its last frame.
_REAL, _IMAGINARY, _POWER, _LAST_MEAN, _FLOOR, _USUAL_RIDGES, _RIDGES = range(7)
_KEPT_FRAMES = 3
MEMORY_ROWS = _RIDGES + _KEPT_FRAMES

# What is measured in each bin. Those before _LOGGED are ratios, and are averaged as logarithms.
_SHAPE, _OVER_FLOOR, _UNSTEADY, _CHANGE, _LOGGED = range(5)
_CHANGE_SIZE, _FLUX, _RIDGE_DEPTH, _ALIKE_20_MS, _ALIKE_60_MS, _ALIKE_USUAL = range(4, 10)
_MEAN, _RESIDUE, _MEASURES = range(10, 13)

_BY_BAND = _MEASURES * _BANDS
FEATURES = _BY_BAND + _ZONES * (_FRAMES + 2) + 2


@kernel
def _log2(ratios: Floats, count: int) -> None:
    """In place, to 0.09: a float's bits, read as an integer, are nearly its logarithm."""
    flat = ratios.reshape(-1)
    bits = flat.view(np.int32)
    for i in range(count):
        flat[i] = np.float32(bits[i]) * np.float32(2.0**-23) - np.float32(127)


@kernel
def _take_powers(
    spectra: Floats, first: int, memory: Floats, powers: Floats, measures: Floats, sums: Floats
) -> None:
    """Also the share of each bin's power that a phase turning at a steady rate cannot explain."""
    sums[:] = 0
    for frame in range(_FRAMES):
        hop = spectra[first + 2 * frame + 1]
        for k in range(_BINS):
            sums[4, k], sums[5, k] = hop[2 * k], hop[2 * k + 1]
        for k in range(_BINS):
            real, imaginary = sums[4, k], sums[5, k]
            sums[0, k] += real * memory[_REAL, k] + imaginary * memory[_IMAGINARY, k]
            sums[1, k] += imaginary * memory[_REAL, k] - real * memory[_IMAGINARY, k]
            sums[2, k] += memory[_POWER, k]
        for k in range(_BINS):
            real, imaginary = sums[4, k], sums[5, k]
            memory[_REAL, k], memory[_IMAGINARY, k] = real, imaginary
            memory[_POWER, k] = real * real + imaginary * imaginary
        for k in range(_BINS):
            powers[frame, k] = memory[_POWER, k]
            sums[3, k] += memory[_POWER, k]
    for k in range(_BINS):
        steady = (sums[0, k] ** 2 + sums[1, k] ** 2) / (sums[2, k] * sums[3, k] + np.float32(1e-36))
        measures[_UNSTEADY, k] = max(_ONE - steady, np.float32(1e-3))
        measures[_MEAN, k] = sums[3, k] * np.float32(1 / _FRAMES)


@kernel
def _compare_levels(level: np.float32, memory: Floats, measures: Floats) -> None:
    """Each bin against the whole block, against its own floor, and against the block before."""
    least, scale = level * _DEPTH, _ONE / level
    for k in range(_BINS):
        measures[_MEAN, k] += least
    if memory[_FLOOR, 0] == 0:
        memory[_FLOOR] = measures[_MEAN]
    for k in range(_BINS):
        mean = measures[_MEAN, k]
        floor = min(mean, max(memory[_FLOOR, k] * _FLOOR_RISE, mean * np.float32(1e-4)))
        measures[_OVER_FLOOR, k] = mean / floor
        memory[_FLOOR, k] = floor
    for k in range(_BINS):
        mean = measures[_MEAN, k]
        change = mean / (memory[_LAST_MEAN, k] + mean * np.float32(1e-3))
        measures[_CHANGE, k] = max(change, np.float32(1e-3))
        memory[_LAST_MEAN, k] = mean
    for k in range(_BINS):
        measures[_SHAPE, k] = measures[_MEAN, k] = measures[_MEAN, k] * scale
        measures[_RESIDUE, k] = measures[_MEAN, k] * measures[_UNSTEADY, k]
    _log2(measures, _LOGGED * _BINS)
    for k in range(_BINS):
        measures[_CHANGE_SIZE, k] = abs(measures[_CHANGE, k])


@kernel
def _compare_ridges(levels: Floats, ridges: Floats, memory: Floats, measures: Floats) -> None:
    """A ridge is a bin's height over its neighbours: harmonics and notes, without the envelope."""
    for frame in range(_KEPT_FRAMES):
        for k in range(_BINS):
            ridges[frame, k] = memory[_RIDGES + frame, k]
    for frame in range(_FRAMES):
        for k in range(_BINS - 4):
            around = np.float32(0.5) * (levels[frame, k] + levels[frame, k + 4])
            height = levels[frame, k + 2] - around
            ridges[_KEPT_FRAMES + frame, k + 2] = min(max(height, np.float32(-5)), np.float32(5))
    for k in range(_BINS):
        total = depth = near = far = flux = np.float32(0)
        for frame in range(_FRAMES):
            ridge = ridges[_KEPT_FRAMES + frame, k]
            total += ridge
            depth += ridge * ridge
            near += ridge * ridges[frame + 2, k]
            far += ridge * ridges[frame, k]
        for frame in range(_FRAMES - 1):
            flux += abs(levels[frame + 1, k] - levels[frame, k])
        measures[_FLUX, k], measures[_RIDGE_DEPTH, k] = flux, depth
        measures[_ALIKE_20_MS, k], measures[_ALIKE_60_MS, k] = near, far
        measures[_ALIKE_USUAL, k] = total
    for k in range(_BINS):
        total, usual = measures[_ALIKE_USUAL, k], memory[_USUAL_RIDGES, k]
        measures[_ALIKE_USUAL, k] = total * usual
        memory[_USUAL_RIDGES, k] = usual + np.float32(0.3) * (total - usual)
    for frame in range(_KEPT_FRAMES):
        for k in range(_BINS):
            memory[_RIDGES + frame, k] = ridges[_FRAMES + frame, k]


@kernel
def _follow_zones(levels: Floats, ridges: Floats, out: Floats) -> None:
    """Each zone's level frame by frame, and how far its ridges glide together."""
    for zone in range(_ZONES):
        first, at = _ZONE_START + zone * _ZONE_BINS, _BY_BAND + zone * (_FRAMES + 2)
        mean = net = gross = np.float32(0)
        for frame in range(_FRAMES):
            level = glide = np.float32(0)
            for i in range(_ZONE_BINS):
                k = first + i
                level += levels[frame, k]
                slope = ridges[frame + 2, k - 1] - ridges[frame + 2, k + 1]
                glide += ridges[_KEPT_FRAMES + frame, k] * slope
            out[at + frame] = level
            mean += level / np.float32(_FRAMES)
            net += glide
            gross += abs(glide)
        for frame in range(_FRAMES):
            out[at + frame] -= mean
        out[at + _FRAMES], out[at + _FRAMES + 1] = abs(net), gross


@kernel
def describe(spectra: Floats, memories: Floats, out: Floats) -> None:
    """Fill `out[stream, block]`. The last feature is 1 for silence, and the others are then 0."""
    levels = np.empty((_FRAMES, _BINS), np.float32)
    ridges = np.zeros((_KEPT_FRAMES + _FRAMES, _BINS), np.float32)
    measures = np.empty((_MEASURES, _BINS), np.float32)
    sums = np.empty((6, _BINS), np.float32)
    for stream in range(out.shape[0]):
        memory = memories[stream]
        for block in range(out.shape[1]):
            row = out[stream, block]
            _take_powers(spectra[stream], block * BLOCK_HOPS, memory, levels, measures, sums)
            level = last_level = np.float32(0)
            for k in range(_EDGES[0], _EDGES[-1]):
                level += measures[_MEAN, k] * np.float32(1 / _BINS)
                last_level += memory[_LAST_MEAN, k] * np.float32(1 / _BINS)
            if not _SILENCE < level < 1e12:  # a gap says nothing about the line's floor
                memory[:_FLOOR] = 0
                memory[_USUAL_RIDGES:MEMORY_ROWS] = 0
                row[:] = 0
                row[-1] = 1
                continue
            scale = _ONE / level
            for frame in range(_FRAMES):
                for k in range(_BINS):
                    levels[frame, k] = levels[frame, k] * scale + _DEPTH
            _log2(levels, _FRAMES * _BINS)
            _compare_levels(level, memory, measures)
            _compare_ridges(levels, ridges, memory, measures)
            _follow_zones(levels, ridges, row)
            _sum_bands(measures, row)
            row[-2], row[-1] = np.log2(min(float(last_level * scale) + 1e-3, 1e3)), 0


@kernel
def _sum_bands(measures: Floats, out: Floats) -> None:
    for measure in range(_MEASURES):
        for band in range(_BANDS):
            total = np.float32(0)
            for k in range(np.uint64(_EDGES[band]), np.uint64(_EDGES[band + 1])):
                total += measures[measure, k]
            out[measure * _BANDS + band] = total
    _log2(out[_MEAN * _BANDS :], 2 * _BANDS)
