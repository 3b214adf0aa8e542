"""Why a stream's packets cannot be read, in words that say what to change."""

from collections.abc import Sequence

from laidline_codecs import amr
from laidline_codecs.rtp_payloads import PayloadCodec, PayloadFormat
from laidline_codecs.rtp_payloads.amr import packing

_SRTP = "encrypted (SRTP)"


def unknown_type(number: int, payloads: Sequence[bytes]) -> str:
    cause = f"payload type {number} is unknown: name it with --sdp or --payload-type {number}="
    for name, frame_bits in (("amr", amr.NB_FRAME_BITS), ("amr-wb", amr.WB_FRAME_BITS)):
        if all(packing(payload, frame_bits, False) is not None for payload in payloads):
            return f"{cause}{name}, which it looks like"
    return f"{cause}FORMAT"


NO_KEY_FITS = f"it is {_SRTP}, and no key in the SDP fits"


def with_keys(cause: str) -> str:
    """For a stream that none of its SDP's keys has opened."""
    return f"{cause}; no key in the SDP fits" if "SRTP" in cause else cause


def malformed(payload_format: PayloadFormat) -> str:
    return f"many packets are not valid {payload_format}: they are {_SRTP}, or in another format"


def misfit(codec: PayloadCodec, step: int, ticks: int) -> str | None:
    """Packet after packet lasts `ticks` in this format while the timestamps advance by `step`."""
    # Stuck timestamps, a rounded clock and DTX leave the audio fine. SRTP adds 4 bytes or more.
    if step == 0 or abs(step - ticks) < 3 or (step > ticks and codec.sparse):
        return None
    likely = f"they are {_SRTP}, or in another format" if step < ticks else "check the format"
    return (
        f"as {codec.format} the packets last {ticks} ticks, but their timestamps "
        f"advance by {step}: {likely}"
    )


def wrong_rate(codec: PayloadCodec, rate: int) -> str:
    return (
        f"declared as {codec.format}, but it arrives at {rate} samples a second: "
        f"name it L16/{rate} with --payload-type"
    )


def random_bytes(codec: PayloadCodec) -> str:
    return f"the {codec.format} packets hold random bytes: they are {_SRTP}"
