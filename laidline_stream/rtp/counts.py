"""What became of the datagrams."""

from dataclasses import asdict, dataclass


@dataclass(slots=True)
class RtpCounts:
    datagrams: int = 0  # all that were fed in
    control: int = 0  # RTCP, STUN, DTLS, ZRTP and empty keep-alives
    malformed: int = 0  # not RTP, cut short, or not in the payload type's format
    undecodable: int = 0  # of an unknown or unsupported payload type, or of a failed stream
    late: int = 0  # duplicates, and packets that came after their place was given up
    stray: int = 0  # part of no stream
    refused: int = 0  # from a sender not allowed, or past the limit on streams
    overflowed: int = 0  # discarded by the kernel because we read too slowly

    def faults(self) -> str:
        """Such as "3 malformed, 1 late"; empty when nothing was dropped."""
        dropped = {k: n for k, n in asdict(self).items() if k not in ("datagrams", "control")}
        return ", ".join(f"{n} {kind}" for kind, n in dropped.items() if n)
