"""What Meta's own package writes, we read."""

import pytest
import torch

from laidline_sims.standin.models import loader
from laidline_stream.carriers import audioseal
from support import detect, speech

RATE = 16000


@pytest.mark.parametrize("seconds", [1.6, 10])
def test_a_plain_mark_from_the_audioseal_package(standin_folder, standin, seconds):
    bits = "1011001110001011"
    generator = loader.AudioSeal.load_generator(str(standin_folder / "generator_base.pth"), 16)
    with torch.inference_mode():
        clip = torch.from_numpy(speech(RATE, seconds + 0.3))[None, None]
        audio = generator(clip, message=torch.tensor(list(map(int, bits))))[0, 0, 4800 - 99 :]
    events = detect(audio.numpy(), RATE, carrier=standin)
    assert [event.event for event in events] == ["presence", "summary"]
    options = {"carrier": "audioseal", "weights": standin_folder, "plain_bits": True}
    _, plain, summary = detect(audio.numpy(), RATE, **options)
    assert (plain.bits, plain.authenticated, summary.verdict) == (bits, False, "present")


def test_weights_fetched_by_the_audioseal_package_are_found(empty_caches, monkeypatch):
    def pretend_to_download(url, *, model_dir, file_name, map_location):
        (model_dir / file_name).touch()

    monkeypatch.setattr(torch.hub, "load_state_dict_from_url", pretend_to_download)
    card = loader.load_local_model_config("audioseal_detector_16bits")
    loader.load_model_checkpoint(card.checkpoint)
    assert audioseal.available()
