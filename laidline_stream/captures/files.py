"""Reads a recording or a capture through the same code as a live call."""

import os
from collections.abc import Iterator

from laidline_stream.audio.headerless import UNTOLD, Headerless
from laidline_stream.audiofile import AudioFile, StrPath
from laidline_stream.base.events import Event
from laidline_stream.captures.calls import read_capture
from laidline_stream.captures.recordings import OnProgress, read_track
from laidline_stream.captures.records import is_capture
from laidline_stream.captures.spool import rereadable
from laidline_stream.rtp import RtpOptions
from laidline_stream.streams import StreamSet


def read_file(
    path: StrPath,
    streams: StreamSet,
    *,
    name: str | None = None,
    rtp: RtpOptions | None = None,
    headerless: Headerless = UNTOLD,
    search_speeds: bool = True,
    progress: OnProgress | None = None,
) -> Iterator[Event]:
    """The events of each channel, track or RTP stream in a file, in flat memory.

    "-" is standard input. `headerless`, or else the suffix of `name`, describes bare samples.
    """
    name = name or os.fspath(path)
    with rereadable(path) as source:
        if is_capture(source):
            yield from read_capture(source, streams, name=name, rtp=rtp, progress=progress)
            return
        track, tracks = 0, 1
        while track < tracks:
            with AudioFile(source, track, name, headerless) as file:
                tracks = file.tracks
                label = name if tracks == 1 else f"{name}#track{track + 1}"
                yield from read_track(file, streams, label, progress, search_speeds)
            track += 1
