import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from laidline_stream import LaidlineError, Marker
from laidline_stream.audio.pcm import to_int16
from support import KEY, clock, detect, mark, speech

RATES = [8000, 11025, 16000, 22050, 24000, 37123, 44100, 48000]


def snr_db(clean, marked):
    return 20 * np.log10(clean.std() / (marked - clean).std())


@pytest.mark.parametrize("rate", RATES)
def test_every_rate_carries_the_payload_quietly(rate):
    clean = speech(rate, 6)
    marked = mark(clean, rate)
    assert len(marked) == len(clean)
    assert snr_db(clean, marked) > 21
    assert detect(marked, rate)[-1].id == 77


@given(st.sampled_from(RATES), st.lists(st.integers(0, 2500), max_size=30))
def test_chunking_changes_no_sample_and_under_100_ms_is_held(rate, sizes):
    clean = speech(rate, 1)
    marker, pieces, fed = Marker(KEY, id=77, sample_rate=rate, clock=clock), [], 0
    for chunk in np.split(clean, np.cumsum(sizes, dtype=int)):
        pieces.append(marker.feed(chunk))
        fed += len(chunk)
        assert fed - sum(map(len, pieces)) == marker.held_samples < 0.1 * rate
    assert np.array_equal(np.concatenate([*pieces, marker.flush()]), mark(clean, rate))


@given(st.integers(1, 999))
def test_bytes_may_be_cut_within_a_sample(size):
    samples = to_int16(speech(8000, 0.3))
    data, marker = samples.tobytes(), Marker(KEY, id=77, sample_rate=8000, clock=clock)
    pieces = [marker.feed(data[i : i + size]) for i in range(0, len(data), size)]
    expected = mark(samples)
    assert expected.dtype == np.int16
    assert b"".join([*pieces, marker.flush()]) == expected.tobytes()


@given(st.sampled_from(RATES), st.lists(st.tuples(st.integers(0, 6000), st.booleans()), max_size=6))
def test_each_turn_comes_back_whole_or_is_discarded_without_trace(rate, turns):
    marker = Marker(KEY, id=77, sample_rate=rate, clock=clock)
    for length, interrupted in turns:
        clean = speech(rate, 2)[rate // 2 :][:length]
        out = marker.feed(clean)
        if interrupted:
            marker.discard()
        else:
            out = np.concatenate([out, marker.flush()])
            assert len(out) == length
        assert marker.held_samples == 0
        assert np.abs(out - clean[: len(out)]).max(initial=0) <= np.abs(clean).max(initial=0)
    faint = np.full(rate // 5, 1e-5, np.float32)
    assert np.abs(np.concatenate([marker.feed(faint), marker.flush()])).max() < 3e-5


def test_silence_stays_digital_silence_right_up_to_the_speech():
    clean = speech(16000, 3)
    clean[:4000] = clean[20_011:20_700] = clean[40_000:] = 0
    marked = mark(clean, 16000)
    assert not marked[:4000].any() and not marked[20_011:20_700].any() and not marked[40_000:].any()
    assert snr_db(clean, marked) < 30


@pytest.mark.parametrize("overdrive", [1, 3])
def test_no_sample_is_pushed_to_full_scale(overdrive):
    clean = speech(16000, 6)
    loud = to_int16(clean * (overdrive / np.abs(clean).max()))
    marked = mark(loud, 16000)
    assert not ((np.abs(marked.astype(int)) >= 32767) & (np.abs(loud.astype(int)) < 32767)).any()
    assert np.abs(marked.astype(int) - loud).max() < 16_000  # nothing wrapped around
    assert detect(marked, 16000)[-1].id == 77


@pytest.mark.parametrize("rate", [16000, 44100])
def test_the_band_above_4_khz_is_untouched(rate):
    clean = speech(rate, 4, index=2)
    window = np.hanning(len(clean))
    change = np.abs(np.fft.rfft((mark(clean, rate) - clean) * window)) ** 2
    assert change[np.fft.rfftfreq(len(clean), 1 / rate) > 4000].sum() < 1e-5 * change.sum()


def test_the_mark_scales_with_the_speech():
    clean = speech(8000, 3)
    quiet = np.float32(10 ** (-70 / 20) / clean.std())
    assert snr_db(mark(clean) - clean, mark(clean * quiet) / quiet - clean) > 40


@pytest.mark.parametrize(
    ("bad", "cause"),
    [
        (np.array([0, np.nan], np.float32), "NaN"),
        (np.array([0, -np.inf], np.float32), "infinite"),
        (np.array([12000.0], np.float32), "-1..1"),
        (np.zeros((2, 80), np.float32), "one channel"),
    ],
)
def test_bad_audio_is_refused_and_nothing_is_lost(bad, cause):
    clean, marker = speech(8000, 1), Marker(KEY, id=77, sample_rate=8000, clock=clock)
    first = marker.feed(clean[:3000])
    with pytest.raises(LaidlineError, match=cause):
        marker.feed(bad)
    out = np.concatenate([first, marker.feed(clean[3000:]), marker.flush()])
    assert np.array_equal(out, mark(clean))
