import numpy as np
import pytest
import torch

from laidline_stream import LaidlineError
from laidline_stream.carriers.audioseal.carrier import AudioSeal
from laidline_stream.carriers.audioseal.devices import cuda_obstacle, open_engine
from laidline_stream.carriers.audioseal.scorer import Window
from laidline_stream.carriers.audioseal.torch_engine import TorchEngine
from support import detect, mark, speech


def test_the_latest_torch_marks_and_reads_as_numba_does(standin_folder, standin, marked):
    on_torch = AudioSeal(standin_folder, TorchEngine("cpu"))
    ours = mark(speech(16000, 24), 16000, carrier=on_torch)
    np.testing.assert_allclose(ours, marked, atol=1e-3)
    assert detect(ours[: 10 * 16000], 16000, carrier=on_torch)[-1].id == 77


def test_phases_that_share_a_trunk_read_like_separate_clips(standin, marked):
    audio, shifts = marked[16000 - 80 :][: 16 * 320 + 280], range(0, 320, 40)
    shared = standin.scorer([Window(audio, 16, shifts)])
    apart = standin.scorer([Window(audio[shift:][: 16 * 320], 16) for shift in shifts])
    assert np.abs(shared[2].bits).mean() > 1  # the one on the grid
    # Not equal: at the ends, a shared trunk hears audio in place of padding.
    means = [np.ravel([logits.bits.mean(axis=0) for logits in way]) for way in (shared, apart)]
    assert np.corrcoef(means)[0, 1] > 0.98


def test_a_window_scores_the_same_in_any_batch(standin, marked):
    windows = [Window(clip, 25) for clip in marked[: 29 * 8000].reshape(29, -1)]
    together = standin.scorer(windows)
    for index in (0, 7, 28):
        assert np.array_equal(standin.scorer([windows[index]])[0].bits, together[index].bits)


def test_strict_float32_is_set_only_around_our_calls():
    cudnn = torch.backends.cudnn
    before = cudnn.conv.fp32_precision, cudnn.rnn.fp32_precision, cudnn.deterministic
    with pytest.raises(KeyError), TorchEngine("cpu").running():
        assert (cudnn.conv.fp32_precision, cudnn.rnn.fp32_precision) == ("ieee", "ieee")
        assert cudnn.deterministic
        raise KeyError
    assert (cudnn.conv.fp32_precision, cudnn.rnn.fp32_precision, cudnn.deterministic) == before
    assert cudnn.allow_tf32  # the older switch, which raises if the two are left in conflict


def test_cuda_is_used_when_present_and_refused_when_not():
    if cuda_obstacle() is None:
        assert open_engine("auto").device == "cuda"
    else:
        assert open_engine("auto").device == "cpu"
        with pytest.raises(LaidlineError, match="cannot use CUDA"):
            open_engine("cuda")
