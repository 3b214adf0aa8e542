import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from laidline_stream.rtp import RtpOptions
from laidline_stream.rtp.sdp import parse_sdp
from laidline_stream.sip import SipError, SipFramer, parameter, parse_message

BODY = (
    b"--b 1\r\nContent-Type: application/sdp\r\n\r\nv=0\r\n\r\n"
    b"--b 1\r\nContent-Type: application/rs-metadata+xml\r\n\r\n<a/>\r\n--b 1--\r\n"
)
INVITE = (
    b"INVITE sip:srs@example.com SIP/2.0\r\nv: SIP/2.0/TCP a;branch=1,\r\n SIP/2.0/UDP b\r\n"
    b'f: "A, B;tag=no" <sip:a@b;tag=no>;tag=yes\r\nI : a84b\r\nCSeq: 7 INVITE\r\n'
    b'c: multipart/mixed;boundary="b 1"\r\nl: %d\r\n\r\n%s' % (len(BODY), BODY)
)
OK = b"SIP/2.0 200 OK\r\nCall-ID: a84b\r\nContent-Length: 0\r\n\r\n"


def test_compact_folded_and_multipart():
    message = parse_message(INVITE + b"spare")
    assert (message.method, message.call_id, message.cseq) == ("INVITE", "a84b", (7, "INVITE"))
    assert message.values("via") == ["SIP/2.0/TCP a;branch=1", "SIP/2.0/UDP b"]
    assert [parameter(value, "tag") for value in message.values("from")] == ["yes"]
    assert [(part.content_type, part.body) for part in message.parts()] == [
        ("application/sdp", b"v=0\r\n"),
        ("application/rs-metadata+xml", b"<a/>"),
    ]
    assert "v=0" not in repr(message)


@settings(max_examples=40)
@given(st.integers(1, 400), st.booleans())
def test_a_stream_gives_the_same_messages_however_it_is_cut(size, lenient):
    data, framer = INVITE + b"\r\n\r\n" + OK + INVITE, SipFramer(lenient=lenient)
    found = [m for at in range(0, len(data), size) for m in framer.feed(data[at : at + size])]
    assert found == [parse_message(m) for m in (INVITE, OK, INVITE)]
    assert (framer.pings, framer.broken) == (1, False)


@pytest.mark.parametrize(
    ("bad", "status", "broken"),
    [
        (OK.replace(b": 0", b": -1"), 400, True),
        (OK.replace(b": 0", b": 9999999"), 513, True),
        (OK.replace(b"Content-Length: 0\r\n", b""), 400, True),
        (OK.replace(b"Call-ID:", b"Call ID"), 400, False),
        (b"GET / HTTP/1.1\r\n\r\n", 400, True),
    ],
)
def test_faults_have_a_status_and_an_onlooker_reads_on(bad, status, broken):
    error, *rest = (framer := SipFramer()).feed(bad + INVITE)
    assert isinstance(error, SipError)
    assert (error.status, framer.broken, len(rest)) == (status, broken, not broken)
    assert SipFramer(lenient=True).feed(bad + INVITE)[-1] == parse_message(INVITE)


def test_odd_sdp_lines_spoil_nothing_else():
    sdp = (
        "c=IN IP4 10.0.0.1\na=sendonly\nm=audio 4000 RTP/SAVP 96 97\na=rtpmap:96 L16\n"
        "a=rtpmap:97 opus/48000/2\na=label:1\na=crypto:1 X inline:A\n"
        f"a=crypto:2 AES_CM_128_HMAC_SHA1_80 inline:{'QUJD' * 10}|2^20|1:4\n"
        "m=video any RTP/AVP 97\na=rtpmap:97 H264/90000\n"
    )
    [media] = parse_sdp(sdp)
    assert (media.protocol, media.direction, media.label) == ("RTP/SAVP", "sendonly", "1")
    assert [(c.tag, c.key, c.mki) for c in media.crypto] == [(2, b"ABC" * 10, b"\0\0\0\1")]
    assert "ABC" not in repr(media)
    assert {n: f.encoding for n, f in RtpOptions(sdp).declared().items()} == {97: "OPUS"}
