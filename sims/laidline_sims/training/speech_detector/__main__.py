"""python -m laidline_sims.training.speech_detector train|measure --corpus DIR --music DIR"""

import argparse
from pathlib import Path

from laidline_sims.training.speech_detector.measure import measure
from laidline_sims.training.speech_detector.scenes import Scenes
from laidline_sims.training.speech_detector.train import examples, fit

parser = argparse.ArgumentParser(description="Train or measure the speech detector.")
parser.add_argument("job", choices=("train", "measure"))
parser.add_argument("--corpus", type=Path, required=True)
parser.add_argument("--music", type=Path, required=True, help="files named source-track-number")
parser.add_argument("--out", type=Path, default=Path("speech.npz"))
parser.add_argument("--scenes", type=int, default=15_000)
parser.add_argument("--steps", type=int, default=4000)
parser.add_argument("--part", default="test", help="the voices and rooms to measure on")
args = parser.parse_args()

if args.job == "train":
    features, labels, weights = examples(Scenes(args.corpus, args.music), args.scenes, seed=0)
    fit(features, labels, weights, args.steps).save(args.out)
else:
    for line in measure(args.corpus, args.music, args.part):
        print(line)
