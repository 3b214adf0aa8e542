"""The phone paths that training sends marked speech through."""

from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path

import numpy as np

from laidline_sims.path import parse_path
from laidline_sims.training.rooms import draw_room
from laidline_sims.training.speech import SPEECH_FOLDERS, Voices, files_in
from laidline_stream.audiofile import read_mono
from laidline_stream.base.arrays import Floats
from laidline_stream.carriers.ripple import layout

# Shares of the examples. Hard paths get more, since an easy one has little left to teach.
FAMILIES = {
    "clean": 0.7,
    "loss": 1.0,
    "noise": 3.3,
    "room": 3.6,
    "codec": 7.5,
    "room+codec": 1.7,
    "room+suppressor": 0.7,
    "room+noise": 0.4,
    "noise+suppressor": 0.5,
    "noise+codec": 0.6,
    "noise+suppressor+codec": 0.2,
    "codec+codec": 0.5,
}
CODECS = {
    "amr-nb:4.75": 9.0,
    "amr-nb:5.9": 0.7,
    "amr-nb:7.4": 1.0,
    "amr-nb:12.2": 1.0,
    "amr-wb:8.85": 0.5,
    "amr-wb:12.65": 0.4,
    "opus:6": 3.0,
    "opus:8": 1.0,
    "opus:11": 1.0,
    "speex:8": 0.8,
    "gsm": 0.7,
    "g729": 0.4,
}
# WebRTC's suppressor is left out, so that there is one to test on.
SUPPRESSORS = {"rnnoise": 3.0, "denoise": 1.0, "denoise:floor=measured": 1.0}
LOSSES = {"loss:50,conceal=zero": 1.0, "loss:80,conceal=zero": 2.0}
LEVELLERS = ("compressor", "agc")
SNR_DB = (8, 24)
HELD_OUT_NOISE = ("babble", "callcentre")  # the published matrices use these
MAX_DELAY = 400  # samples; more than a suppressor and a codec add

_parsed = lru_cache(maxsize=None)(parse_path)


@dataclass(frozen=True)
class Scene:
    """A room, then a noise, then stages that have no gradient."""

    response: Floats | None = None
    noise: Floats | None = None  # scaled for speech of unit power
    stages: str = "g711u"


def _pick(shares: dict[str, float], rng: np.random.Generator) -> str:
    weights = np.array(list(shares.values()))
    return str(rng.choice(list(shares), p=weights / weights.sum()))


class Channel:
    def __init__(self, corpus: Path, part: str, voices: Voices) -> None:
        self.voices = voices
        self.measured_rooms = [
            read_mono(file, layout.RATE) for file in files_in(corpus, part, ("rir",))
        ]
        self._noises = [
            read_mono(file, layout.RATE)
            for file in sorted((corpus / "noise").iterdir())
            if not file.name.startswith(HELD_OUT_NOISE)
        ]

    def scene(self, length: int, rng: np.random.Generator) -> Scene:
        parts = _pick(FAMILIES, rng).split("+")
        mild = "codec" in parts or "room" in parts
        stages = [_pick(SUPPRESSORS, rng)] if "suppressor" in parts else []
        if rng.random() < 0.08:
            stages.append(str(rng.choice(LEVELLERS)))
        if rng.random() < 0.6:
            stages.append("bandpass")
        if parts == ["codec"]:
            stages.append(_pick(CODECS, rng))
        elif "codec" in parts:
            gentle = ["amr-nb:12.2", "amr-nb:12.2", "opus:12", "gsm"]
            stages += [str(rng.choice(gentle)) for _ in range(parts.count("codec"))]
        elif "suppressor" in parts and rng.random() < 0.3:
            stages.append("opus:24")
        else:
            stages.append(str(rng.choice(["g711u", "g711a", "gain:0"])))
        if parts == ["loss"]:
            stages.append(_pick(LOSSES, rng))
        elif rng.random() < 0.08:
            stages.append("loss:10")
        snr_db = rng.uniform(17, 32) if mild else rng.uniform(*SNR_DB)
        return Scene(
            self.room(rng) if "room" in parts else None,
            self.noise(length, snr_db, rng) if "noise" in parts else None,
            " > ".join(stages),
        )

    def room(self, rng: np.random.Generator) -> Floats:
        return draw_room(self.measured_rooms, rng)

    def noise(self, length: int, snr_db: float, rng: np.random.Generator) -> Floats:
        kind = rng.random()
        if kind < 0.5:
            noise = rng.standard_normal(length, np.float32)
        elif kind < 0.75:
            noise = self.voices.babble(length, int(rng.integers(3, 10)), rng)
        elif kind < 0.83:
            noise = self.voices.babble(length, 1, rng)
        else:
            recording = self._noises[rng.integers(len(self._noises))]
            noise = recording[rng.integers(len(recording) - length) :][:length]
        return np.asarray(noise * (10 ** (-snr_db / 20) / (noise.std() + 1e-9)), np.float32)


@lru_cache(maxsize=1)
def training_channel(corpus: Path) -> Channel:
    return Channel(corpus, "train", Voices(files_in(corpus, "train", SPEECH_FOLDERS)))


def draw_example(corpus: Path, length: int, seed: int) -> tuple[Floats, Scene]:
    channel, rng = training_channel(corpus), np.random.default_rng(seed)
    return channel.voices.crop(length, rng), channel.scene(length, rng)


def through_stages(sent: Floats, noise: Floats | None, stages: str, seed: int) -> Floats:
    """Run the real stages at a random codec frame offset, and take their delay back out."""
    rng = np.random.default_rng(seed)
    noisy = sent if noise is None else sent + noise * sent.std()
    lead = int(rng.integers(layout.FRAME))
    heard = _parsed(stages).apply(np.pad(noisy, (lead, MAX_DELAY)), layout.RATE, rng)[lead:]
    size = 1 << (len(sent) + MAX_DELAY).bit_length()
    match = np.fft.irfft(np.fft.rfft(heard, size) * np.fft.rfft(sent, size).conj())
    return heard[int(np.argmax(np.abs(match[:MAX_DELAY]))) :][: len(sent)]
