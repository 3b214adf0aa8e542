"""Audio files in and out, a block at a time, through PyAV."""

import os
import secrets
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from fractions import Fraction
from itertools import chain
from pathlib import Path
from typing import Self

import av
import numpy as np

from laidline_stream.audio.format_checks import Plausibility, SampleWidth
from laidline_stream.audio.headerless import CODINGS, START_BYTES, UNTOLD, Headerless
from laidline_stream.audio.losses import Losses
from laidline_stream.audio.pcm import HIGHEST_RATE, LOWEST_RATE, to_int16
from laidline_stream.audio.resample import Resampler
from laidline_stream.audio.stale_headers import MendedFile
from laidline_stream.base.arrays import Floats
from laidline_stream.base.errors import LaidlineError

StrPath = str | os.PathLike[str]

BLOCK_SECONDS = 4
# A playlist names other files and URLs, and a file from a stranger must not make us fetch them.
_ONLY_THIS_FILE = {"protocol_whitelist": "none"}
_LOSSLESS = {".wav": "pcm_s16le", ".flac": "flac"}
_LOSSLESS_DEEP = {".wav": "pcm_s24le", ".flac": "flac"}

# FFmpeg takes almost any bytes for one of these.
_GUESSED_FORMATS = {"amrnb", "amrwb", "u16le", *(coding.format for coding in CODINGS.values())}
_NAME_IT = "if it has no header, give its rate and encoding"


class AudioFile:
    """A file's first audio track. Iterate for float32 blocks shaped (channels, samples).

    A file that is cut short is read as far as it goes; `damaged_packets` counts what was skipped.
    `headerless`, or else the suffix of `name`, gives the format of a file that has no header.
    """

    def __init__(
        self,
        path: StrPath,
        track: int = 0,
        name: str | None = None,
        headerless: Headerless = UNTOLD,
    ) -> None:
        self._opened_as = path, track, name, headerless
        self._misfit: str | None = None
        self.name = name or os.fspath(path)
        self._file = Path(path).open("rb")  # noqa: SIM115 (closed by close())
        try:
            self._container = self._open(headerless)
            self.tracks = len(self._container.streams.audio)
            if not self.tracks:
                raise LaidlineError(f"{self.name}: the file has no audio track")
            self._stream = self._container.streams.audio[track]
            self._losses = Losses(self._container.format.name, len(self._container.streams) == 1)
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
                cause = f"not an audio file ({error.strerror}); {_NAME_IT}"
                raise LaidlineError(f"{self.name}: {cause}") from None
            raise
        self._first = first
        self.sample_rate: int = first.sample_rate
        self.channels: int = first.layout.nb_channels
        self.deep = self._stream.codec_context.name.startswith(("pcm_", "flac", "alac")) and (
            first.format.bits > 16
        )
        length = self._container.duration
        self.duration = length / av.time_base if length and length > 0 else None

    def _open(self, told: Headerless) -> av.container.InputContainer:
        seekable = self._file.seekable()
        if not (start := self._file.read(START_BYTES) if seekable else self._file.peek()):
            raise LaidlineError(f"{self.name}: the file is empty")
        file = MendedFile(self._file, self.name) if seekable else self._file
        self.headerless = bare = told.for_reading(self.name, start)
        if not bare:
            container = av.open(file, "r", options=_ONLY_THIS_FILE)
            if container.format.name in _GUESSED_FORMATS:
                container.close()
                raise LaidlineError(f"{self.name}: not an audio file; {_NAME_IT}")
            return container
        coding = bare.coding
        if coding.sample_bytes in (1, 2):
            self._misfit = SampleWidth(coding.sample_bytes).feed(start)
        rate = {"sample_rate": str(bare.rate)} if coding.sample_bytes else {}
        return av.open(file, "r", coding.format, options=_ONLY_THIS_FILE | rate)

    @property
    def doubt(self) -> str | None:
        """Why the samples of a file with no header may not be what was recorded."""
        if self._misfit or not ((bare := self.headerless) and bare.guessed):
            return self._misfit
        return (
            f"the file has no header, and {bare.encoding} at {bare.rate} Hz is a guess: "
            "give its rate and encoding"
        )

    @property
    def damaged_packets(self) -> int:
        return self._losses.bad_packets

    @property
    def damage(self) -> str | None:
        """What could not be read, once the file has been gone through."""
        return self._losses.describe()

    def _decode(self) -> Iterator[av.AudioFrame]:
        reached = 0
        try:
            for packet in self._container.demux(self._stream):
                reached = max(reached, (packet.pos or 0) + packet.size)
                try:
                    frames = packet.decode()
                except av.FFmpegError:
                    self._losses.failed()
                    continue
                self._losses.decoded(packet, frames)
                yield from frames
        except av.FFmpegError:
            self._losses.stopped(os.fstat(self._file.fileno()).st_size - reached)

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
        check = Plausibility()
        for frame in self._converted():
            interleaved = frame.to_ndarray().reshape(-1, self.channels)
            block = np.ascontiguousarray(interleaved.T, np.float32)
            if self.headerless and not self._misfit:
                self._misfit = check.feed(to_int16(block[0]), self.headerless.coding.law)
            yield block

    def reopen(self) -> AudioFile:
        return AudioFile(*self._opened_as)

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
    path: StrPath,
    blocks: Iterable[Floats],
    sample_rate: int,
    channels: int,
    deep: bool = False,
    *,
    headerless: Headerless | None = None,
    check: Callable[[Path], object] | None = None,
) -> None:
    """Write (channels, samples) blocks in the format that the suffix names, whole or not at all.

    WAV and FLAC are 16-bit, or 24-bit if `deep`. `check` may refuse the finished file, by raising.
    """
    target = Path(path)
    if target.exists() and not target.is_file():
        raise LaidlineError(f"{target}: is not a regular file")
    bare = headerless or UNTOLD.for_writing(target.name, sample_rate)
    if bare and channels > 1:
        raise LaidlineError(f"{target}: a file with no header holds one channel, not {channels}")
    with _replacing(target) as scratch:
        try:
            _encode(scratch, blocks, sample_rate, channels, deep, bare)
        except LaidlineError:
            raise
        except (av.FFmpegError, ValueError) as error:
            reason = error.strerror if isinstance(error, av.FFmpegError) else "no encoder for it"
            message = f"{target}: cannot be written ({reason}); try .wav or .flac"
            raise LaidlineError(message) from None
        if check:
            check(scratch)


def _encode(
    path: Path,
    blocks: Iterable[Floats],
    sample_rate: int,
    channels: int,
    deep: bool,
    bare: Headerless | None,
) -> None:
    layout = {1: "mono", 2: "stereo"}.get(channels, f"{channels}c")
    with av.open(str(path), "w", bare.coding.format if bare else None) as container:
        lossless = (_LOSSLESS_DEEP if deep else _LOSSLESS).get(path.suffix.lower())
        codec = bare.coding.codec if bare else lossless or container.default_audio_codec
        encoder = av.Codec(codec, "w")
        rates = [bare.rate] if bare and bare.rate else encoder.audio_rates or [sample_rate]
        rate = min((r for r in rates if r >= sample_rate), default=max(rates))
        stream = container.add_stream(encoder.name, rate, layout=layout)
        assert isinstance(stream, av.AudioStream)
        if lossless:
            stream.codec_context.format = av.AudioFormat("s32" if deep else "s16")
        written = 0
        for block in blocks:
            if block.size:
                interleaved = np.ascontiguousarray(np.atleast_2d(block).T).reshape(1, -1)
                frame = av.AudioFrame.from_ndarray(interleaved, "flt", layout)
                frame.sample_rate, frame.time_base = sample_rate, Fraction(1, sample_rate)
                frame.pts, written = written, written + frame.samples  # Ogg needs these
                container.mux(stream.encode(frame))
        container.mux(stream.encode(None))
