"""The noise suppressors and gain control that softphones and browsers really run."""

import ctypes
import importlib
from abc import abstractmethod
from dataclasses import dataclass
from types import ModuleType
from typing import ClassVar

import numpy as np

from laidline_codecs import MissingLibrary
from laidline_sims.sound import Signal, fitted, from_int16
from laidline_sims.stages.base import Rng, Stage
from laidline_stream.audio import pcm
from laidline_stream.base.arrays import Floats

_FRAME_SECONDS = 0.01


@dataclass(frozen=True)
class _Enhancer(Stage):
    """Runs a library on 10 ms frames. Its delay stays in the audio."""

    _module: ClassVar[str]
    _delays: ClassVar[dict[int, float]]  # seconds, at each sample rate that it is run at

    def check(self) -> None:
        self._library()

    def _library(self) -> ModuleType:
        try:
            return importlib.import_module(self._module)
        except (ImportError, OSError) as error:
            package = self._module.partition(".")[0]
            raise MissingLibrary(
                f"{package} cannot be loaded ({error}): pip install {package}"
            ) from error

    def process(self, signal: Signal, rng: Rng) -> Signal:
        rate = min((r for r in self._delays if r >= signal.sample_rate), default=max(self._delays))
        sent = signal.at_rate(rate)
        size = sent.count(_FRAME_SECONDS)
        frames = np.pad(sent.samples, (0, -len(sent.samples) % size)).reshape(-1, size)
        heard = Signal(self._enhance(frames, rate).ravel(), rate).at_rate(signal.sample_rate)
        return signal.with_samples(fitted(heard.samples, len(signal.samples)), self._delays[rate])

    @abstractmethod
    def _enhance(self, frames: Floats, sample_rate: int) -> Floats: ...


class Rnnoise(_Enhancer):
    """Xiph's recurrent noise suppressor, with its built-in model."""

    _module = "pyrnnoise.rnnoise"
    _delays: ClassVar = {48_000: 0.02}

    def _enhance(self, frames: Floats, sample_rate: int) -> Floats:
        rnnoise = self._library()
        # The binding's own frame call wraps round on overload, so this one stays in floats.
        scaled = frames * np.float32(32768)
        state = rnnoise.create()
        try:
            for frame in scaled:
                pointer = frame.ctypes.data_as(ctypes.POINTER(ctypes.c_float))
                rnnoise.lib.rnnoise_process_frame(state, pointer, pointer)
        finally:
            rnnoise.destroy(state)
        return scaled / np.float32(32768)


class _Webrtc(_Enhancer):
    """One part of WebRTC's audio processing module, as LiveKit builds it."""

    _module = "livekit.rtc"
    _part: ClassVar[str]

    def _enhance(self, frames: Floats, sample_rate: int) -> Floats:
        rtc = self._library()
        module = rtc.AudioProcessingModule(**{self._part: True})
        heard = pcm.to_int16(frames.ravel()).reshape(frames.shape)
        for row in heard:
            frame = rtc.AudioFrame(bytearray(row), sample_rate, 1, len(row))
            module.process_stream(frame)
            row[:] = frame.data
        return from_int16(heard)


class WebrtcNs(_Webrtc):
    _part = "noise_suppression"
    _delays: ClassVar = {16_000: 0.006, 48_000: 0.007}


class WebrtcAgc(_Webrtc):
    _part = "auto_gain_control"
    _delays: ClassVar = {16_000: 0.0, 48_000: 0.0}
