"""The steps a phone path is made of."""

from laidline_sims.stages.base import Stage, Step
from laidline_sims.stages.codecs import Codec
from laidline_sims.stages.enhancers import Rnnoise, WebrtcAgc, WebrtcNs
from laidline_sims.stages.filters import Bandpass, Denoise, Resample
from laidline_sims.stages.levels import Agc, Clip, Compressor, Gain, Invert
from laidline_sims.stages.media import Aac, Mp3
from laidline_sims.stages.network import Jitter, Loss
from laidline_sims.stages.noise import Babble, Noise, Talker, White
from laidline_sims.stages.presets import Speakerphone
from laidline_sims.stages.rooms import Echo, Reverb, Room
from laidline_sims.stages.timing import Delay, Drift, Pitch, Slip, Stretch, Tempo, Trim

__all__ = [
    "Aac",
    "Agc",
    "Babble",
    "Bandpass",
    "Clip",
    "Codec",
    "Compressor",
    "Delay",
    "Denoise",
    "Drift",
    "Echo",
    "Gain",
    "Invert",
    "Jitter",
    "Loss",
    "Mp3",
    "Noise",
    "Pitch",
    "Resample",
    "Reverb",
    "Rnnoise",
    "Room",
    "Slip",
    "Speakerphone",
    "Stage",
    "Step",
    "Stretch",
    "Talker",
    "Tempo",
    "Trim",
    "WebrtcAgc",
    "WebrtcNs",
    "White",
]
