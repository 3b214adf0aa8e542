"""The AudioSeal carrier on CUDA: live calls on one GPU beside stock, and agreement with the CPU.

Speed uses the published widths with random weights. Decisions use the published weights if they
are on this machine, and otherwise the tests' stand-in. `--device cpu` rehearses it at a tiny size.
"""

import argparse
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np
import torch
from audioseal_cpu import unbroken_speech

from laidline_sims.path import parse_path
from laidline_stream import Detector, Key, Marker
from laidline_stream.carriers import audioseal
from laidline_stream.carriers.audioseal.carrier import AudioSeal
from laidline_stream.carriers.audioseal.cpu_engine import CpuEngine
from laidline_stream.carriers.audioseal.devices import cuda_obstacle
from laidline_stream.carriers.audioseal.scorer import Window
from laidline_stream.carriers.audioseal.tape import BLOCK, BLOCK_FRAMES
from laidline_stream.carriers.audioseal.torch_engine import TorchEngine
from laidline_stream.streams import StreamSet
from stock import RATE, save_random_weights

STAND_IN = Path(__file__).parents[1] / "tests/audioseal/standin"
PATHS = ("g711u", "g722", "opus:12", "g711u > loss:10", "white:20", "reverb:0.3,6")


def wall_seconds(work: Callable[[], object]) -> float:
    """`work` must end by copying its result to the host, which waits for the GPU."""
    work()
    start = time.perf_counter()
    work()
    return time.perf_counter() - start


def print_speeds(engine: TorchEngine, calls: int) -> None:
    audio = unbroken_speech(2)[: 4 * BLOCK]
    with tempfile.TemporaryDirectory() as folder:
        stock = save_random_weights(Path(folder)).to(engine.device)
        carrier = AudioSeal(Path(folder), engine)
    streams = StreamSet(carrier=carrier)
    inlets = [streams.open(str(call)) for call in range(calls)]

    def end_to_end() -> None:
        for block in audio.reshape(-1, BLOCK):
            for inlet in inlets:
                inlet.write(block, RATE)
            streams.score()

    def scorer() -> None:
        for block in audio.reshape(-1, BLOCK):
            carrier.scorer([Window(block, BLOCK_FRAMES)] * calls)

    def stock_batches() -> None:
        with engine.running():  # strict float32 for stock too
            for batch in torch.from_numpy(np.tile(audio, (calls, 1, 1))).split(64):
                stock.detect_watermark(batch.to(engine.device))[0].cpu()

    print(f"| {calls} calls of unbroken unmarked speech | Live calls sustained |\n|---|---|")
    for label, work in (
        ("Ours, end to end on one thread", end_to_end),
        ("Ours, the network alone", scorer),
        ("Stock, the network alone, 64 clips a batch", stock_batches),
    ):
        print(f"| {label} | {calls * len(audio) / RATE / wall_seconds(work):.0f} |")


def print_agreement(engine: TorchEngine, clips: int) -> None:
    folder = None if audioseal.available() else STAND_IN
    carriers = AudioSeal(folder, CpuEngine()), AudioSeal(folder, engine)
    key, rng = Key(1, bytes(range(32))), np.random.default_rng(0)
    speech = unbroken_speech(20)
    marker = Marker(key, 77, RATE, carrier=carriers[1])
    marked = np.concatenate([marker.feed(speech), marker.flush()])
    same = verified = 0
    for clip in range(clips):
        source = speech if clip % 5 == 4 else marked
        crop = source[rng.integers(10 * RATE) :][: 10 * RATE]
        heard = parse_path(PATHS[clip % len(PATHS)]).apply(crop, RATE, rng)
        stories = []
        for carrier in carriers:
            detector = Detector([key], RATE, carrier=carrier)
            events = detector.feed(heard) + detector.close()
            stories.append([(e.event, e.t, getattr(e, "id", None)) for e in events])
        same += stories[0] == stories[1]
        verified += stories[1][-1][2] == 77
    weights = "stand-in" if folder else "published"
    print(
        f"\nThe CPU's events on {same} of {clips} clips ({weights} weights, {verified} verified)."
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", choices=("cuda", "cpu"), default="cuda")
    on_gpu = (device := parser.parse_args().device) == "cuda"
    if on_gpu and (obstacle := cuda_obstacle()):
        print(f"Not run: {obstacle}.")
        return
    print(f"On {torch.cuda.get_device_name() if on_gpu else 'the CPU, as a rehearsal'}:\n")
    print_speeds(TorchEngine(device), 2048 if on_gpu else 2)
    print_agreement(TorchEngine(device), 30 if on_gpu else 2)


if __name__ == "__main__":
    main()
