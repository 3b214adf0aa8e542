import shutil
import subprocess
import sys

import torch

from laidline_stream.cli.main import main

WITHOUT_EXTRAS = """
import sys
extras = "torch webrtcvad huggingface_hub scipy soxr sounddevice prometheus_client"
for name in extras.split():
    sys.modules[name] = None
from laidline_stream.cli.main import main
sys.exit(main(["doctor"]))
"""


def rows(text):
    return [" ".join(line.split()) for line in text.splitlines()]


def test_on_the_base_install(empty_caches):
    done = subprocess.run([sys.executable, "-c", WITHOUT_EXTRAS], capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    lines = rows(done.stdout)
    assert sum(line.startswith("ok ripple") for line in lines) == 4
    assert any(line.startswith("absent audioseal no weights") for line in lines)
    assert {"ok G.722", "ok Opus", "absent server pip install 'laidline-stream[server]'"} < {*lines}


def test_a_round_trip_with_weights(standin_folder, capsys):
    assert main(["doctor", "--carrier", "audioseal", "--weights", str(standin_folder)]) == 0
    assert sum(line.startswith("ok audioseal,") for line in rows(capsys.readouterr().out)) == 4


def test_weights_that_load_but_carry_nothing_fail(standin_folder, tmp_path, capsys):
    shutil.copy(standin_folder / "detector_base.pth", tmp_path)
    tensors = torch.load(standin_folder / "generator_base.pth", weights_only=False)["model"]
    tensors["decoder.model.15.conv.conv.weight_g"] *= 0
    torch.save(tensors, tmp_path / "generator_base.pth")
    assert main(["doctor", "--carrier", "audioseal", "--weights", str(tmp_path)]) == 1
    assert "FAILED audioseal, over G.711 unmarked" in rows(capsys.readouterr().out)
