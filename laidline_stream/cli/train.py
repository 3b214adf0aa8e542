"""Train the ripple carrier, from scratch or onward from existing weights."""

import argparse
import math
from pathlib import Path

from laidline_stream.base.errors import LaidlineError

SAVE_EVERY = 250  # steps
VALIDATIONS = 4  # after the one at the start


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--corpus", type=Path, required=True, help="audio with a split.tsv")
    parser.add_argument("--out", type=Path, required=True, help="folder for the two ONNX files")
    parser.add_argument(
        "--resume",
        nargs="?",
        const="",
        metavar="DIR",
        help="start from DIR, or the shipped weights; a stopped run goes on with its own settings",
    )
    parser.add_argument(
        "--minutes", type=float, default=60.0, help="CPU time, or with --workers time by the clock"
    )
    parser.add_argument("--device", choices=("cpu", "cuda"), default="cpu")
    parser.add_argument("--workers", type=int, default=0, help="processes that run the codecs")
    parser.add_argument("--batch", type=int, default=12, help="clips in a step")
    parser.add_argument("--rate", type=float, default=1.5e-3, help="peak learning rate")
    parser.add_argument("--seed", type=int, default=0)


def run(args: argparse.Namespace) -> int:
    import torch

    from laidline_sims.training import weights
    from laidline_sims.training.loop import train
    from laidline_sims.training.networks import MarkerNetwork, ReaderNetwork
    from laidline_sims.training.progress import Progress, Recipe
    from laidline_sims.training.validate import validate
    from laidline_stream.carriers.ripple.carrier import SHIPPED_WEIGHTS

    if not (0 < args.minutes < math.inf and 0 < args.rate < math.inf):
        raise LaidlineError("--minutes and --rate are numbers above 0")
    if args.batch < 1 or args.workers < 0:
        raise LaidlineError("--batch is 1 or more, and --workers is 0 or more")
    if args.device == "cuda" and not torch.cuda.is_available():
        raise LaidlineError(f"cannot use CUDA: PyTorch {torch.__version__} sees no GPU")
    torch.set_num_threads(1)
    torch.set_flush_denormal(True)
    torch.manual_seed(args.seed)
    if args.resume is None:
        marker, reader = MarkerNetwork(), ReaderNetwork()
    else:
        marker, reader = weights.load(Path(args.resume or SHIPPED_WEIGHTS))
    recipe = Recipe(
        minutes=args.minutes,
        rate=args.rate,
        batch=args.batch,
        seed=args.seed,
        resumed=args.resume is not None,
    )
    progress = (args.resume and Progress.unfinished(Path(args.resume))) or Progress(recipe)
    print(progress.recipe, flush=True)

    def report() -> None:
        torch.set_float32_matmul_precision("highest")  # as the product computes
        for name, scores in validate(marker, reader, args.corpus).items():
            print(
                f"tune, {name}:", ", ".join(f"{k} {v:.4g}" for k, v in scores.items()), flush=True
            )
        torch.set_float32_matmul_precision("medium")  # bfloat16, on CPUs that have it

    report()
    validated = int(progress.fraction * VALIDATIONS)
    for _ in train(marker, reader, args.corpus, progress, args.device, args.workers):
        due = int(progress.fraction * VALIDATIONS)
        if progress.step % SAVE_EVERY == 0 or due > validated:
            weights.save(marker, reader, args.out)
            progress.save(args.out)
            print(progress, flush=True)
        if due > validated:
            validated = due
            report()
    return 0
