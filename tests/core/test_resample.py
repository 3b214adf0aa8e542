import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from laidline_stream.audio.resample import Resampler

RATES = [8000, 11025, 16000, 22050, 44100, 47999, 48000]


def tone(hz, rate):
    return np.sin(2 * np.pi * hz * np.arange(rate // 4) / rate).astype(np.float32)


def convert(pieces, rate_in, rate_out):
    resampler = Resampler(rate_in, rate_out)
    return np.concatenate([*map(resampler.feed, pieces), resampler.flush()])


@given(st.sampled_from(RATES), st.sampled_from(RATES), st.lists(st.integers(0, 2000)))
def test_output_is_on_time_and_independent_of_chunking(rate_in, rate_out, cuts):
    audio = tone(1234, rate_in)
    whole = convert([audio], rate_in, rate_out)
    assert np.array_equal(convert(np.split(audio, sorted(cuts)), rate_in, rate_out), whole)
    assert len(whole) == -(-len(audio) * rate_out // rate_in)
    middle = slice(rate_out // 50, rate_out // 5)
    assert np.abs(whole[middle] - tone(1234, rate_out)[middle]).max() < 5e-3


@pytest.mark.parametrize("rate", [16000, 44100])
def test_nothing_aliases_into_the_telephone_band(rate):
    assert np.abs(convert([tone(4400, rate)], rate, 8000)[100:-100]).max() < 1e-3
