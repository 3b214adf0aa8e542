"""Band limits and the denoiser."""

import functools
from dataclasses import dataclass
from typing import Any

import av
import av.filter
import numpy as np
from scipy.signal import butter, sosfilt

from laidline_sims.sound import Signal, fitted
from laidline_sims.stages.base import Rng, Stage, choice, number
from laidline_stream.base.arrays import Floats
from laidline_stream.base.errors import LaidlineError

_FLOOR_MARGIN_DB = 3  # the quietest frames lie under the noise's mean


@dataclass(frozen=True)
class Bandpass(Stage):
    """Causal Butterworth edges of 24 dB an octave."""

    low_hz: float = number(10, 3000, 300.0)
    high_hz: float = number(100, 24000, 3400.0)

    def check(self) -> None:
        if self.low_hz >= self.high_hz:
            raise LaidlineError(f"low_hz {self.low_hz:g} must be under high_hz {self.high_hz:g}")

    def process(self, signal: Signal, rng: Rng) -> Signal:
        sections = _butterworth(self.low_hz, self.high_hz, signal.sample_rate)
        return signal.with_samples(sosfilt(sections, signal.samples))


@functools.lru_cache(maxsize=64)
def _butterworth(low_hz: float, high_hz: float, sample_rate: int) -> Any:
    if high_hz >= sample_rate / 2:
        return butter(4, low_hz, "highpass", fs=sample_rate, output="sos")
    return butter(4, (low_hz, high_hz), "bandpass", fs=sample_rate, output="sos")


@dataclass(frozen=True)
class Resample(Stage):
    hz: int = number(8000, 192000)

    def process(self, signal: Signal, rng: Rng) -> Signal:
        return signal.at_rate(self.hz)


@dataclass(frozen=True)
class Denoise(Stage):
    """FFmpeg's spectral denoiser `afftdn`, with its delay taken out.

    Its own tracking of the noise floor is timid. With `floor="measured"` it is told the level of
    the quietest frames instead, and takes nearly all of `db` off the pauses.
    """

    db: float = number(0.01, 97, 20.0)
    floor: str = choice("tracked", "measured")

    def process(self, signal: Signal, rng: Rng) -> Signal:
        delay = 2 * (signal.sample_rate // 80)  # its window is three hops of 12.5 ms
        padded = np.pad(signal.samples, (0, delay))
        floor = "tn=1" if self.floor == "tracked" else f"nf={_floor_setting(signal):.1f}"
        cleaned = ffmpeg_filter(padded, signal.sample_rate, "afftdn", f"nr={self.db}:{floor}")
        return signal.with_samples(fitted(cleaned[delay:], len(signal.samples)))


def _floor_setting(signal: Signal) -> float:
    length = signal.count(0.02)
    frames = fitted(signal.samples, max(1, len(signal.samples) // length) * length)
    power = np.percentile(np.square(frames).reshape(-1, length).mean(1), 5)
    return float(np.clip(10 * np.log10(power + 1e-12) + _FLOOR_MARGIN_DB, -80, -20))


def audio_frame(samples: Floats, sample_rate: int) -> av.AudioFrame:
    frame = av.AudioFrame.from_ndarray(np.ascontiguousarray(samples[None]), "fltp", "mono")
    frame.sample_rate = sample_rate
    frame.pts = 0
    return frame


def ffmpeg_filter(samples: Floats, sample_rate: int, name: str, settings: str) -> Floats:
    graph = av.filter.Graph()
    graph.link_nodes(
        graph.add("abuffer", f"sample_rate={sample_rate}:sample_fmt=fltp:channel_layout=mono"),
        graph.add(name, settings),
        graph.add("abuffersink"),
    ).configure()
    graph.push(audio_frame(samples, sample_rate))
    graph.push(None)
    blocks = [samples[:0]]
    try:
        while True:
            frame: Any = graph.pull()
            blocks.append(np.frombuffer(frame.planes[0], np.float32, frame.samples))
    except EOFError:
        return np.concatenate(blocks)
