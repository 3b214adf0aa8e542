"""Audio files in and out, a block at a time, through PyAV."""

import os
import secrets
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from itertools import chain
from pathlib import Path
from typing import Self

import av
import numpy as np

from laidline_stream.audio.pcm import HIGHEST_RATE, LOWEST_RATE
from laidline_stream.audio.resample import Resampler
from laidline_stream.base.arrays import Floats
from laidline_stream.base.errors import LaidlineError

StrPath = str | os.PathLike[str]

BLOCK_SECONDS = 4
# A playlist names other files and URLs, and a file from a stranger must not make us fetch them.
_ONLY_THIS_FILE = {"protocol_whitelist": "none"}
_LOSSLESS = {".wav": "pcm_s16le", ".flac": "flac"}
_LOSSLESS_DEEP = {".wav": "pcm_s24le", ".flac": "flac"}


class AudioFile:
    """A file's first audio track. Iterate for float32 blocks shaped (channels, samples).

    A file that is cut short is read as far as it goes; `damaged_packets` counts what was skipped.
    """

    def __init__(self, path: StrPath, track: int = 0, name: str | None = None) -> None:
        self.name = name or os.fspath(path)
        self.damaged_packets = 0
        self._packets = 0
        self._file = Path(path).open("rb")  # noqa: SIM115 (closed by close())
        try:
            if not self._file.peek(1):
                raise LaidlineError(f"{self.name}: the file is empty")
            self._container = av.open(self._file, "r", options=_ONLY_THIS_FILE)
            self.tracks = len(self._container.streams.audio)
            if not self.tracks:
                raise LaidlineError(f"{self.name}: the file has no audio track")
            self._stream = self._container.streams.audio[track]
            self._frames = self._decode()
            first = next(self._frames, None)
            if first is None:
                raise LaidlineError(f"{self.name}: the file holds no audio that can be decoded")
            if not LOWEST_RATE <= first.sample_rate <= HIGHEST_RATE:
                raise LaidlineError(
                    f"{self.name}: its sample rate, {first.sample_rate} Hz, "
                    f"is outside {LOWEST_RATE} to {HIGHEST_RATE}"
                )
        except BaseException as error:
            self._file.close()
            if isinstance(error, av.FFmpegError):
                raise LaidlineError(f"{self.name}: not an audio file ({error.strerror})") from None
            raise
        self._first = first
        self.sample_rate: int = first.sample_rate
        self.channels: int = first.layout.nb_channels
        self.deep = self._stream.codec_context.name.startswith(("pcm_", "flac", "alac")) and (
            first.format.bits > 16
        )
        length = self._container.duration
        self.duration = length / av.time_base if length and length > 0 else None

    @property
    def mostly_damaged(self) -> bool:
        return self.damaged_packets > max(2, self._packets // 4)

    def _decode(self) -> Iterator[av.AudioFrame]:
        try:
            for packet in self._container.demux(self._stream):
                self._packets += 1
                try:
                    yield from packet.decode()
                except av.FFmpegError:
                    self.damaged_packets += 1
        except av.FFmpegError:
            self.damaged_packets += 1

    def _converted(self) -> Iterator[av.AudioFrame]:
        """Planar float in long frames, even where the rate or layout changes mid-file."""
        shape, converter = None, None
        for frame in chain([self._first], self._frames):
            frame.pts = None
            if shape != (now := (frame.sample_rate, frame.layout.name, frame.format.name)):
                if converter:
                    yield from converter.resample(None)
                size = BLOCK_SECONDS * self.sample_rate
                converter = av.AudioResampler("flt", self._first.layout, self.sample_rate, size)
                shape = now
            assert converter
            yield from converter.resample(frame)
        assert converter
        yield from converter.resample(None)

    def __iter__(self) -> Iterator[Floats]:
        for frame in self._converted():
            interleaved = frame.to_ndarray().reshape(-1, self.channels)
            yield np.ascontiguousarray(interleaved.T, np.float32)

    def close(self) -> None:
        self._container.close()
        self._file.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()


def read_mono(path: StrPath, sample_rate: int) -> Floats:
    """A whole file, its channels averaged, at `sample_rate`."""
    with AudioFile(path) as file:
        resampler = Resampler(file.sample_rate, sample_rate)
        return np.concatenate(
            [*(resampler.feed(block.mean(0)) for block in file), resampler.flush()]
        )


@contextmanager
def _replacing(path: Path) -> Iterator[Path]:
    """A scratch file that takes `path`'s place only once it is whole."""
    scratch = path.with_name(f".{secrets.token_hex(6)}.partial{path.suffix}")
    try:
        try:
            scratch.touch(exist_ok=False)
        except OSError as error:
            raise LaidlineError(f"{path}: cannot be written ({error.strerror})") from None
        yield scratch.absolute()
        scratch.replace(path)
    finally:
        scratch.unlink(missing_ok=True)


def write_audio(
    path: StrPath, blocks: Iterable[Floats], sample_rate: int, channels: int, deep: bool = False
) -> None:
    """Write (channels, samples) blocks in the format that the suffix names, whole or not at all.

    WAV and FLAC are 16-bit, or 24-bit if `deep`.
    """
    target = Path(path)
    if target.exists() and not target.is_file():
        raise LaidlineError(f"{target}: is not a regular file")
    layout = {1: "mono", 2: "stereo"}.get(channels, f"{channels}c")
    try:
        with _replacing(target) as scratch, av.open(str(scratch), "w") as container:
            codec = (_LOSSLESS_DEEP if deep else _LOSSLESS).get(target.suffix.lower())
            encoder = av.Codec(codec or container.default_audio_codec, "w")
            rates = encoder.audio_rates or [sample_rate]
            rate = min((r for r in rates if r >= sample_rate), default=max(rates))
            stream = container.add_stream(encoder.name, rate, layout=layout)
            assert isinstance(stream, av.AudioStream)
            if codec:
                stream.codec_context.format = av.AudioFormat("s32" if deep else "s16")
            for block in blocks:
                if block.size:
                    interleaved = np.ascontiguousarray(np.atleast_2d(block).T).reshape(1, -1)
                    frame = av.AudioFrame.from_ndarray(interleaved, "flt", layout)
                    frame.sample_rate = sample_rate
                    container.mux(stream.encode(frame))
            container.mux(stream.encode(None))
    except LaidlineError:
        raise
    except (av.FFmpegError, ValueError) as error:
        reason = error.strerror if isinstance(error, av.FFmpegError) else "unknown format"
        raise LaidlineError(f"{target}: cannot be written ({reason}); try .wav or .flac") from None
