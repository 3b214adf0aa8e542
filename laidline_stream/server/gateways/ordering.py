"""Puts a gateway's numbered messages in order, and finds the audio missing between them."""

from laidline_stream.rtp import Gap, JitterBuffer
from laidline_stream.server.gateways.track import Track

_Message = tuple[int | None, int | None, bytes]  # chunk number, timestamp in ms, audio

_FIRST_CHUNKS = range(2, 9)  # a track that opens with one of these may be out of order already
_MOST_MISSING = 3000  # a larger step in the numbers is a restart
_LONGEST_LEAP_SECONDS = 3600.0
_PAUSE_SECONDS = 1.0
_FIT_SECONDS, _FITS = 0.002, 3


class OrderedTrack:
    """Both counters are optional. Gateways differ on what a timestamp counts, so one is believed
    only once its steps have matched the audio, and only for a leap of `least_leap` seconds.
    """

    def __init__(self, track: Track, least_leap: float) -> None:
        self.track = track
        self._least_leap = least_leap
        self._order: JitterBuffer[_Message] = JitterBuffer()
        self._started = False
        self._chunk: int | None = None
        self._timestamp: int | None = None
        self._seconds = 0.0  # of the last message
        self._fits = 0

    def push(self, chunk: int | None, timestamp: int | None, audio: bytes, now: float) -> None:
        if chunk is None:
            self._place(chunk, timestamp, audio)
            return
        if not self._started and chunk in _FIRST_CHUNKS:
            self._order.push(0, 0, now, None, 0, 0)
        self._started = True
        # The buffer only orders: its clock is the chunk number, and its gaps are not used.
        self._order.push(chunk & 0xFFFF, chunk & 0xFFFFFFFF, now, (chunk, timestamp, audio), 1, 50)
        self._drain()

    def flush(self, now: float) -> None:
        self._order.release(now)
        self._drain()
        self.track.flush()

    def close(self) -> None:
        self._order.flush()
        self._drain()
        if self._order.counts.late > max(self._chunk or 0, 50):
            self.track.undecodable("most messages repeated an earlier chunk number")
        self.track.close()

    def _drain(self) -> None:
        ready = self._order.ready
        while ready:
            if not isinstance(message := ready.popleft(), Gap):
                self._place(*message)

    def _place(self, chunk: int | None, timestamp: int | None, audio: bytes) -> None:
        skipped = 0 if chunk is None or self._chunk is None else chunk - self._chunk - 1
        lost = skipped * self._seconds if 0 < skipped < _MOST_MISSING else 0
        leap = None
        if timestamp is not None and self._timestamp is not None:
            leap = (timestamp - self._timestamp) / 1000 - self._seconds
        if leap is not None and abs(leap) < _FIT_SECONDS:
            self._fits += 1  # nothing is missing, even where two tracks share the numbers
        elif leap and self._fits >= _FITS and self._least_leap < leap < _LONGEST_LEAP_SECONDS:
            paused = not lost and leap > _PAUSE_SECONDS
            self.track.gap(leap, "silence" if paused else "lost")
            self._fits = _FITS if lost else _FITS - 1
        elif lost:
            self.track.gap(lost, "lost")
        else:
            self._fits = 0
        self._chunk, self._timestamp = chunk, timestamp
        self._seconds = self.track.write(audio) or self._seconds
