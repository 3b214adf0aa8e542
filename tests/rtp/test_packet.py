import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from laidline_stream.base.errors import LaidlineError
from laidline_stream.net.allow import AllowList
from laidline_stream.rtp import RtpOptions
from laidline_stream.rtp import packet as wire
from laidline_stream.rtp.sdp import parse_sdp
from rtp_support import rtcp

# Two CSRCs, a one-word extension, "abc" and five bytes of padding.
DRESSED = bytes.fromhex(
    "b288 fffe 00000140 0000002a 00000001 00000002 bede0001 10ff0000 616263 0000000005"
)
OFFER = """SDP:
v=0
c=IN IP4 192.0.2.1
m=video 5002 RTP/AVP 97
a=rtpmap:97 H264/90000
m=audio 5004 RTP/AVP 97 98 101
a=fmtp:98 mode-set=0,2; Octet-Align=1
a=rtpmap:97 opus/48000/2
a=rtpmap:98 AMR/8000
a=rtpmap:101 telephone-event/8000
m=audio 5006 RTP/AVP 97
c=IN IP6 2001:db8::1
a=rtpmap:97 L16/16000
"""


def test_csrcs_extension_and_padding_are_not_payload():
    assert wire.parse(DRESSED) == (8, 65534, 320, 42, b"abc", True)


@pytest.mark.parametrize("size", range(28))
def test_a_packet_cut_inside_its_header_is_malformed(size):
    with pytest.raises(wire.MalformedPacket):
        wire.parse(DRESSED[:size])


def test_bye_is_found_in_a_compound_packet_and_only_when_whole():
    assert wire.rtcp_leavers(rtcp(7, bye=True)) == [7]
    assert all(wire.rtcp_leavers(rtcp(7, bye=True)[:n]) == [] for n in range(16))


@pytest.mark.parametrize(
    "saved", [OFFER, OFFER.replace("\n", " \r\n"), "\ufeff" + OFFER[OFFER.index("m=a") :].rstrip()]
)
def test_sdp_names_the_audio_types(saved):
    formats = RtpOptions(saved).formats()
    assert [str(formats[n]) for n in (0, 97, 98)] == ["PCMU/8000", "OPUS/48000/2", "AMR/8000"]
    assert formats[98].parameters == {"octet-align=1"}
    assert not formats[101].is_audio


def test_the_section_on_our_port_wins_and_payload_types_win_over_it():
    assert str(RtpOptions(OFFER).formats(5006)[97]) == "L16/16000"
    assert str(RtpOptions(OFFER, {97: "slin24"}).formats(5006)[97]) == "L16/24000"
    assert [m.host for m in parse_sdp(OFFER)] == ["192.0.2.1", "192.0.2.1", "2001:db8::1"]


@pytest.mark.parametrize(
    ("sdp", "types", "says"),
    [
        ("", None, "no audio"),
        ("m=audio 1 RTP/AVP 97\na=rtpmap:97 opus/fast", None, "rtpmap for 97"),
        ("x" * 300_000, None, "limit"),
        (None, {128: "opus"}, "0 to 127"),
        (None, {97: "mp3"}, "choose from pcmu"),
        (None, {97: "l16"}, "L16/16000"),
        (None, {97: "opus/16000"}, "clock rate"),
    ],
    ids=lambda value: str(value)[:20],
)
def test_bad_options_name_the_cause(sdp, types, says):
    with pytest.raises(LaidlineError, match=says):
        RtpOptions(sdp, types)


@settings(max_examples=100)
@given(st.integers(0, len(OFFER)), st.integers(0, 9), st.text(max_size=6))
def test_damaged_sdp_is_read_or_refused(at, cut, junk):
    try:
        assert 0 in RtpOptions(OFFER[:at] + junk + OFFER[at + cut :]).formats()
    except LaidlineError as error:
        assert "SDP" in str(error)


def test_allow_list():
    allow = AllowList(["10.1.2.3/16, 192.0.2.7", "2001:db8::/32"])
    assert all(map(allow.allows, ["10.1.9.9", "::ffff:192.0.2.7", "2001:db8::5"]))
    assert not any(map(allow.allows, ["10.2.0.1", "127.0.0.1", "::1"]))
    assert AllowList().allows("::1")
    assert not AllowList().allows("10.1.9.9")
    with pytest.raises(LaidlineError, match="--allow CIDR"):
        AllowList().require_for("0.0.0.0")
    with pytest.raises(LaidlineError, match="'office'"):
        AllowList(["office"])
