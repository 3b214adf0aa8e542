"""Turns audio into RTP packets, for demos, examples and tests."""

from collections.abc import Iterator

import numpy as np
from numpy.typing import NDArray

from laidline_codecs.rtp_payloads import STATIC_TYPES, open_payload_codec, parse_format
from laidline_stream.base.errors import LaidlineError
from laidline_stream.rtp.packet import RtpPacket

_FIRST_DYNAMIC_TYPE = 96


def packetize(
    audio: NDArray[np.int16],
    codec: str = "g711u",
    ssrc: int = 1,
    *,
    payload_type: int | None = None,
    ptime_ms: int = 20,
    sequence: int = 0,
    timestamp: int = 0,
) -> Iterator[bytes]:
    """Packets for mono audio at the codec's rate; zeros fill up the last one.

    `codec` is written as for `--payload-type`. The rate is 16 kHz for G.722 and AMR-WB, 48 kHz
    for Opus, as named for L16, and otherwise 8 kHz. A codec with no static type gets 96.
    """
    if audio.dtype != np.int16 or audio.ndim != 1:
        raise LaidlineError(f"packetize() takes mono int16, got {audio.dtype} of {audio.shape}")
    payload_format = parse_format(codec)
    encoder = open_payload_codec(payload_format)
    if payload_type is None:
        static = {known: number for number, known in STATIC_TYPES.items()}
        payload_type = static.get(payload_format, _FIRST_DYNAMIC_TYPE)
    samples = encoder.sample_rate * ptime_ms // 1000
    ticks = samples * encoder.clock_rate // encoder.sample_rate
    for n, frame in enumerate(np.pad(audio, (0, -len(audio) % samples)).reshape(-1, samples)):
        numbers = sequence + n, timestamp + n * ticks, ssrc
        yield RtpPacket(payload_type, *numbers, encoder.encode(frame), n == 0).to_bytes()
