"""python -m laidline_sims.standin --corpus DIR --out tests/audioseal/standin"""

import argparse
from pathlib import Path

import torch

from laidline_sims.standin.models import save_checkpoint
from laidline_sims.standin.train import RATE, WIDTHS, train_detector, train_generator
from laidline_sims.training.speech import SPEECH_FOLDERS, files_in
from laidline_stream.audiofile import read_mono

_SECONDS_A_FILE = 6
_SPEECH_RMS = 0.06


def _training_speech(corpus: Path) -> torch.Tensor:
    clips = []
    for file in files_in(corpus, "train", SPEECH_FOLDERS):
        clip = torch.from_numpy(read_mono(file, RATE)[: _SECONDS_A_FILE * RATE])
        clips.append(clip * _SPEECH_RMS / clip.std())
    return torch.cat(clips)


def main() -> None:
    parser = argparse.ArgumentParser(description="Train the stand-in for AudioSeal's weights.")
    parser.add_argument("--corpus", type=Path, required=True, help="speech/, tts/ and split.tsv")
    parser.add_argument("--out", type=Path, required=True)
    parser.add_argument("--generator-steps", type=int, default=1200)
    parser.add_argument("--detector-steps", type=int, default=5000)
    args = parser.parse_args()

    torch.manual_seed(0)
    torch.set_flush_denormal(True)
    speech = _training_speech(args.corpus)
    args.out.mkdir(parents=True, exist_ok=True)
    generator = train_generator(speech, args.generator_steps)
    save_checkpoint(generator, args.out / "generator_base.pth", dtype=torch.float16, **WIDTHS)
    detector = train_detector(speech, generator, args.detector_steps)
    save_checkpoint(detector, args.out / "detector_base.pth", dtype=torch.float16, **WIDTHS)


if __name__ == "__main__":
    main()
