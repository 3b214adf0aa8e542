import shutil
from itertools import islice

import numpy as np
import pytest
import torch

from laidline_sims.stages.rooms import reverberation_time
from laidline_sims.training import framing, weights
from laidline_sims.training.distil import pruned
from laidline_sims.training.loop import train
from laidline_sims.training.networks import ReaderNetwork
from laidline_sims.training.progress import Progress, Recipe
from laidline_sims.training.rooms import shoebox
from laidline_stream.audiofile import write_audio
from laidline_stream.carriers import load_carrier
from laidline_stream.carriers.ripple import layout
from laidline_stream.carriers.ripple.carrier import SHIPPED_WEIGHTS
from laidline_stream.carriers.ripple.copying import write_chips
from laidline_stream.carriers.ripple.history import BELIEFS
from laidline_stream.payload.code import BCH
from laidline_stream.samples import speech_paths
from support import KEY, detect, mark, speech

WORD = BCH.encode(KEY.seal(77))


@torch.no_grad()
def test_the_shipped_stream_computes_what_was_trained(tmp_path):
    marker, reader = weights.load(SHIPPED_WEIGHTS)
    clean = speech(8000, 2)
    pattern = layout.chips_for(BCH, WORD)
    chips = torch.from_numpy(pattern[None, :101])
    trained = framing.embed(marker, torch.from_numpy(clean)[None], chips)[0][0].numpy()
    streamed = write_chips(load_carrier("ripple"), clean, pattern)[:-800] - clean[:-800]
    assert streamed[:15_000] == pytest.approx(trained[:15_000], abs=2e-5)

    def beliefs(carrier):
        carrier.score([scanner := carrier.scanner()], clean[None, 48:15_248])
        return np.array(scanner.scored)[:, :BELIEFS].reshape(-1, layout.CHIPS)[::2][53:93]

    shipped = beliefs(load_carrier("ripple"))
    for layer in reader.modules():  # in floats it must agree closely, and in 8 bits nearly
        layer.is_rounded = False
    weights.save(marker, reader, tmp_path)
    power = framing.heard_power(reader, torch.from_numpy(clean)[None])
    trained = np.tanh(framing.read(reader, power)[0].numpy() / 2)[50:90]
    assert beliefs(load_carrier("ripple", tmp_path)) == pytest.approx(trained, abs=1e-3)
    assert np.corrcoef(shipped.ravel(), trained.ravel())[0, 1] > 0.98


@pytest.fixture
def corpus(tmp_path):
    for folder in ("tts", "rir", "noise"):
        (tmp_path / folder).mkdir()
    shutil.copy(speech_paths()[2], tmp_path / "tts/a.flac")
    noise = np.random.default_rng(0).normal(0, 0.1, (1, 24_000)).astype(np.float32)
    write_audio(tmp_path / "noise/hiss.wav", [noise], 8000, 1)
    write_audio(
        tmp_path / "rir/room.wav", [(noise * 0.99 ** np.arange(24_000)).astype("f4")], 8000, 1
    )
    (tmp_path / "split.tsv").write_text("file\tpart\ntts/a.flac\ttrain\nrir/room.wav\ttrain\n")
    return tmp_path


def test_training_resumes_from_the_shipped_weights_and_exports_usable_ones(corpus, tmp_path):
    marker, reader = weights.load(SHIPPED_WEIGHTS)
    *_, last = islice(train(marker, reader, corpus, Progress(Recipe(batch=6))), 2)
    assert last.bits_per_chip > 0.03
    weights.save(marker, reader, out := tmp_path / "out")
    marked = mark(speech(8000, 4), weights=out)
    assert not np.array_equal(marked, mark(speech(8000, 4)))
    assert detect(marked, weights=out)[-1].id == 77


def test_workers_take_the_same_step_as_one_process(corpus):
    def first_step(workers):
        torch.manual_seed(0)
        networks = weights.load(SHIPPED_WEIGHTS)
        return next(train(*networks, corpus, Progress(Recipe(batch=4)), workers=workers))

    assert first_step(1).bits_per_chip == pytest.approx(first_step(0).bits_per_chip)


def test_a_stopped_run_goes_on_from_its_progress_until_its_minutes_are_spent(corpus):
    recipe = Recipe(minutes=60, batch=3)
    Progress(recipe, minutes=60 - 1e-6, step=900, multipliers={"snr": 0.5}).save(corpus)
    (last,) = train(*weights.load(SHIPPED_WEIGHTS), corpus, Progress.unfinished(corpus))
    assert (last.recipe, last.step) == (recipe, 901)
    assert last.multipliers["snr"] == pytest.approx(0.5, rel=0.02)
    assert last.schedule(1000) == pytest.approx(0.01)
    last.save(corpus)
    assert Progress.unfinished(corpus) is None


def test_a_reader_is_loaded_at_the_width_it_was_saved_with(tmp_path):
    narrow = ReaderNetwork(width=16)
    weights.save(weights.load(SHIPPED_WEIGHTS)[0], narrow, tmp_path)
    assert torch.equal(weights.load(tmp_path)[1].front.weight, narrow.front.weight)


def test_pruning_channels_that_nothing_uses_changes_no_logit():
    reader = ReaderNetwork(width=8)
    with torch.no_grad():
        reader.out.weight[1::2] = 0
        for block in reader.blocks:
            block.mix.weight[1::2] = 0
    heard = framing.heard_power(reader, torch.from_numpy(speech(8000, 1))[None])
    narrow = pruned(reader, 4, heard)
    assert torch.allclose(framing.read(narrow, heard), framing.read(reader, heard), atol=1e-5)


def test_a_shoebox_room_decays_as_long_as_it_lasts():
    for seed in range(5):
        response = shoebox(np.random.default_rng(seed))
        assert reverberation_time(response, 8000) == pytest.approx(len(response) / 8000, rel=0.25)
