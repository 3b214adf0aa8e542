"""Standard input and pipes, kept for as long as a command reads them."""

import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from laidline_stream.audiofile import StrPath
from laidline_stream.base.errors import LaidlineError
from laidline_stream.system.files import scratch_file

STANDARD_INPUT = "-"
MAX_BYTES = 4 << 30


@contextmanager
def rereadable(path: StrPath) -> Iterator[StrPath]:
    """The path of a file with the same bytes, in which a reader may go back."""
    standard = os.fspath(path) == STANDARD_INPUT
    if not (standard or Path(path).is_fifo()):
        yield path
        return
    if standard and (sys.stdin is None or sys.stdin.isatty()):
        raise LaidlineError(f"{path}: nothing is piped to standard input")
    with (
        open(sys.stdin.fileno() if standard else path, "rb", closefd=not standard) as pipe,
        scratch_file() as (copy, copy_path),
    ):
        while data := pipe.read(1 << 20):
            if copy.tell() + len(data) > MAX_BYTES:
                raise LaidlineError(f"{path}: a pipe may hold {MAX_BYTES >> 30} GB; name a file")
            copy.write(data)
        copy.flush()
        yield copy_path
