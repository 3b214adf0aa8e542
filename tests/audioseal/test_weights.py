import hashlib
import os
import shutil
import subprocess
import sys

import huggingface_hub
import numpy as np
import pytest
import torch

from laidline_stream import LaidlineError, Marker
from laidline_stream.audiofile import write_audio
from laidline_stream.carriers import Models, audioseal
from laidline_stream.carriers.audioseal import weights
from laidline_stream.carriers.audioseal.checkpoint import Checkpoint
from laidline_stream.carriers.audioseal.scorer import Window
from laidline_stream.carriers.audioseal.settings import check_settings
from support import KEY, detect, run_cli, speech

FIRST = "detector.0.model.0.conv.conv"
SNAPSHOT = f"huggingface/hub/models--facebook--audioseal/snapshots/{weights.REVISION}"


@pytest.fixture
def tensors(standin_folder):
    return torch.load(standin_folder / "detector_base.pth", weights_only=False)["model"]


def load_saved(folder, contents):
    torch.save(contents, folder / "detector_base.pth")
    return audioseal.load(folder, "cpu")


def bits_of(carrier):
    return carrier.scorer([Window(speech(16000, 1), 50)])[0].bits


def sha256(path):
    return hashlib.sha256(path.read_bytes()).hexdigest()


def renamed(tensors, *pairs):
    for old, new in pairs:
        tensors = {name.replace(old, new): value for name, value in tensors.items()}
    return tensors


@pytest.mark.parametrize(
    "resave",
    [
        lambda t: t,
        lambda t: {"best_state": {"model": t}, "epoch": torch.tensor(3), "seen": {1, 2}},
        lambda t: {"model": {name: torch.nn.Parameter(v.float()) for name, v in t.items()}},
        lambda t: {name: v.mT.contiguous().mT if v.ndim > 1 else v for name, v in t.items()},
        lambda t: renamed(t, (".conv.conv.", ".conv.conv.inner_conv.")),
        lambda t: renamed(
            t,
            ("weight_g", "parametrizations.weight.original0"),
            ("weight_v", "parametrizations.weight.original1"),
        ),
    ],
)
def test_other_ways_of_saving_the_same_weights(tmp_path, tensors, standin, resave):
    got = bits_of(load_saved(tmp_path, resave(tensors)))
    np.testing.assert_allclose(got, bits_of(standin), atol=1e-4)


def test_code_named_in_a_checkpoint_is_not_run(tmp_path, tensors):
    class MakesFolder:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "ran"),)

    load_saved(tmp_path, {"xp.cfg": MakesFolder(), "model": tensors})
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize(
    ("name", "value", "complaint"),
    [
        ("detector.0.model.13.lstm.weight_hh_l1", None, "no floating-point tensor named"),
        ("detector.1.bias", None, "no floating-point tensor named"),
        (f"{FIRST}.weight_g", None, "no floating-point tensor named"),
        (f"{FIRST}.bias", torch.zeros(4, dtype=torch.int64), "no floating-point tensor named"),
        ("detector.0.model.3.conv.conv.weight_v", torch.ones(8, 5, 4), r"expected \(any, 4, 4\)"),
        ("detector.1.weight", torch.ones(34, 32, 1), r"expected \(18, 32, 1\)"),
        (f"{FIRST}.bias", torch.full((4,), torch.nan), "not finite"),
        (f"{FIRST}.weight_v", torch.zeros(4, 1, 7), "zeros"),
        ("detector.0.model.13.lstm.weight_hh_l2", torch.ones(1), "unexpected tensor"),
    ],
)
def test_a_missing_or_odd_tensor_is_named(tmp_path, tensors, name, value, complaint):
    tensors.pop(name, None)
    with pytest.raises(LaidlineError, match=complaint) as caught:
        load_saved(tmp_path, tensors if value is None else {**tensors, name: value})
    assert name in str(caught.value)


@pytest.mark.parametrize(
    ("settings", "named"),
    [
        ({"normalizer": True}, "normalizer"),
        ({"normalizer": "${a.b}", "a": {"b": True}}, "normalizer"),
        ({"sample_rate": 24000}, "sample_rate"),
        ({"seanet": {"causal": True}}, "causal"),
        ({"seanet": {"pad_mode": "reflect"}}, "pad_mode"),
        ({"seanet": {"activation_params": {"alpha": 0.5}}}, "activation_params"),
        ({"seanet": {"decoder": {"final_activation": "Tanh"}}}, "final_activation"),
        ({"seanet": {"novelty": 1}}, "novelty"),
    ],
)
def test_a_setting_that_we_would_not_follow_is_refused(tmp_path, tensors, settings, named):
    with pytest.raises(LaidlineError, match=f"it sets {named} to"):
        load_saved(tmp_path, {"xp.cfg": settings, "model": tensors})


def test_settings_are_read_from_omegaconf_objects(standin_folder):
    checkpoint = Checkpoint(standin_folder / "detector_base.pth")
    check_settings(checkpoint)
    checkpoint.settings.state["_content"]["seanet"].state["_content"]["causal"].state["_val"] = True
    with pytest.raises(LaidlineError, match="it sets causal to True"):
        check_settings(checkpoint)


@pytest.mark.parametrize("kept", [0, 100, 300_000])
def test_a_file_cut_short_is_refused(tmp_path, standin_folder, kept):
    whole = (standin_folder / "detector_base.pth").read_bytes()
    (tmp_path / "detector_base.pth").write_bytes(whole[:kept])
    with pytest.raises(LaidlineError, match=r"detector_base\.pth: not a readable PyTorch"):
        audioseal.load(tmp_path, "cpu")


def test_reading_needs_only_the_detector(tmp_path, standin_folder):
    assert not audioseal.available(tmp_path)
    shutil.copy(standin_folder / "detector_base.pth", tmp_path)
    assert [c.name for c in Models(weights=tmp_path).for_reading()] == ["ripple", "audioseal"]
    with pytest.raises(LaidlineError, match=r"has no generator_base\.pth\. Save https://"):
        Marker(KEY, 1, 16000, carrier="audioseal", weights=tmp_path)


def test_the_streaming_pair_is_known_by_its_hash(tmp_path, standin_folder, monkeypatch):
    path = tmp_path / "detector_streaming.pth"
    shutil.copy(standin_folder / "detector_base.pth", path)
    with pytest.raises(LaidlineError, match="not the published streaming detector"):
        audioseal.load(tmp_path, "cpu")
    monkeypatch.setitem(weights.STREAMING_SHA256, "detector", sha256(path))
    assert audioseal.load(tmp_path, "cpu").detector_file.causal
    shutil.copy(standin_folder / "generator_base.pth", tmp_path)
    with pytest.raises(LaidlineError, match="not a pair"):
        Marker(KEY, 1, 16000, carrier=audioseal.load(tmp_path, "cpu"))


def test_a_download_is_pinned_checked_and_then_found(empty_caches, standin_folder, monkeypatch):
    asked = []

    def download(repository, name, *, revision):
        asked.append((repository, name, revision))
        (empty_caches / SNAPSHOT).mkdir(parents=True, exist_ok=True)
        return shutil.copy(standin_folder / name, empty_caches / SNAPSHOT)

    monkeypatch.setattr(huggingface_hub, "hf_hub_download", download)
    assert [carrier.name for carrier in Models().for_reading()] == ["ripple"]
    assert not asked
    with pytest.raises(LaidlineError, match="not the published 8a78e8a8"):
        audioseal.load(None, "cpu")
    monkeypatch.setitem(
        weights.BASE_SHA256, "detector", sha256(standin_folder / "detector_base.pth")
    )
    assert audioseal.available()
    audioseal.load(None, "cpu")
    assert asked == [("facebook/audioseal", "detector_base.pth", weights.REVISION)]
    # We spell out the hub's cache layout, so the hub must agree with it.
    assert huggingface_hub.try_to_load_from_cache(
        weights.REPOSITORY, "detector_base.pth", empty_caches / "huggingface/hub", weights.REVISION
    ) == str(weights.find("detector", None))


def test_without_weights_the_command_says_so(empty_caches, tmp_path):
    write_audio(path := tmp_path / "call.wav", [speech(8000, 1)[None]], 8000, 1)
    asked = run_cli("detect", path, "--carrier", "audioseal")
    assert (asked.returncode, asked.stdout) == (2, "")
    assert "--weights" in asked.stderr
    assert len(asked.stderr.splitlines()) == 1
    assert detect(speech(8000, 1), carrier=None)[-1].unchecked == ("audioseal",)


def test_asking_whether_weights_are_here_imports_nothing_heavy():
    code = (
        "import sys; from laidline_stream.carriers import audioseal; audioseal.available();"
        "print({'torch', 'numba', 'huggingface_hub', 'webrtcvad'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "set()"
