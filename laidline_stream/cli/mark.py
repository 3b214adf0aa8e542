"""Mark an audio file, every channel of it, and check that the result reads back."""

import argparse
import sys
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any

from laidline_stream.base.errors import LaidlineError
from laidline_stream.base.events import Payload
from laidline_stream.cli.main import PROGRAM, printable
from laidline_stream.cli.options import add_marking_options, marking_options
from laidline_stream.cli.output import progress_bar
from laidline_stream.payload import MAX_ID
from laidline_stream.payload.keys import Key

if TYPE_CHECKING:
    from laidline_stream.audiofile import AudioFile
    from laidline_stream.base.arrays import Floats
    from laidline_stream.carriers.base import Carrier
    from laidline_stream.marking.marker import Marker


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("input", metavar="IN", type=Path)
    parser.add_argument("output", metavar="OUT", type=Path, help="its suffix picks the format")
    parser.add_argument("--id", type=int, required=True, metavar="N", help=f"from 0 to {MAX_ID}")
    add_marking_options(parser)


def _marked_blocks(
    file: AudioFile, markers: list[Marker], progress: Callable[[float], None]
) -> Iterator[Floats]:
    import numpy as np

    try:
        for block in file:
            yield np.stack([m.feed(channel) for m, channel in zip(markers, block, strict=True)])
            if file.duration:
                progress(markers[0].marked_seconds / file.duration)
    except LaidlineError as error:
        raise LaidlineError(f"{file.name}: {error}") from None
    yield np.array([marker.flush() for marker in markers], np.float32)


def _reads_back(path: Path, key: Key, carrier: Carrier[Any]) -> bool:
    from laidline_stream.captures.files import read_file
    from laidline_stream.streams import StreamSet

    events = read_file(path, StreamSet([key], carrier=carrier))
    return any(isinstance(event, Payload) for event in events)


def run(args: argparse.Namespace) -> int:
    options = marking_options(args)
    options["key"].seal(args.id)  # refuse a bad id before any slow work
    for kept in (args.input, Path(args.key)):
        if args.output.exists() and args.output.samefile(kept):
            raise LaidlineError(f"{args.output}: writing there would destroy {kept}")

    from laidline_stream.audiofile import AudioFile, write_audio
    from laidline_stream.marking.marker import Marker

    with AudioFile(args.input) as file, progress_bar(str(args.input)) as progress:
        if file.tracks > 1:
            raise LaidlineError(f"{file.name}: has {file.tracks} audio tracks; mark one at a time")
        markers = [
            Marker(id=args.id, sample_rate=file.sample_rate, **options)
            for _ in range(file.channels)
        ]
        blocks = _marked_blocks(file, markers, progress)
        write_audio(args.output, blocks, file.sample_rate, file.channels, file.deep)

    carrier, name = markers[0].carrier, printable(str(args.output))
    print(
        f"Wrote {name}: {markers[0].marked_seconds:.1f} s, "
        f"issuer {options['key'].issuer} id {args.id}, {carrier.name}."
    )
    if file.damaged_packets > 1:  # one is just a file cut short
        print(f"{PROGRAM}: skipped {file.damaged_packets} damaged packets", file=sys.stderr)
    if not _reads_back(args.output, options["key"], carrier):
        print(
            f"{PROGRAM}: {name}: the audio is too short or too quiet to carry a payload; "
            f"{carrier.name} needs about {carrier.payload_seconds:g} s of speech",
            file=sys.stderr,
        )
    return 0
