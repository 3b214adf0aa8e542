"""Reads one track of an audio file: as it is, and again if it plays at another speed."""

from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, fields, replace
from typing import Any

from laidline_stream.audio.pcm import EMPTY
from laidline_stream.audio.retime import RATE, Change, Restorer
from laidline_stream.audiofile import AudioFile
from laidline_stream.base.arrays import Floats
from laidline_stream.base.errors import LaidlineError
from laidline_stream.base.events import (
    Copied,
    Event,
    Foreign,
    Payload,
    PlainBits,
    Presence,
    Summary,
)
from laidline_stream.captures.speeds import SpeedSearch
from laidline_stream.reading.inlet import Inlet
from laidline_stream.reading.verdict import Findings, judge
from laidline_stream.streams import StreamSet

OnProgress = Callable[[float], object]  # takes the share done

_SEARCHED_CARRIER = "ripple"  # a try with AudioSeal costs tens of times as much
_TIMES = ("t", "start", "end")
_RETIMED = "the recording's speed was changed, which blurs the words that its mark binds"


@dataclass(slots=True)
class _Channel:
    """Its events are held until it is known that no second reading will replace them."""

    name: str
    search: SpeedSearch | None
    held: list[Event] = field(default_factory=list)


def read_track(
    file: AudioFile, streams: StreamSet, name: str, progress: OnProgress | None, search: bool
) -> Generator[Event]:
    names = [name] if file.channels == 1 else [f"{name}#{n + 1}" for n in range(file.channels)]
    carrier = next((c for c in streams.carriers if search and c.name == _SEARCHED_CARRIER), None)
    channels = {
        name: _Channel(name, SpeedSearch(carrier, file.sample_rate) if carrier else None)
        for name in names
    }

    def released(events: Iterable[Event]) -> Iterator[Event]:
        for event in events:
            if not (channel := channels.get(event.stream)) or not channel.search:
                yield event
                continue
            channel.held.append(event)
            if isinstance(event, Payload | Foreign | PlainBits):
                yield from channel.held
                channel.search, channel.held = None, []

    with _inlets(file, streams, names) as inlets:
        for block in _blocks(file, progress):
            for inlet, audio in zip(inlets, block, strict=True):
                inlet.write(audio, file.sample_rate)
            yield from released(streams.score())
            for channel, audio in zip(channels.values(), block, strict=True):
                if channel.search:
                    channel.search.hear(audio)
    for event in streams.score():  # all are held, so that summaries come in the channels' order
        if ending := channels.get(event.stream):
            ending.held.append(event)
        else:
            yield event

    changes = {}
    for number, channel in enumerate(channels.values()):
        if progress:
            progress(1.0)
        unsettled = None if _has(channel.held, Payload) else channel.search
        if unsettled and (change := unsettled.finish()):
            changes[number] = change
    if changes:
        _read_again(file, streams, list(channels.values()), changes, progress)
    for channel in channels.values():
        yield from channel.held


@contextmanager
def _inlets(file: AudioFile, streams: StreamSet, names: Iterable[str]) -> Iterator[list[Inlet]]:
    inlets = [streams.open(name) for name in names]
    try:
        yield inlets
    except BaseException as error:  # `progress` may raise anything, to stop the reading
        for inlet in inlets:
            inlet.close()
        streams.score()  # a file that could not be read gets its error, and no verdict
        if isinstance(error, LaidlineError):
            raise LaidlineError(f"{file.name}: {error}") from None
        raise
    for inlet in inlets:
        if doubt := file.doubt or file.damage:
            inlet.undecodable(doubt)
        inlet.close()


def _blocks(file: AudioFile, progress: OnProgress | None) -> Iterator[Floats]:
    seconds = 0.0
    for block in file:
        yield block
        seconds += block.shape[1] / file.sample_rate
        if progress:
            progress(min(1.0, seconds / file.duration) if file.duration else 0.0)


def _read_again(
    first: AudioFile,
    streams: StreamSet,
    channels: Sequence[_Channel],
    changes: dict[int, Change],
    progress: OnProgress | None,
) -> None:
    """Replace each changed channel's events, where undoing the change shows more."""
    restorers = {n: Restorer(first.sample_rate, change) for n, change in changes.items()}
    events: list[Event] = []
    trace, streams.scorer.trace = streams.scorer.trace, None  # its clock would start again
    try:
        with (
            first.reopen() as file,
            _inlets(file, streams, (channels[n].name for n in changes)) as inlets,
        ):
            for block in _blocks(file, progress):
                for inlet, (n, restorer) in zip(inlets, restorers.items(), strict=True):
                    inlet.write(restorer.feed(block[n]), RATE)
                events += streams.score()
            for inlet, restorer in zip(inlets, restorers.values(), strict=True):
                inlet.write(restorer.feed(EMPTY, last=True), RATE)
        events += streams.score()
    finally:
        streams.scorer.trace = trace
    for inlet, (number, change) in zip(inlets, changes.items(), strict=True):
        channel = channels[number]
        again = list(_unaccused((e for e in events if e.stream == channel.name), inlet.findings))
        sure = channel.search is not None and channel.search.is_sure
        if _has(again, Payload) or (
            sure and any(_has(again, k) and not _has(channel.held, k) for k in (Presence, Foreign))
        ):
            length = channel.held[-1].t
            channel.held = [_as_played(event, change, length) for event in again]


def _unaccused(events: Iterable[Event], found: Findings) -> Iterator[Event]:
    """Changing the speed and undoing it can part genuine words from their mark."""
    for event in events:
        if isinstance(event, Summary) and event.verdict == "copied":
            coverage = found.coverage._replace(copied=False)
            verdict, cause = judge(found._replace(coverage=coverage, doubt=_RETIMED))
            spans = (
                replace(span, verdict="identified") if span.verdict == "copied" else span
                for span in event.spans
            )
            yield replace(event, verdict=verdict, cause=cause, spans=tuple(spans))
        elif not isinstance(event, Copied):
            yield event


def _has(events: Iterable[Event], kind: type[Event]) -> bool:
    return any(isinstance(event, kind) for event in events)


def _as_played(event: Event, change: Change, length: float) -> Event:
    scaled: Event = _scaled(event, change.factor, length)
    if not isinstance(scaled, Summary):
        return scaled
    speed, tempo = (None if factor == 1 else round(factor, 3) for factor in change)
    return replace(scaled, t=length, speed=speed, tempo=tempo)


def _scaled(record: Any, factor: float, length: float) -> Any:
    """An event or a span, with its times on the file's own clock."""
    changed: dict[str, Any] = {}
    for name in (each.name for each in fields(record)):
        value = getattr(record, name)
        if name == "spans":
            changed[name] = tuple(_scaled(span, factor, length) for span in value)
        elif value and (name in _TIMES or name.endswith("_seconds")):
            changed[name] = min(round(value / factor, 3), length)
    return replace(record, **changed)
