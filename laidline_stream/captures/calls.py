"""Reads a capture's calls as if they were live, with no event loop."""

import math
import os
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING

from laidline_stream.base.errors import LaidlineError
from laidline_stream.base.events import Event
from laidline_stream.captures.mirror import Mirror
from laidline_stream.captures.records import Capture, Record, opened, read_records
from laidline_stream.rtp import RtpOptions
from laidline_stream.rtp.driver import score_ready

if TYPE_CHECKING:
    from laidline_stream.streams import StreamSet

MAX_STREAMS = 10_000
IDLE_SECONDS = 300.0  # of capture time, after which a stream with no BYE is over

_REPORT_BYTES = 1 << 18
_RECORD_BYTES = 1024  # what even an empty record counts for


def read_capture(
    path: Capture,
    streams: StreamSet,
    *,
    name: str | None = None,
    rtp: RtpOptions | None = None,
    progress: Callable[[float], object] | None = None,
) -> Iterator[Event]:
    """Every stream's events. Damage is raised after the summaries of what came before it.

    `path` may also be an open binary file, or "-" for standard input; either may be a pipe.
    `progress` is called often, with the share done. To stop the reading, raise from it.
    """
    name = name or (os.fspath(path) if isinstance(path, str | os.PathLike) else "-")
    mirror = Mirror(
        name, streams.open, rtp or RtpOptions(), max_streams=MAX_STREAMS, idle_seconds=IDLE_SECONDS
    )
    with opened(path) as file:
        size = 0
        if file.seekable():
            start, size = file.tell(), file.seek(0, os.SEEK_END)
            file.seek(start)

        def report() -> None:
            if progress:
                progress(file.tell() / size if size else 0.0)

        try:
            yield from _read(read_records(file, name), mirror, streams, report)
        finally:  # reading that was stopped leaves no stream open, and gives no verdict
            if unfinished := mirror.demux.streams:
                for stream in unfinished:
                    stream.inlet.fail("reading was stopped")
                streams.score()
    if mirror.demux.counts.refused:
        raise LaidlineError(
            f"{name}: some streams were not read: the limit is {MAX_STREAMS} at once"
        )
    mirror.explain()
    yield from streams.score()


def _read(
    records: Iterator[Record | None], mirror: Mirror, streams: StreamSet, report: Callable[[], None]
) -> Iterator[Event]:
    unreported, damage = 0, None
    while True:
        try:
            record = next(records)
        except StopIteration:
            break
        except LaidlineError as error:
            damage = error
            break
        if record and mirror.feed_record(record):
            mirror.start_round(mirror.now)
            yield from score_ready(mirror.demux, streams, mirror.now, report)
        unreported += _RECORD_BYTES + len(record[2]) if record else _REPORT_BYTES
        if unreported >= _REPORT_BYTES:
            unreported = 0
            report()
    mirror.expire(math.inf)
    if damage:
        mirror.cut_off()
    yield from score_ready(mirror.demux, streams, None, report)
    if damage:
        raise damage
