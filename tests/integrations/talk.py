"""Turns of speech, a G.711 line, and calls that read with ripple alone."""

import asyncio
from pathlib import Path

import numpy as np

from laidline_codecs import open_decoder, open_encoder
from laidline_stream import Detector, Key, Payload
from laidline_stream.audio.pcm import to_int16
from laidline_stream.audio.resample import Resampler
from laidline_stream.integrations import BotCall
from support import KEY, clock, detect, mark, speech

RATE = 24_000
FRAME = RATE // 50
OTHER_KEY = Key(9, bytes(range(1, 33)))
AUDIOSEAL = {"carrier": "audioseal", "weights": Path(__file__).parents[1] / "audioseal/standin"}


def new_call(keys=(OTHER_KEY,), **options):
    return BotCall(KEY, keys, **{"id": 77, "read_carriers": "ripple", "clock": clock, **options})


def voice(seconds, index=0, rate=RATE):
    return to_int16(speech(rate, seconds, index))


def other_bot(seconds, id=5, key=OTHER_KEY, rate=RATE):
    return mark(voice(seconds, 2, rate), rate, id=id, key=key)


def pieces(audio, size=FRAME):
    return [audio[start : start + size] for start in range(0, len(audio), size)]


async def stream_of(chunks):
    for chunk in chunks:
        yield chunk


async def say(call, audio, rate=RATE):
    return np.concatenate([out async for out in call.mark(stream_of(pieces(audio)), rate)])


def over_g711(audio, rate=RATE):
    resampler = Resampler(rate, 8000)
    narrow = np.concatenate([resampler.feed(audio / np.float32(32768)), resampler.flush()])
    return open_decoder("g711u").decode(open_encoder("g711u").encode(to_int16(narrow)))


def ids_in(audio, rate=RATE):
    return [event.id for event in detect(audio, rate) if isinstance(event, Payload)]


class FarEnd:
    """What the other party hears of a bot, on a clock that only the audio moves."""

    def __init__(self):
        self._now = clock()
        self._detector = Detector([KEY], 8000, carrier="ripple", max_age=300, clock=self.clock)
        self._events = []

    def clock(self):
        return self._now

    def carry(self, audio, then_pause):
        self._now += len(audio) / RATE
        self._events += self._detector.feed(over_g711(np.pad(audio, (0, RATE // 2))))
        self._events += self._detector.skip(round((then_pause - 0.5) * 8000))
        self._now += then_pause

    def assert_verified(self):
        *events, summary = self._events + self._detector.close()
        assert [event.event for event in events] == ["presence", "payload", "verified"]
        assert (summary.verdict, summary.id, summary.max_age) == ("verified", 77, 300)


def bot_turns():
    """Each turn's audio, whether it is barged in on, and the pause after it. One is a long hold."""
    lengths = [2, 1, 3, 1.5, 2.5, 1, 3, 2]
    ends = (np.cumsum(lengths) * RATE).astype(int)
    for n, audio in enumerate(np.split(voice(sum(lengths)), ends[:-1])):
        yield audio, n in (2, 6), 360 if n == 3 else 0.613 + n / 7


def is_close(marked, original):
    """The same speech, sample for sample, but for a mark."""
    noise = np.square(marked - original.astype(float)).sum()
    return 0 < noise < 0.1 * np.square(original.astype(float)).sum()


async def until(condition):
    async with asyncio.timeout(60):
        while not condition():  # noqa: ASYNC110 - polls state that has no event
            await asyncio.sleep(0.005)


def break_marker(monkeypatch, on_calls):
    """Make `Marker.feed` fail on the given calls, counted from 0."""
    from laidline_stream import Marker

    feed, calls = Marker.feed, iter(range(10**9))

    def failing(self, pcm):
        if next(calls) in on_calls:
            raise RuntimeError("broken on purpose")
        return feed(self, pcm)

    monkeypatch.setattr(Marker, "feed", failing)
