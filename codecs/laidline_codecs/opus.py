"""Opus. PyAV serves the plain case; FEC, DTX and concealment need the system's libopus."""

import ctypes

from laidline_codecs.base import CodecError, Decoder, Encoder, Samples, joined
from laidline_codecs.native import Library, blank, pointer

SAMPLE_RATES = (8000, 12000, 16000, 24000, 48000)

_OPUS = Library("opus", 0, "libopus0", "opus")
_LONGEST_PACKET_MS = 120  # RFC 6716, 3.2.5
_LARGEST_PACKET_BYTES = 1276
# From opus_defines.h.
_VOIP = 2048
_SET_BITRATE, _SET_COMPLEXITY, _SET_FEC, _SET_LOSS, _SET_DTX = 4002, 4010, 4012, 4014, 4016


def _check_rate(sample_rate: int) -> None:
    if sample_rate not in SAMPLE_RATES:
        raise CodecError(f"opus runs at {', '.join(map(str, SAMPLE_RATES))} Hz, not {sample_rate}")


def open_opus_encoder(
    kbps: float, sample_rate: int = 16000, fec: int = 0, dtx: bool = False
) -> Encoder:
    """`fec` is the loss, in percent, that in-band error correction should prepare for."""
    _check_rate(sample_rate)
    if not 0 <= fec <= 100:
        raise CodecError(f"fec is an expected loss of 0 to 100 percent, got {fec}")
    if fec or dtx:
        return _ControlledEncoder(kbps, sample_rate, fec, dtx)
    from laidline_codecs.libav import LibavEncoder

    return LibavEncoder("libopus", sample_rate, kbps, application="voip")


def open_opus_decoder(sample_rate: int | None = None) -> Decoder:
    """With no rate, PyAV's decoder at 48 kHz. With one, libopus, which can also conceal."""
    if sample_rate is not None:
        return OpusDecoder(sample_rate)
    from laidline_codecs.libav import LibavDecoder

    return LibavDecoder("libopus", 48000)


class _ControlledEncoder(Encoder):
    def __init__(self, kbps: float, sample_rate: int, fec: int, dtx: bool) -> None:
        self.sample_rate = sample_rate
        self._dtx = dtx
        self._state = _OPUS.new_state(
            self, "opus_encoder_create", "opus_encoder_destroy", sample_rate, 1, _VOIP, None
        )
        control = _OPUS.load().opus_encoder_ctl
        control.argtypes = ctypes.c_void_p, ctypes.c_int  # Apple silicon passes the rest apart
        for request, value in (
            (_SET_BITRATE, round(kbps * 1000)),
            (_SET_COMPLEXITY, 10),
            (_SET_FEC, int(fec > 0)),
            (_SET_LOSS, fec),
            (_SET_DTX, int(dtx)),
        ):
            if control(self._state, request, value):
                raise CodecError(f"opus refuses setting {request} = {value}")

    def encode(self, frame: Samples) -> bytes:
        samples, out = (
            self._checked(frame).tobytes(),
            ctypes.create_string_buffer(_LARGEST_PACKET_BYTES),
        )
        size = _OPUS.load().opus_encode(self._state, samples, self.frame_samples, out, len(out))
        if size < 0:
            raise CodecError(f"opus cannot encode a frame of {len(frame)} samples")
        packet = out.raw[:size]
        return b"" if self._dtx and len(packet) <= 2 else packet


class OpusDecoder(Decoder):
    def __init__(self, sample_rate: int) -> None:
        _check_rate(sample_rate)
        self.sample_rate = sample_rate
        self._state = _OPUS.new_state(
            self, "opus_decoder_create", "opus_decoder_destroy", sample_rate, 1, None
        )

    def decode(self, data: bytes) -> Samples:
        if not data:
            return joined([])
        return self._run(bytes(data), self.sample_rate * _LONGEST_PACKET_MS // 1000)

    def conceal(self, n_samples: int) -> Samples:
        frame = self.sample_rate // 50
        return joined([self._run(b"", frame) for _ in range(0, n_samples, frame)])[:n_samples]

    def recover(self, following: bytes, n_samples: int) -> Samples:
        """Rebuild a lost packet from the FEC in the one after it, or conceal if that has none."""
        return self._run(bytes(following), n_samples, fec=True)

    def _run(self, data: bytes, n_samples: int, fec: bool = False) -> Samples:
        out, decode = blank(max(n_samples, 1)), _OPUS.load().opus_decode
        count = decode(self._state, data, len(data), pointer(out), int(n_samples), int(fec))
        if count < 0:
            raise CodecError(f"opus cannot decode a packet of {len(data)} bytes")
        return out[:count]
