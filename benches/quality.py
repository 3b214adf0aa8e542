"""How much ripple changes speech, at each strength.

Training never sees ViSQOL or Zimtohrli: `pip install 'visqol-python[lattice,accel]' zimtohrli`.
"""

import argparse
from pathlib import Path

import numpy as np
from pesq import pesq
from pystoi import stoi
from visqol import VisqolApi
from zimtohrli import mos_from_signals

from laidline_sims.path import parse_path
from laidline_sims.sound import resample
from laidline_sims.training.speech import SPEECH_FOLDERS, files_in
from laidline_stream import Key, Marker
from laidline_stream.audiofile import read_mono

RATE = 16_000
ZIMTOHRLI_RATE = 48_000
SLOW_CLIPS = 16  # about this many go to ViSQOL and Zimtohrli

QUICK = {
    "SNR, dB": lambda x, y: 20 * np.log10(x.std() / (y - x).std()),
    "PESQ-WB": lambda x, y: pesq(RATE, x, y, "wb"),
    "STOI": lambda x, y: stoi(x, y, RATE),
}


def slow_measures():
    visqol = VisqolApi()
    visqol.create(mode="speech")
    return {
        "ViSQOL": lambda x, y: (
            visqol.measure_from_arrays(x.astype(float), y.astype(float), RATE).moslqo
        ),
        "Zimtohrli": lambda *pair: mos_from_signals(
            *(resample(audio, RATE, ZIMTOHRLI_RATE) for audio in pair)
        ),
    }


def marked(clean, id, **options):
    marker = Marker(Key(1, bytes(32)), id, RATE, **options)
    return np.concatenate([marker.feed(clean), marker.flush()])


def report(audio, measures, pairs):
    for name, measure in measures.items():
        scores = [measure(*pair) for pair in pairs]
        cells = f"{len(scores)} | {np.mean(scores):.4g} | {min(scores):.4g}"
        print(f"| {audio} | {name} | {cells} |", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("corpus", type=Path)
    parser.add_argument("part", nargs="?", default="test")
    parser.add_argument("weights", nargs="?")
    parser.add_argument("--strength", type=float, nargs="+", default=[1.0])
    args = parser.parse_args()

    clips = [read_mono(path, RATE) for path in files_in(args.corpus, args.part, SPEECH_FOLDERS)]
    slow, every = slow_measures(), max(1, len(clips) // SLOW_CLIPS)
    print("| Audio | Measure | Clips | Mean | Worst |\n|---|---|--:|--:|--:|")
    for strength in args.strength:
        options = {"weights": args.weights, "strength": strength}
        pairs = [(clean, marked(clean, id, **options)) for id, clean in enumerate(clips)]
        report(f"Strength {strength:g}", QUICK, pairs)
        report(f"Strength {strength:g}", slow, pairs[::every])
    rng = np.random.default_rng(0)
    for audio, text in {"Untouched": "clean", "Opus at 24 kbit/s, no mark": "opus:24"}.items():
        path = parse_path(text)
        report(audio, slow, [(clean, path.apply(clean, RATE, rng)) for clean in clips[::every]])


if __name__ == "__main__":
    main()
