"""A small file that a running process follows."""

from collections.abc import Callable
from pathlib import Path

from laidline_stream.base.errors import LaidlineError

MAX_FILE_BYTES = 1 << 18


class Watched[T]:
    """Each read costs one `stat`, and the file is parsed again only if it has changed."""

    def __init__(self, path: Path, parse: Callable[[bytes], T]) -> None:
        self.path = path
        self._parse = parse
        self._last: tuple[object, T] | None = None

    def read(self) -> T:
        try:
            facts = self.path.stat()
            # A pipe, as in `<(curl ...)`, can be read only once.
            stamp = self.path.is_file() and (facts.st_ino, facts.st_ctime_ns, facts.st_size)
            if not self._last or self._last[0] != stamp:
                with self.path.open("rb") as file:
                    data = file.read(MAX_FILE_BYTES + 1)
                if len(data) > MAX_FILE_BYTES:
                    raise LaidlineError(f"over the limit of {MAX_FILE_BYTES >> 10} kB")
                self._last = stamp, self._parse(data)
        except OSError as error:
            raise LaidlineError(f"{self.path}: cannot read it ({error.strerror})") from None
        except LaidlineError as error:
            raise LaidlineError(f"{self.path}: {error}") from None
        return self._last[1]
