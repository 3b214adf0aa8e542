"""Files that others must not read, or that must not be lost or left behind."""

import ctypes
import os
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO

_CLOSE_ON_EXEC = 1  # MFD_CLOEXEC


def create_private(path: Path) -> IO[bytes]:
    """A new file for its owner alone. Raises `FileExistsError`."""
    if sys.platform == "win32":
        # A mode means nothing to a file here, but a temporary folder gets an access list for its
        # owner alone. A file made in it keeps that when it moves, and moving replaces nothing.
        with tempfile.TemporaryDirectory(dir=path.parent) as folder:
            (inside := Path(folder, "new")).touch()
            inside.rename(path)
        return path.open("wb")
    return os.fdopen(os.open(path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600), "wb")


def replace_private(path: Path, data: bytes) -> None:
    """Whole or not at all. Only one process at a time may do this to a path."""
    (partial := path.with_name(f".{path.name}.partial")).unlink(missing_ok=True)
    try:
        with create_private(partial) as file:
            file.write(data)
            file.flush()
            os.fsync(file.fileno())
            if sys.platform != "win32" and path.exists():  # root may rewrite a service's file
                os.fchown(file.fileno(), path.stat().st_uid, -1)
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)
    if sys.platform != "win32":
        folder = os.open(path.parent, os.O_RDONLY)
        try:
            os.fsync(folder)
        finally:
            os.close(folder)


@contextmanager
def locked(path: Path) -> Iterator[None]:
    """Waits for other processes that have locked `path`, which is made if need be."""
    with path.open("ab") as file:
        if sys.platform == "win32":
            import msvcrt

            msvcrt.locking(file.fileno(), msvcrt.LK_LOCK, 1)
        else:
            import fcntl

            fcntl.flock(file, fcntl.LOCK_EX)
        yield


@contextmanager
def scratch_file(*, in_memory: bool = False) -> Iterator[tuple[IO[bytes], str]]:
    """A file and its path. On Linux it has no name, so it cannot outlive a killed process."""
    if sys.platform == "linux":
        with _memory_file() if in_memory else tempfile.TemporaryFile() as file:
            yield file, f"/proc/self/fd/{file.fileno()}"
    else:
        with tempfile.NamedTemporaryFile(delete_on_close=False) as named:
            yield named, named.name


def _memory_file() -> IO[bytes]:
    # Through libc, as conda's builds of Python lack os.memfd_create.
    libc = ctypes.CDLL(None, use_errno=True)
    if (descriptor := libc.memfd_create(b"scratch", _CLOSE_ON_EXEC)) < 0:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
    return os.fdopen(descriptor, "wb")
