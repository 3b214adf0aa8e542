"""Turning mean logits into log-likelihood ratios, whatever scale the weights give them."""

import numpy as np

from laidline_stream.base.arrays import Floats
from laidline_stream.base.jit import kernel

_FULL_WEIGHT = 35.0  # frames; errors within a cell are so correlated that more add little
# A clean cell's logits cluster tightly, but their errors are far from Gaussian. Assuming at
# least this much noise keeps a logit near zero from looking certain.
_LEAST_NOISE = 0.4


@kernel
def calibrate(means: Floats, weights: Floats) -> Floats:
    """Fit `means[cell]` as ±size plus Gaussian noise, by expectation-maximisation.

    `weights` counts the frames behind each cell. A cell's 16 values say little by themselves,
    so each cell's size and noise are pulled toward those of all the cells.
    """
    cells, bits = means.shape
    ratios = np.zeros((cells, bits), np.float32)
    trust = np.minimum(1.0, weights / _FULL_WEIGHT)
    power, size = np.zeros(cells), np.zeros(cells)
    for cell in range(cells):
        for value in means[cell]:
            power[cell] += value * value / bits
            size[cell] += abs(value) / bits
    if (trust * power).sum() == 0:
        return ratios
    for _ in range(6):
        usual_size = (trust * size).sum() / trust.sum()
        usual_noise = (trust * (power - size * size)).sum() / (trust > 0).sum()
        for cell in range(cells):
            if not trust[cell]:
                continue
            expected = (size[cell] + usual_size) / 2
            own_noise = power[cell] - 2 * expected * size[cell] + expected * expected
            noise = (own_noise + usual_noise / trust[cell]) / 2
            noise = max(noise, (_LEAST_NOISE * usual_size) ** 2 / trust[cell])
            size[cell] = 0
            for bit in range(bits):
                ratios[cell, bit] = 2 * expected * means[cell, bit] / noise
                size[cell] += means[cell, bit] * np.tanh(ratios[cell, bit] / 2) / bits
    return ratios
