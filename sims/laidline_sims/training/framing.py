"""The carrier's framing on whole clips, differentiably."""

import torch
from torch import Tensor
from torch.nn.functional import pad

from laidline_sims.training.layers import Past
from laidline_sims.training.networks import MarkerNetwork, ReaderNetwork
from laidline_stream.carriers.ripple import layout

_MARKER_WINDOW = torch.from_numpy(layout.marker_window(2 * layout.FRAME))
_READER_WINDOW = torch.from_numpy(layout.reader_window())


def _interleaved(spectrum: Tensor) -> Tensor:
    return torch.view_as_real(spectrum).flatten(-2)


def embed(marker: MarkerNetwork, audio: Tensor, chips: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """Mark clips of n frames with n + 1 rows of chips; frame k is centred on sample 160 k.

    Returns the mark, and each frame's band gains in dB and band power.
    """
    frame, ahead = layout.FRAME, layout.MARKER_LOOKAHEAD
    frames = pad(audio, (frame, (1 + ahead) * frame)).unfold(1, 2 * frame, frame)
    window = _MARKER_WINDOW.to(audio)
    spectrum = torch.fft.rfft(frames * window)[..., : layout.MARKER_BINS]
    power = marker.bands(_interleaved(spectrum))
    early = pad(chips, (0, 0, 0, layout.CHIP_LOOKAHEAD))[:, layout.CHIP_LOOKAHEAD - ahead :]
    gains = marker.gains_db(power, early, Past())[:, ahead:]
    shaped = torch.fft.irfft(spectrum[:, :-ahead] * marker.factors(gains), 2 * frame)
    rising, falling = (shaped * window).chunk(2, -1)
    return (falling[:, :-1] + rising[:, 1:]).flatten(1), gains, power[:, :-ahead]


def heard_power(reader: ReaderNetwork, audio: Tensor) -> Tensor:
    """Band power, with hop h centred on sample 80 h."""
    half = layout.READER_WINDOW // 2
    frames = pad(audio, (half, half)).unfold(1, layout.READER_WINDOW, layout.HOP)
    spectrum = torch.fft.rfft(frames * _READER_WINDOW.to(audio))
    power: Tensor = reader.bands(_interleaved(spectrum))
    return power


def read(reader: ReaderNetwork, power: Tensor) -> Tensor:
    """Chip logits for frames 0, 1, ..., as far as the look-ahead allows."""
    logits = reader.logits(power, Past(), every_hop=False)
    return logits[:, layout.READER_LOOKAHEAD // layout.PHASES :]
