"""Takes a demultiplexer's streams through scoring, for callers that have no event loop."""

from collections.abc import Callable, Iterator

from laidline_stream.base.events import Event
from laidline_stream.rtp.demux import RtpDemux
from laidline_stream.streams import StreamSet


def score_ready(
    demux: RtpDemux,
    streams: StreamSet,
    now: float | None,
    each_round: Callable[[], object] = lambda: None,
) -> Iterator[Event]:
    """Score all that is due by `now` or, with None, end every stream."""
    more = True
    while more:
        more = demux.close() if now is None else demux.deliver(now)
        yield from streams.score()
        each_round()
