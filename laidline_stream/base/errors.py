"""The one exception a user can fix; the command prints it as a single line and exits 2."""

import logging

log = logging.getLogger("laidline_stream")


class LaidlineError(ValueError):
    """Bad input or a missing prerequisite. The message names the cause and never holds a key."""


def failure_cause(error: Exception, stream: str) -> str:
    """What to tell users of an error that ends one stream. One that is our fault is logged."""
    if isinstance(error, LaidlineError):
        return str(error)
    log.error("reading %r failed", stream, exc_info=error)
    return f"reading failed ({type(error).__name__})"
