"""Reads busy servers' TCP sockets many messages at a time.

Waking a task for each 20 ms message costs about as much as scoring it. So a socket that has just
been read is left alone until shortly before the first round in which it could bring an event.
"""

import asyncio
import time
from collections.abc import Callable
from typing import Protocol

from laidline_stream.streams import StreamSet

LEAST_STREAMS = 8  # with fewer, there is CPU to spare

_LEAD_SHARE = 0.2  # of a round's interval, left for the reading


class _Pipeline(Protocol):
    streams: StreamSet

    @property
    def tick_seconds(self) -> float: ...

    def on_tick(self, callback: Callable[[], object]) -> Callable[[], None]: ...


class Naps:
    def __init__(self, pipeline: _Pipeline) -> None:
        self._pipeline = pipeline
        self._napping: dict[asyncio.Transport, Callable[[float], bool]] = {}
        self._alarm: asyncio.TimerHandle | None = None
        self._aligned = False
        pipeline.on_tick(self._align)

    def nap(self, transport: asyncio.Transport | None, can_wait: Callable[[float], bool]) -> None:
        """`can_wait` takes the time, and says whether the nap may go on past the next round."""
        if transport in self._napping or len(self._pipeline.streams) < LEAST_STREAMS:
            return
        if not transport or transport.is_closing():
            return
        transport.pause_reading()
        self._napping[transport] = can_wait
        if not self._alarm:  # a round that runs long must not keep the sockets waiting
            self._set_alarm()

    def _align(self) -> None:
        # Rounds that come early, for a burst, must not put the alarm off for ever.
        if self._alarm and not self._aligned:
            self._alarm.cancel()
            self._set_alarm()
            self._aligned = True

    def _set_alarm(self) -> None:
        self._alarm = asyncio.get_running_loop().call_later(
            (1 - _LEAD_SHARE) * self._pipeline.tick_seconds, self._wake
        )

    def _wake(self) -> None:
        self._alarm, self._aligned, now = None, False, time.monotonic()
        for transport in [t for t, can_wait in self._napping.items() if not can_wait(now)]:
            del self._napping[transport]
            if not transport.is_closing():
                transport.resume_reading()
        if self._napping:
            self._set_alarm()
