"""Reads busy servers' TCP sockets several messages at a time.

Waking a task for each 20 ms message costs about as much as scoring it. So a socket that has just
been read is left alone until shortly before the next round of scoring, which adds little delay.
"""

import asyncio

from laidline_stream.live import pipeline

LEAST_STREAMS = 8  # with fewer, there is CPU to spare

_LEAD_SHARE = 0.2  # of a round's interval, left for the reading


class Naps:
    def __init__(self, scoring: pipeline.Pipeline) -> None:
        self._scoring = scoring
        self._napping: set[asyncio.Transport] = set()
        self._alarm: asyncio.TimerHandle | None = None
        self._aligned = False
        scoring.on_tick(self._align)

    def nap(self, transport: asyncio.Transport | None) -> None:
        if transport in self._napping or len(self._scoring.streams) < LEAST_STREAMS:
            return
        if not transport or transport.is_closing():
            return
        transport.pause_reading()
        self._napping.add(transport)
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
            (1 - _LEAD_SHARE) * self._scoring.tick_seconds, self._wake
        )

    def _wake(self) -> None:
        self._alarm, self._aligned = None, False
        while self._napping:
            if not (transport := self._napping.pop()).is_closing():
                transport.resume_reading()
