"""What each gateway says over its WebSocket."""

from laidline_stream.server.gateways.base import Dialect
from laidline_stream.server.gateways.binary import Asterisk, FreeSwitch, Jambonz, Vonage
from laidline_stream.server.gateways.enveloped import Plivo, Telnyx, Twilio

DIALECTS: dict[str, type[Dialect]] = {
    "twilio": Twilio,
    "telnyx": Telnyx,
    "plivo": Plivo,
    "vonage": Vonage,
    "jambonz": Jambonz,
    "freeswitch": FreeSwitch,
    "asterisk": Asterisk,
}

__all__ = ["DIALECTS", "Dialect"]
