"""Quality as budgets: differentiable costs, each held to its limit by a Lagrange multiplier."""

import math

import torch
from torch import Tensor

from laidline_sims.training.layers import CENTRES_HZ
from laidline_stream.carriers.ripple import layout

# STOI (Taal et al., 2011) at 8 kHz: 25.6 ms frames, third-octave bands, 384 ms segments.
_FRAME, _FFT, _SEGMENT = 204, 256, 30
_CLIP = 1 + 10 ** (15 / 20)
_WINDOW = torch.hann_window(_FRAME)


def _third_octaves() -> Tensor:
    edges = 150 * 2 ** ((torch.arange(16) - 0.5) / 3) * _FFT / layout.RATE
    bins = torch.arange(_FFT // 2 + 1)[:, None]
    overlap = torch.minimum(bins + 0.5, edges[1:]) - torch.maximum(bins - 0.5, edges[:-1])
    return overlap.clamp(min=0).repeat_interleave(2, 0)


_OCTAVES = _third_octaves()

# Fourth-order gammatone filters in power, at the bandwidths of Glasberg and Moore (1990).
_BAND_HZ = torch.tensor(CENTRES_HZ, dtype=torch.float32)
_ERB_HZ = 24.7 + 0.108 * _BAND_HZ
_EAR_FILTERS = (1 + ((_BAND_HZ[:, None] - _BAND_HZ) / (1.019 * _ERB_HZ)) ** 2) ** -4
_EAR_FILTERS /= _EAR_FILTERS.sum(0)
_EAR_SHARE = 0.7
_LOUDNESS_EXPONENT = 0.15  # under Zwicker's 0.23, or the mark crowds into the quietest cells


def _envelopes(audio: Tensor) -> Tensor:
    spectrum = torch.fft.rfft(audio.unfold(1, _FRAME, _FRAME // 2) * _WINDOW.to(audio), _FFT)
    return (torch.view_as_real(spectrum).flatten(-2).square() @ _OCTAVES.to(audio) + 1e-12).sqrt()


def _unit(x: Tensor) -> Tensor:
    centred = x - x.mean(-1, keepdim=True)
    return centred * (centred.square().sum(-1, keepdim=True) + 1e-12).rsqrt()


def stoi_shortfall(clean: Tensor, marked: Tensor) -> Tensor:
    """One less the mean STOI of the batch."""
    x, y = _envelopes(clean), _envelopes(marked)
    energy = x.square().sum(-1)
    active = energy > 1e-4 * energy.amax(1, keepdim=True)
    # Silent frames are cut out, as in STOI; a stable sort moves them to the end.
    order = torch.argsort(~active, dim=1, stable=True)[..., None].expand_as(x)
    x, y = (e.gather(1, order).unfold(1, _SEGMENT, 6) for e in (x, y))
    whole = torch.arange(x.shape[1], device=x.device) * 6 + _SEGMENT <= active.sum(1, keepdim=True)
    y = y * (x.norm(dim=-1, keepdim=True) / y.norm(dim=-1, keepdim=True))
    correlation = (_unit(x) * _unit(torch.minimum(y, x * _CLIP))).sum(-1).mean(-1)
    return ((1 - correlation) * whole).sum() / whole.sum().clamp(min=1)


def noise_ratio(clean: Tensor, mark: Tensor) -> Tensor:
    """Mark power over speech power. Unlike a mean of dB, a mean of ratios feels the worst clips."""
    return (mark.square().sum(1) / clean.square().sum(1)).mean()


def _mean_square(change_db: Tensor, weights: Tensor) -> Tensor:
    return ((change_db.square() * weights).sum((1, 2)) / weights.sum((1, 2))).mean()


def spectral_distance(gains_db: Tensor, power: Tensor) -> Tensor:
    """Mean square change in dB, mostly as the ear's filters pass it, weighted by loudness.

    Those filters blur fine ripple, so the gains themselves count too: no ripple is free.
    """
    power, ear = power + 1e-12, _EAR_FILTERS.to(power)
    excitation = power @ ear
    heard_db = 10 * torch.log10((power * 10 ** (gains_db / 10)) @ ear / excitation)
    heard = _mean_square(heard_db, excitation**_LOUDNESS_EXPONENT * _ERB_HZ.to(power) ** -0.5)
    return _EAR_SHARE * heard + (1 - _EAR_SHARE) * _mean_square(gains_db, power**_LOUDNESS_EXPONENT)


class Budget:
    """The multiplier rises while its cost is over the limit, and fades while it is under.

    Unlike a fixed penalty, it cannot squeeze the mark out of existence.
    """

    def __init__(self, limit: float, multiplier: float) -> None:
        self.limit = limit
        self.multiplier = multiplier
        self.usage = 1.0

    def penalty(self, cost: Tensor) -> Tensor:
        usage = cost / self.limit
        self.usage += 0.05 * (usage.item() - self.usage)
        excess = max(-0.5, min(0.5, self.usage - 1))
        self.multiplier = max(1e-3, self.multiplier * math.exp(0.03 * excess))
        # The proportional term damps the swing between the mark and its multiplier.
        return self.multiplier * math.exp(3 * excess) * usage
