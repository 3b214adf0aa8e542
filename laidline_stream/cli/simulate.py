"""Send a recording through a simulated phone path. Each channel makes its own call."""

import argparse
from pathlib import Path

from laidline_stream.base.errors import LaidlineError
from laidline_stream.cli.file_options import add_file_options, headerless

MAX_SAMPLES = 400_000_000  # stages work on the whole recording, in memory


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("input", metavar="IN", type=Path)
    parser.add_argument("output", metavar="OUT", type=Path, help="written at IN's sample rate")
    parser.add_argument(
        "--path", required=True, help='stages in order, such as "reverb:0.3,0 > amr-nb > loss:10"'
    )
    parser.add_argument("--seed", type=int, default=0, metavar="N", help="default: 0")
    add_file_options(parser)
    parser.add_argument("--stages", action=_ListStages, nargs=0, help="list the stages and exit")


class _ListStages(argparse.Action):
    def __call__(self, parser: argparse.ArgumentParser, *_: object, **__: object) -> None:
        from laidline_sims.path import describe_steps

        print("\n".join(describe_steps()))
        parser.exit()


def run(args: argparse.Namespace) -> int:
    import numpy as np

    from laidline_sims.path import parse_path
    from laidline_sims.sound import fitted
    from laidline_stream.audiofile import AudioFile, write_audio

    path = parse_path(args.path)
    if args.seed < 0:
        raise LaidlineError(f"--seed is 0 or more, not {args.seed}")
    if args.output.exists() and args.output.samefile(args.input):
        raise LaidlineError(f"{args.output}: is the input; name another file")
    with AudioFile(args.input, headerless=headerless(args)) as file:
        blocks, length = [], 0
        for block in file:
            blocks.append(block)
            length += block.size
            if length > MAX_SAMPLES:
                raise LaidlineError(f"{args.input}: has over {MAX_SAMPLES:,} samples; split it")
            if not np.isfinite(block).all():
                raise LaidlineError(f"{args.input}: holds NaN or infinite samples")
    if file.doubt:
        raise LaidlineError(f"{args.input}: {file.doubt}")
    rng = np.random.default_rng(args.seed)
    channels = [
        path.apply(np.concatenate([block[channel] for block in blocks]), file.sample_rate, rng)
        for channel in range(file.channels)
    ]
    length = max(map(len, channels))
    if not length:
        raise LaidlineError(f"{args.input}: the path leaves none of the audio")
    heard = np.stack([fitted(channel, length) for channel in channels])
    write_audio(args.output, [heard], file.sample_rate, file.channels, file.deep)
    return 0
