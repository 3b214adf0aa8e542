"""Where live audio comes from. Each source feeds a `Pipeline` until its input ends."""

from typing import TYPE_CHECKING, Any

from laidline_stream.base.addresses import parse_address
from laidline_stream.base.errors import LaidlineError

if TYPE_CHECKING:
    from laidline_stream.sources.mic import MicSource
    from laidline_stream.sources.rtp import RtpSource
    from laidline_stream.sources.stdin import StdinSource


def source_kind(text: str) -> str:
    if text.lower().startswith(("rtp://", "hep://")):
        return text[:3].lower()
    if text.partition(":")[0] == "mic":
        return "mic"
    if text == "-":
        return "stdin"
    raise LaidlineError(
        f"unknown source {text!r}: use rtp://HOST:PORT, hep://HOST:PORT, mic[:DEVICE] or -; "
        "files go to `detect`"
    )


def open_source(text: str, **options: Any) -> RtpSource | MicSource | StdinSource:
    """The source that `text` names. `options` go to its class."""
    kind = source_kind(text)
    if kind == "hep":
        raise LaidlineError("in Python, pass laidline_stream.captures.live.HepSource(host, port)")
    if kind == "rtp":
        from laidline_stream.sources.rtp import RtpSource

        return RtpSource(*parse_address(text.partition("://")[2]), **options)
    if kind == "mic":
        from laidline_stream.sources.mic import MicSource

        return MicSource(text.partition(":")[2] or None, **options)
    from laidline_stream.sources.stdin import StdinSource

    return StdinSource(**options)
