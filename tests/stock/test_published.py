"""Runs by itself wherever the published weights are already cached. It never downloads them."""

import numpy as np
import pytest
import torch

from laidline_sims.path import parse_path
from laidline_sims.standin.models import loader
from laidline_stream.carriers import load_carrier
from laidline_stream.carriers.audioseal.scorer import Window
from laidline_stream.carriers.audioseal.weights import find
from support import detect, mark, speech

RATE = 16000
DETECTOR, GENERATOR = find("detector", None), find("generator", None)

pytestmark = pytest.mark.skipif(
    not (DETECTOR and GENERATOR),
    reason="needs the published weights: laidline-stream doctor --carrier audioseal",
)


@pytest.fixture(scope="module")
def carrier():
    return load_carrier("audioseal", plain_bits=True)


@pytest.fixture(scope="module")
def keyed(carrier):
    return mark(speech(RATE, 20), RATE, carrier=carrier)


def stock(kind, card, path):
    """Stock's network, configured by its card as usual, from the file whose hash we checked."""
    with pytest.MonkeyPatch.context() as patch:
        saved = torch.load(path, map_location="cpu", weights_only=False)
        patch.setattr(loader, "load_model_checkpoint", lambda _: saved)
        return getattr(loader.AudioSeal, f"load_{kind}")(card)


def test_logits_match_stock(carrier, keyed):
    detector = stock("detector", "audioseal_detector_16bits", DETECTOR)
    for clip in (keyed[RATE:][:RATE], speech(RATE, 1)):
        with torch.inference_mode():
            raw = detector.detector(torch.from_numpy(clip)[None, None])[0].numpy()
        [logits] = carrier.scorer([Window(clip, 50)])
        np.testing.assert_allclose(logits.presence.ravel(), raw[1] - raw[0], atol=1e-2)
        np.testing.assert_allclose(logits.bits.mean(axis=0), raw[2:].mean(axis=1), atol=1e-2)


@pytest.mark.parametrize("start", [0, 10, 12_345])
def test_payload_by_8_seconds(carrier, keyed, start):
    assert detect(keyed[start:][: 8 * RATE], RATE, carrier=carrier)[-1].id == 77


@pytest.mark.parametrize(("path", "polarity"), [("g711u", 1), ("g722", 1), ("g711u", -1)])
def test_phone_paths(carrier, keyed, path, polarity):
    heard = polarity * parse_path(path).apply(keyed[777:], RATE, np.random.default_rng(0))
    assert detect(heard, RATE, carrier=carrier)[-1].id == 77


def test_unmarked_speech(carrier):
    assert detect(speech(RATE, 48), RATE, carrier=carrier)[-1].verdict == "unmarked"


def test_a_plain_mark_off_the_grid(carrier, keyed):  # `keyed` has the generator's hash checked
    bits, generator = "1011001110001011", stock("generator", "audioseal_wm_16bits", GENERATOR)
    with torch.inference_mode():
        clip = torch.from_numpy(speech(RATE, 5))[None, None]
        audio = generator(clip, message=torch.tensor(list(map(int, bits))))[0, 0, 10:].numpy()
    events = detect(audio, RATE, carrier=carrier)
    assert [event.bits for event in events if event.event == "plain_bits"][-1:] == [bits]
