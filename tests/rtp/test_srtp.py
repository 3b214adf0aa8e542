"""libsrtp protects the packets, and we open them."""

import numpy as np
import pytest

from laidline_stream.rtp import RtpDemux, RtpOptions, srtp
from laidline_stream.rtp.sdp import Crypto
from laidline_stream.rtp.sender import packetize
from rtp_support import SUITES, Tapes, play, protect, voice

CALL = list(packetize(voice(8000, 1), sequence=65510))


def read(packets, *lines):
    tapes = Tapes()
    demux = RtpDemux(tapes.open, RtpOptions("m=audio 1 RTP/SAVP 0\r\n" + "".join(lines)))
    for n, packet in enumerate(packets):
        demux.feed(packet, n / 50)
    demux.close()
    [tape] = tapes
    return tape


@pytest.mark.parametrize("suite", SUITES)
@pytest.mark.parametrize(("mki", "rollovers"), [(b"", 0), (b"\0\0\0\7", 0), (b"", 5)])
def test_each_suite_through_a_wrap_with_padding_among_other_keys(suite, mki, rollovers):
    padded = [b"\xa0" + d[1:] + b"\0\2" if n % 2 else d for n, d in enumerate(CALL)]
    packets, line = protect(padded, suite, 1, mki, rollovers)
    packets[25], packets[26] = packets[26], packets[25]
    tape = read(packets, protect(CALL)[1], line)
    assert np.array_equal(tape.audio, play(CALL)[0][0].audio)
    assert tape.cause is None


def test_aes_256_derives_the_key_of_rfc_6188():
    master = "f0f04914b513f2763a1b1fa130f10e2998f6f6e43e4309d1e622a0e332b9f1b6"
    key = bytes.fromhex(master + "3b04803de51ee7c96423ab5b78d2")
    derived = srtp._SessionKeys(Crypto(1, "AES_256_CM_HMAC_SHA1_80", key))._key
    assert derived.hex() == "5ba1064e30ec51613cad926c5a28ef731ec7fb397f70a960653caf06554cd8c4"


def test_a_wrong_key_is_named_and_plain_packets_still_pass():
    (packets, line), (others, other_line) = protect(CALL), protect(CALL, seed=1)
    assert "no key in the SDP fits" in read(packets, other_line).cause
    assert "no key in the SDP fits" in read(packets[:30] + others[30:], line).cause
    assert read(packets[:30] + others[30:], line, other_line).cause is None
    assert np.array_equal(read(CALL, line).audio, read(packets, line).audio)
