"""Mark a voice bot's speech, and read the mark live from the call."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from laidline_stream.base.errors import LaidlineError as LaidlineError
    from laidline_stream.base.events import Copied as Copied
    from laidline_stream.base.events import Event as Event
    from laidline_stream.base.events import Foreign as Foreign
    from laidline_stream.base.events import Lapsed as Lapsed
    from laidline_stream.base.events import Lost as Lost
    from laidline_stream.base.events import Payload as Payload
    from laidline_stream.base.events import PlainBits as PlainBits
    from laidline_stream.base.events import Presence as Presence
    from laidline_stream.base.events import Replayed as Replayed
    from laidline_stream.base.events import Span as Span
    from laidline_stream.base.events import Summary as Summary
    from laidline_stream.base.events import Verified as Verified
    from laidline_stream.integrations import BotCall as BotCall
    from laidline_stream.integrations import CallerVerdict as CallerVerdict
    from laidline_stream.integrations import IdCounter as IdCounter
    from laidline_stream.integrations import IdsExhausted as IdsExhausted
    from laidline_stream.integrations import MarkedCall as MarkedCall
    from laidline_stream.integrations import read_verdict as read_verdict
    from laidline_stream.integrations import warm_up as warm_up
    from laidline_stream.ledger import Ledger as Ledger
    from laidline_stream.ledger import MarkingFailed as MarkingFailed
    from laidline_stream.live.pipeline import Pipeline as Pipeline
    from laidline_stream.marking.marker import Marker as Marker
    from laidline_stream.payload.keys import Key as Key
    from laidline_stream.payload.keys import Keyring as Keyring
    from laidline_stream.proof.trust import Trust as Trust
    from laidline_stream.reading.detector import Detector as Detector
    from laidline_stream.rtp.reader import RtpReader as RtpReader
    from laidline_stream.sources.listen import listen as listen

# Imported on first use, so that `--help` and `keygen` do not wait for NumPy and Numba.
_MODULES = {
    "reading.detector": ["Detector"],
    "base.errors": ["LaidlineError"],
    "base.events": [
        "Copied",
        "Lapsed",
        "Replayed",
        "Span",
        "Verified",
        "Event",
        "Foreign",
        "Lost",
        "Payload",
        "PlainBits",
        "Presence",
        "Summary",
    ],
    "integrations": [
        "BotCall",
        "CallerVerdict",
        "IdCounter",
        "IdsExhausted",
        "MarkedCall",
        "read_verdict",
        "warm_up",
    ],
    "ledger": ["Ledger", "MarkingFailed"],
    "payload.keys": ["Key", "Keyring"],
    "marking.marker": ["Marker"],
    "proof.trust": ["Trust"],
    "live.pipeline": ["Pipeline"],
    "sources.listen": ["listen"],
    "rtp.reader": ["RtpReader"],
}
_HOMES = {name: module for module, names in _MODULES.items() for name in names}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return sorted({*globals(), *_HOMES})
