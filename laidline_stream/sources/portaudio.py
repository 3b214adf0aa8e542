"""PortAudio, through sounddevice or else PyAudio, behind one small interface."""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, closing, contextmanager
from importlib.util import find_spec
from typing import Any, NamedTuple, Protocol

from laidline_stream.base.errors import LaidlineError

OnBlock = Callable[[bytes, bool], None]  # s16 frames, and whether input was lost before them
IsActive = Callable[[], bool]

_BUFFER_SECONDS = 0.1  # the callback needs the interpreter lock, which scoring holds in bursts


class Device(NamedTuple):
    number: int
    name: str
    channels: int
    sample_rate: int
    default: bool


class Binding(Protocol):
    def inputs(self) -> list[Device]: ...

    def capture(
        self, device: int, rate: int, channels: int, frames: int, on_block: OnBlock
    ) -> AbstractContextManager[IsActive]:
        """Calls `on_block` on PortAudio's thread. Raises `OSError` if the device refuses."""


class SoundDevice:
    def __init__(self) -> None:
        try:
            import sounddevice
        except OSError:
            raise LaidlineError("PortAudio is missing: install libportaudio2") from None
        self._library = sounddevice

    def inputs(self) -> list[Device]:
        default = self._library.default.device[0]
        return [
            Device(n, d["name"], channels, round(d["default_samplerate"]), n == default)
            for n, d in enumerate(self._library.query_devices())
            if (channels := d["max_input_channels"])
        ]

    @contextmanager
    def capture(
        self, device: int, rate: int, channels: int, frames: int, on_block: OnBlock
    ) -> Iterator[IsActive]:
        def callback(data: Any, _frames: int, _time: Any, status: Any) -> None:
            on_block(bytes(data), status.input_overflow)

        try:
            stream = self._library.RawInputStream(
                rate, frames, device, channels, "int16", _BUFFER_SECONDS, callback=callback
            )
            with stream:
                yield lambda: bool(stream.active)
        except self._library.PortAudioError as error:
            raise OSError(error.args[0]) from None


class PyAudio:
    def __init__(self) -> None:
        import pyaudio

        self._library = pyaudio

    @contextmanager
    def _host(self) -> Iterator[Any]:
        host = self._library.PyAudio()
        try:
            yield host
        finally:
            host.terminate()

    def inputs(self) -> list[Device]:
        with self._host() as host:
            default = host.get_default_host_api_info()["defaultInputDevice"]
            devices = map(host.get_device_info_by_index, range(host.get_device_count()))
            return [
                Device(n, d["name"], channels, round(d["defaultSampleRate"]), n == default)
                for n, d in enumerate(devices)
                if (channels := d["maxInputChannels"])
            ]

    @contextmanager
    def capture(
        self, device: int, rate: int, channels: int, frames: int, on_block: OnBlock
    ) -> Iterator[IsActive]:
        library = self._library

        def callback(data: bytes, _frames: int, _time: Any, status: int) -> tuple[None, int]:
            on_block(data, bool(status & library.paInputOverflow))
            return None, library.paContinue

        options = {"input_device_index": device, "frames_per_buffer": frames, "input": True}
        with self._host() as host:
            stream = host.open(rate, channels, library.paInt16, stream_callback=callback, **options)
            with closing(stream):
                yield stream.is_active


def load_binding() -> Binding:
    if find_spec("sounddevice"):
        return SoundDevice()
    if find_spec("pyaudio"):
        return PyAudio()
    raise LaidlineError("sound cards need sounddevice or PyAudio: install laidline-stream[mic]")
