"""Our networks against the `audioseal` package's, on random weights in the published layout."""

import hashlib
from types import SimpleNamespace

import numpy as np
import pytest
import torch

from laidline_sims.standin.models import loader, new_detector, new_generator, save_checkpoint
from laidline_stream.carriers.audioseal import weights
from laidline_stream.carriers.audioseal.carrier import AudioSeal
from laidline_stream.carriers.audioseal.cpu_engine import CpuEngine
from laidline_stream.carriers.audioseal.devices import cuda_obstacle
from laidline_stream.carriers.audioseal.scorer import Window
from laidline_stream.carriers.audioseal.torch_engine import TorchEngine
from laidline_stream.payload.code import BCH
from support import KEY, speech

WORD = BCH.encode(KEY.seal(77))
MODELS = {
    "published widths": {},
    "odd widths": {"n_filters": 6, "dimension": 20, "compress": 3},
    "streaming": {"n_filters": 4, "dimension": 16, "causal": True},
}
ENGINES = {"numba": CpuEngine, "torch": lambda: TorchEngine("cpu")}
if cuda_obstacle() is None:
    ENGINES["cuda"] = lambda: TorchEngine("cuda")


@pytest.fixture(scope="module", params=MODELS)
def stock(request, tmp_path_factory):
    """Stock's own loader reads the files that we do."""
    torch.manual_seed(0)
    folder, seanet = tmp_path_factory.mktemp("weights"), MODELS[request.param]
    with pytest.MonkeyPatch.context() as patch:
        for role, new in (("detector", new_detector), ("generator", new_generator)):
            model, path = new(**seanet), folder / f"{role}_base.pth"
            with torch.no_grad():  # at the default scale, the output barely depends on the input
                for parameter in model.parameters():
                    parameter *= 2
            save_checkpoint(model, path, **seanet)
            if seanet.get("causal"):
                digest = hashlib.sha256(path.read_bytes()).hexdigest()
                patch.setitem(weights.STREAMING_SHA256, role, digest)
        yield SimpleNamespace(
            folder=folder,
            detector=loader.AudioSeal.load_detector(str(folder / "detector_base.pth"), nbits=16),
            generator=loader.AudioSeal.load_generator(str(folder / "generator_base.pth"), nbits=16),
        )


@pytest.fixture(scope="module", params=ENGINES)
def ours(request, stock):
    return AudioSeal(stock.folder, ENGINES[request.param]())


@torch.inference_mode()
def stock_mark(generator, audio):
    """One pass over the whole clip, with the message changing each second."""
    hidden = generator.encoder(torch.from_numpy(audio)[None, None])
    cells = torch.from_numpy(WORD.reshape(8, 16)).long()
    seconds = [
        generator.msg_processor(second, cells[n % 8][None])
        for n, second in enumerate(hidden.split(50, dim=2))
    ]
    return generator.decoder(torch.cat(seconds, dim=2))[0, 0, : len(audio)].numpy()


def test_logits_match_stock(stock, ours):
    clips = 4 * speech(16000, 3)[8000 : 8000 + 3 * 8320].reshape(3, -1)
    with torch.inference_mode():
        raw = stock.detector.detector(torch.from_numpy(clips)[:, None]).numpy()
    assert np.abs(raw[0] - raw[1]).max() > 0.02  # far above the tolerance
    for logits, theirs in zip(ours.scorer([Window(c, 26) for c in clips]), raw, strict=True):
        np.testing.assert_allclose(logits.presence.ravel(), theirs[1] - theirs[0], atol=2e-4)
        by_frame = theirs[2:].reshape(16, 26, 320).mean(axis=2).T
        np.testing.assert_allclose(logits.bits, by_frame, atol=2e-4)


def test_streamed_mark_matches_one_stock_pass(stock, ours):
    audio = 4 * speech(16000, 2)[8000:][:19_111]
    embedder = ours.embedder(KEY, 77, 16000)
    pieces = [embedder.feed(piece) for piece in np.split(audio, [1, 700, 9000, 9000, 15_001])]
    expected = stock_mark(stock.generator, audio)
    got = np.concatenate([*pieces, embedder.flush()])
    np.testing.assert_allclose(got, expected, atol=2e-4 * expected.std())


def test_a_clip_shorter_than_the_look_ahead_matches_stock(stock, ours):
    audio = speech(16000, 1)[8000:][:333]
    embedder = ours.embedder(KEY, 77, 16000)
    got = np.concatenate([embedder.feed(audio), embedder.flush()])
    message = torch.from_numpy(WORD[:16]).long()
    with torch.inference_mode():
        expected = stock.generator.get_watermark(
            torch.from_numpy(audio)[None, None], message=message
        )
    np.testing.assert_allclose(got, expected[0, 0], atol=2e-4 * float(expected.std()))
