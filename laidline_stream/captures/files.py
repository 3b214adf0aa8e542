"""Reads a recording or a capture through the same code as a live call."""

import os
from collections.abc import Callable, Iterator
from pathlib import Path

from laidline_stream.audiofile import AudioFile, StrPath
from laidline_stream.base.errors import LaidlineError
from laidline_stream.base.events import Event
from laidline_stream.captures.calls import read_capture
from laidline_stream.captures.records import is_capture
from laidline_stream.rtp import RtpOptions
from laidline_stream.streams import StreamSet

OnProgress = Callable[[float], object]  # takes the share done


def read_file(
    path: StrPath,
    streams: StreamSet,
    *,
    name: str | None = None,
    rtp: RtpOptions | None = None,
    progress: OnProgress | None = None,
) -> Iterator[Event]:
    """The events of each channel, track or RTP stream in a file, in flat memory."""
    name = name or os.fspath(path)
    if Path(path).is_file() and is_capture(path):  # peeking would consume a pipe
        yield from read_capture(path, streams, name=name, rtp=rtp, progress=progress)
        return
    track, tracks = 0, 1
    while track < tracks:
        with AudioFile(path, track, name) as file:
            tracks = file.tracks
            label = name if tracks == 1 else f"{name}#track{track + 1}"
            yield from _read_track(file, streams, label, progress)
        track += 1


def _read_track(
    file: AudioFile, streams: StreamSet, name: str, progress: OnProgress | None
) -> Iterator[Event]:
    names = [name] if file.channels == 1 else [f"{name}#{n + 1}" for n in range(file.channels)]
    inlets = [streams.open(name) for name in names]
    seconds = 0.0
    try:
        for block in file:
            for inlet, channel in zip(inlets, block, strict=True):
                inlet.write(channel, file.sample_rate)
            yield from streams.score()
            seconds += block.shape[1] / file.sample_rate
            if progress:
                progress(min(1.0, seconds / file.duration) if file.duration else 0.0)
    except BaseException as error:  # `progress` may raise anything, to stop the reading
        for inlet in inlets:
            inlet.close()
        streams.score()  # a file that could not be read gets its error, and no verdict
        if isinstance(error, LaidlineError):
            raise LaidlineError(f"{file.name}: {error}") from None
        raise
    for inlet in inlets:
        if file.mostly_damaged:
            inlet.undecodable("much of the file is damaged")
        inlet.close()
    yield from streams.score()
