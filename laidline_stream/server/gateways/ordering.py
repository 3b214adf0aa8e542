"""Puts a gateway's numbered messages in order, and finds the audio missing between them."""

from laidline_stream.rtp import Gap, JitterBuffer
from laidline_stream.server.gateways.track import Track

_Message = tuple[int | None, int | None, bytes]  # chunk number, timestamp in ms, audio

_FIRST_CHUNKS = range(2, 9)  # a track that opens with one of these may be out of order already
_MOST_MISSING = 3000  # a larger step in the numbers is a restart
_LONGEST_LEAP_SECONDS = 3600.0
_PAUSE_SECONDS = 1.0
_FITS = 3
_WOBBLE_KEPT = 0.98  # from one message to the next
_REMEMBERED_CHUNKS = 256
_CLASHES = 3


class Numbering:
    """Whether a call's tracks count their chunks together or apart: gateways do both."""

    def __init__(self) -> None:
        self._owners: dict[int, object] = {}  # of the latest numbers
        self._clashes = 0

    def note(self, track: object, chunk: int) -> None:
        self._clashes += self._owners.setdefault(chunk, track) is not track
        if len(self._owners) > _REMEMBERED_CHUNKS:
            del self._owners[next(iter(self._owners))]

    def missing(self, last: int, chunk: int) -> float:
        """How many of the numbers between two of a track's are its own lost chunks."""
        if not 0 < (skipped := chunk - last - 1) < _MOST_MISSING:
            return 0
        if self._clashes >= _CLASHES:
            return skipped
        # Numbers that another track had are no loss. The rest belong to all tracks alike.
        recent = range(max(last + 1, chunk - _REMEMBERED_CHUNKS // 2), chunk)
        unseen = sum(number not in self._owners for number in recent)
        if not unseen:
            return 0
        near = (track for n, track in self._owners.items() if abs(n - last) < _REMEMBERED_CHUNKS)
        return skipped * unseen / len(recent) / (len(set(near)) or 1)


class OrderedTrack:
    """Both counters are optional. Gateways differ on what a timestamp counts, so one is believed
    only once its steps have matched the audio, and only for a leap of `least_leap` seconds.
    """

    def __init__(self, track: Track, numbering: Numbering, least_leap: float) -> None:
        self.track = track
        self._numbering = numbering
        self._wobble = 0.0  # by how much the latest timestamps have been off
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
        self._numbering.note(self, chunk)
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
        lost, leap = 0.0, None
        if timestamp is not None and self._timestamp is not None:
            leap = (timestamp - self._timestamp) / 1000 - self._seconds
        if leap is not None and abs(leap) < self._seconds / 2:
            self._fits += 1  # no message is missing, whatever the numbers say
            self._wobble = max(abs(leap), _WOBBLE_KEPT * self._wobble)
        else:
            if chunk is not None and self._chunk is not None:
                lost = self._numbering.missing(self._chunk, chunk) * self._seconds
            self._bridge(lost, leap or 0.0)
        self._chunk, self._timestamp = chunk, timestamp
        self._seconds = self.track.write(audio) or self._seconds

    def _bridge(self, lost: float, leap: float) -> None:
        """Take the seconds that are missing by the chunk numbers, and by the timestamps."""
        least = self._least_leap + (0 if lost else 2 * self._wobble)
        if self._fits >= _FITS and least < leap < _LONGEST_LEAP_SECONDS:
            paused = not lost and leap > _PAUSE_SECONDS
            if lost and self._wobble:
                leap = round(leap / self._seconds) * self._seconds
            self.track.gap(leap, "silence" if paused else "lost")
            self._fits = _FITS if lost else _FITS - 1
        elif lost:
            self.track.gap(lost, "lost")
        else:
            self._fits = 0
            self._wobble = max(min(abs(leap), self._seconds), self._wobble)
