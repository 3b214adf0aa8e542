"""Marks every channel of an audio file, and keeps the result only if the mark reads back."""

import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path

from laidline_stream.audio.headerless import UNTOLD, Headerless
from laidline_stream.audiofile import AudioFile, StrPath, write_audio
from laidline_stream.base.arrays import Floats
from laidline_stream.base.errors import LaidlineError
from laidline_stream.base.events import Event, Payload, Summary
from laidline_stream.captures.channels import ChannelMarker, leaders_of
from laidline_stream.captures.recordings import OnProgress, read_track
from laidline_stream.captures.spool import rereadable
from laidline_stream.marking.marker import Marker
from laidline_stream.payload.keys import Key
from laidline_stream.streams import StreamSet


@dataclass(frozen=True, slots=True)
class MarkedFile:
    markers: Sequence[Marker]  # one for each channel, or for each set of near-identical ones
    seconds: float
    damaged_packets: int  # of the input, which were skipped
    headerless: Headerless | None  # the output's format, if it does not state its own


def mark_file(
    source: StrPath,
    target: StrPath,
    key: Key,
    new_marker: Callable[[int], Marker],
    *,
    name: str | None = None,
    headerless: Headerless = UNTOLD,
    progress: OnProgress | None = None,
) -> MarkedFile:
    """`new_marker` takes the sample rate, and is called once for each channel, in order.

    Near-identical channels count as one, and share its mark, so that a downmix still reads.
    `name` and `headerless` are as for `read_file`, and `target`'s suffix picks its format.
    Raises `LaidlineError`, leaving `target` as it was, unless a payload reads back under `key`.
    """
    name = name or os.fspath(source)
    with rereadable(source) as path, AudioFile(path, 0, name, headerless) as file:
        if file.tracks > 1:
            raise LaidlineError(f"{name}: has {file.tracks} audio tracks; mark one at a time")
        bare = (file.headerless or UNTOLD).for_writing(os.fspath(target), file.sample_rate)
        channels = ChannelMarker(leaders_of(file), lambda: new_marker(file.sample_rate))
        markers = channels.markers
        witness = _Witness(key, markers[0], file.channels)

        def check(written: Path) -> None:
            if cause := file.doubt or file.damage:
                raise LaidlineError(f"{name}: {cause}")
            streams = StreamSet([key], carrier=markers[0].carrier)
            with (
                AudioFile(written, 0, os.fspath(target), bare or UNTOLD) as back,
                closing(read_track(back, streams, back.name, None, search=False)) as events,
            ):
                if not _has_payload(events):
                    raise LaidlineError(f"{target}: not written: {witness.cause(name)}")

        blocks = witness.watch(_marked_blocks(file, channels, progress))
        write_audio(
            target, blocks, file.sample_rate, file.channels, file.deep, headerless=bare, check=check
        )
    return MarkedFile(markers, markers[0].marked_seconds, file.damaged_packets, bare)


def _marked_blocks(
    file: AudioFile, channels: ChannelMarker, progress: OnProgress | None
) -> Iterator[Floats]:
    try:
        for block in file:
            yield channels.feed(block)
            if progress:
                seconds = channels.markers[0].marked_seconds
                progress(seconds / file.duration if file.duration else 0.0)
    except LaidlineError as error:
        raise LaidlineError(f"{file.name}: {error}") from None
    yield channels.flush()


def _has_payload(events: Iterable[Event]) -> bool:
    return any(isinstance(event, Payload) for event in events)


class _Witness:
    """Reads the marked audio before it is encoded, to tell its faults from the format's."""

    def __init__(self, key: Key, marker: Marker, channels: int) -> None:
        self._carrier, self._rate = marker.carrier, marker.sample_rate
        self._streams = StreamSet([key], carrier=self._carrier)
        self._inlets = [self._streams.open(str(n)) for n in range(channels)]
        self._read = False

    def watch(self, blocks: Iterable[Floats]) -> Iterator[Floats]:
        for block in blocks:
            if not self._read:
                for inlet, audio in zip(self._inlets, block, strict=True):
                    inlet.write(audio, self._rate)
                self._read = _has_payload(self._streams.score())
            yield block

    def cause(self, name: str) -> str:
        events = self._streams.close()
        if self._read or _has_payload(events):
            return "the mark does not survive this format; try .wav or .flac"
        speech = max(event.speech_seconds for event in events if isinstance(event, Summary))
        return (
            f"{name} is too short or too quiet to carry a payload: it has {speech:g} s of speech, "
            f"and {self._carrier.name} needs at least {self._carrier.payload_seconds:g} s"
        )
