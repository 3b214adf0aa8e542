import pytest

from gateways import AudioTrack
from laidline_stream import listen
from laidline_stream.audio.pcm import to_int16
from laidline_stream.sources.webrtc import TrackSource
from support import KEY, mark, speech


@pytest.mark.parametrize(
    ("pts", "missing", "lost"),
    [
        (lambda n: 160 * n, (), 0),
        (lambda n: None, (), 0),
        (lambda n: 160 * n, range(100, 104), 0.08),
        (lambda n: 160 * n + (n > 99) * (2**32 - 8000), range(200, 202), 0.04),  # a step back
        (lambda n: 160 * n + (n > 99) * 10**9, (), 0),
    ],
)
async def test_a_tracks_timeline_stays_right(pts, missing, lost):
    blocks = enumerate(to_int16(mark(speech(8000, 8))).reshape(-1, 160))
    track = AudioTrack([(pts(n), block) for n, block in blocks if n not in missing], 8000)
    *_, summary = [e async for e in listen(TrackSource(track, "t", "c"), [KEY], carrier="ripple")]
    assert (summary.verdict, summary.call_id) == ("verified", "c")
    assert (summary.t, summary.lost_seconds) == (8, lost)
