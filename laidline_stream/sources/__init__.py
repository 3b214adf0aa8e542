"""Where live audio comes from. Each source feeds a `Pipeline` until its input ends."""

from typing import TYPE_CHECKING, Any
from urllib.parse import urlsplit

from laidline_stream.base.errors import LaidlineError

if TYPE_CHECKING:
    from laidline_stream.sources.mic import MicSource
    from laidline_stream.sources.rtp import RtpSource
    from laidline_stream.sources.stdin import StdinSource


def parse_address(text: str) -> tuple[str, int]:
    """Read HOST:PORT or [IPV6]:PORT. Without a host, it is loopback."""
    try:
        url = urlsplit(f"//:{text}" if text.isdecimal() else f"//{text}")
        if url.port is not None and url.path in ("", "/") and not url.query:
            return url.hostname or "127.0.0.1", url.port
    except ValueError:
        pass
    raise LaidlineError(f"expected HOST:PORT, with a port from 0 to 65535; got {text!r}")


def source_kind(text: str) -> str:
    if text.lower().startswith("rtp://"):
        return "rtp"
    if text.partition(":")[0] == "mic":
        return "mic"
    if text == "-":
        return "stdin"
    raise LaidlineError(
        f"unknown source {text!r}: use rtp://HOST:PORT, mic[:DEVICE] or -; files go to `detect`"
    )


def open_source(text: str, **options: Any) -> RtpSource | MicSource | StdinSource:
    """The source that `text` names. `options` go to its class."""
    kind = source_kind(text)
    if kind == "rtp":
        from laidline_stream.sources.rtp import RtpSource

        return RtpSource(*parse_address(text.partition("://")[2]), **options)
    if kind == "mic":
        from laidline_stream.sources.mic import MicSource

        return MicSource(text.partition(":")[2] or None, **options)
    from laidline_stream.sources.stdin import StdinSource

    return StdinSource(**options)
