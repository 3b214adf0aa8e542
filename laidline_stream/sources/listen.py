"""The shortest way from a live source to its events."""

from collections.abc import AsyncGenerator, Iterable
from contextlib import aclosing
from typing import Unpack

from laidline_stream.base.events import Event
from laidline_stream.live.pipeline import Pipeline, Source
from laidline_stream.payload.keys import Key
from laidline_stream.sources import open_source
from laidline_stream.streams import ReadingOptions


async def listen(
    source: Source | str, keys: Iterable[Key] = (), **options: Unpack[ReadingOptions]
) -> AsyncGenerator[Event]:
    """The events of every stream in `source`: a `Source`, or text like "rtp://127.0.0.1:5004"."""
    if isinstance(source, str):
        source = open_source(source)
    async with (
        Pipeline(keys, **options) as pipeline,
        aclosing(pipeline.events_of(source)) as events,
    ):
        async for event in events:
            yield event
