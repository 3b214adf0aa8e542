"""The AudioSeal carrier on one CPU core, beside stock AudioSeal in the same run.

The networks have the published widths and random weights, which changes no timing.
"""

import tempfile
from pathlib import Path

import numpy as np
import torch

from laidline_stream import Key, Marker
from laidline_stream.audiofile import read_mono, write_audio
from laidline_stream.base.arrays import Floats
from laidline_stream.captures.files import read_file
from laidline_stream.carriers import audioseal
from laidline_stream.carriers.audioseal.carrier import AudioSeal
from laidline_stream.carriers.audioseal.layout import FRAME
from laidline_stream.carriers.audioseal.scanner import BASE
from laidline_stream.carriers.audioseal.scorer import Window, run_together
from laidline_stream.carriers.audioseal.search import QUICK_FRAMES, search
from laidline_stream.carriers.audioseal.speech import VoiceGate
from laidline_stream.carriers.audioseal.tape import BLOCK, BLOCK_FRAMES
from laidline_stream.samples import speech_paths
from laidline_stream.streams import StreamSet
from stock import RATE, cpu_seconds, detector_cost, generator_cost, save_random_weights


def unbroken_speech(seconds: int) -> Floats:
    """Speech without its pauses, so that the reader can skip nothing."""
    audio = np.concatenate([read_mono(path, RATE) for path in speech_paths()])
    blocks, gate = audio[: len(audio) // BLOCK * BLOCK].reshape(-1, BLOCK), VoiceGate()
    spoken = [block.reshape(-1, FRAME)[gate(block)].ravel() for block in blocks]
    return np.resize(np.concatenate(spoken), seconds * RATE)


def live_cost(carrier: AudioSeal, audio: Floats, calls: int) -> float:
    """CPU seconds per call-second, when every call has a block ready in each round."""

    def run() -> None:
        streams = StreamSet(carrier=carrier)
        inlets = [streams.open(str(call)) for call in range(calls)]
        for start in range(0, len(audio), BLOCK):
            for inlet in inlets:
                inlet.write(audio[start : start + BLOCK], RATE)
            streams.score()

    return cpu_seconds(run) * RATE / len(audio) / calls


def search_cost(carrier: AudioSeal, audio: Floats) -> float:
    def run() -> None:
        task = search(
            audio[: BLOCK + FRAME],
            np.ones(BLOCK_FRAMES, np.bool_),
            frames=QUICK_FRAMES,
            step=BASE.search_step,
            inverted=False,
        )
        run_together(carrier.scorer, [task])

    return cpu_seconds(run)


def main() -> None:
    torch.set_num_threads(1)
    seconds = 24
    audio = unbroken_speech(seconds)
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        stock = save_random_weights(folder)
        carrier = audioseal.load(folder, "cpu")
        write_audio(path := folder / "speech.wav", [audio[None]], RATE, 1)
        detect = cpu_seconds(lambda: list(read_file(path, StreamSet(carrier=carrier)))) / seconds
        marker = Marker(Key.generate(1), 1, RATE, carrier=carrier)
    mark = cpu_seconds(lambda: (marker.feed(audio[: 4 * RATE]), marker.flush())) / 4
    stretch = QUICK_FRAMES * FRAME / RATE
    rows = {
        "`detect`, unbroken unmarked speech, per second": (detect, detector_cost()),
        "32 live calls, per call-second": (
            live_cost(carrier, audio[: 2 * BLOCK], 32),
            detector_cost(),
        ),
        "1 live call, per second": (live_cost(carrier, audio[: 8 * BLOCK], 1), detector_cost()),
        f"One grid search; stock at 320 phases of the same {stretch} s": (
            search_cost(carrier, audio),
            FRAME * stretch * detector_cost(stretch),
        ),
        "Marking, per second": (mark, generator_cost()),
    }
    print("| AudioSeal on one core | Ours, CPU ms | Stock, CPU ms | Gain |\n|---|---|---|---|")
    for label, (ours, theirs) in rows.items():
        print(f"| {label} | {1000 * ours:.1f} | {1000 * theirs:.1f} | {theirs / ours:.1f}x |")

    with torch.inference_mode():
        raw = stock.detector(torch.from_numpy(audio[None, None, :BLOCK]))[0].numpy()
    [logits] = carrier.scorer([Window(audio[:BLOCK], BLOCK_FRAMES)])
    error = np.abs(logits.presence.ravel() - (raw[1] - raw[0])).max()
    print(f"\nLargest presence-logit error: {error:.1e} (spread {logits.presence.std():.2f}).")


if __name__ == "__main__":
    main()
