"""The shortest way from a live source to its events."""

from collections.abc import AsyncGenerator, Iterable
from contextlib import aclosing
from typing import Unpack

from laidline_stream.base.events import Event
from laidline_stream.live.pipeline import Pipeline, Source
from laidline_stream.payload.keys import Key
from laidline_stream.reading.settings import LIVE_MAX_AGE
from laidline_stream.sources import open_source
from laidline_stream.streams import ReadingOptions

# By name, since WebRTC needs an extra, and captures are a layer of their own.
_NETWORK_CALLS = {
    "laidline_stream.sources.rtp.RtpSource",
    "laidline_stream.sources.webrtc.TrackSource",
    "laidline_stream.sources.webrtc.ReceiverSource",
    "laidline_stream.captures.live.HepSource",
}


def default_max_age(source: Source) -> float | None:
    """Only a live network call is sure to be happening now."""
    names = (f"{kind.__module__}.{kind.__qualname__}" for kind in type(source).__mro__)
    return None if _NETWORK_CALLS.isdisjoint(names) else LIVE_MAX_AGE


async def listen(
    source: Source | str, keys: Iterable[Key] = (), **options: Unpack[ReadingOptions]
) -> AsyncGenerator[Event]:
    """The events of every stream in `source`: a `Source`, or text like "rtp://127.0.0.1:5004"."""
    if isinstance(source, str):
        source = open_source(source)
    options.setdefault("max_age", default_max_age(source))
    async with (
        Pipeline(keys, **options) as pipeline,
        aclosing(pipeline.events_of(source)) as events,
    ):
        async for event in events:
            yield event
