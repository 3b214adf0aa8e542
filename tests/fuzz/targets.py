"""Each parser that takes outside input, as a function of bytes, with valid inputs to start from.

A target may raise only the errors that its caller handles. To fuzz one (`pip install atheris`):

    PYTHONPATH=tests python -m fuzz.targets rtp -max_total_time=30

Later arguments are libFuzzer's. Give the path of a `crash-*` file to replay it.
"""

import json
import logging
import math
import sys
import tempfile
from contextlib import suppress
from pathlib import Path
from unittest.mock import Mock

import dpkt
import numpy as np

import gateways
from laidline_codecs import CodecError, amr
from laidline_codecs.rtp_payloads import amr as amr_payloads
from laidline_sims.matrix.spec import SHIPPED, load_spec
from laidline_sims.path import STEPS, parse_path
from laidline_stream import Key, LaidlineError
from laidline_stream.captures import is_capture, read_capture
from laidline_stream.captures.mirror import Mirror
from laidline_stream.relay import RtpMarker
from laidline_stream.rtp import RtpOptions
from laidline_stream.rtp.packet import RtpPacket
from laidline_stream.server.calls import Call
from laidline_stream.server.gateways import DIALECTS
from laidline_stream.server.gateways.audiosocket import Frames
from laidline_stream.server.line import Line
from laidline_stream.server.sip.requests import Body, SessionTimer, check_basics, check_wishes
from laidline_stream.sip import SipError, SipFramer, parameter, parse_message
from laidline_stream.sip.addresses import address_of_record
from laidline_stream.sip.metadata import Metadata
from laidline_stream.sip.writing import warning, write_response
from rtp_support import Tapes, ethernet, hep, ip_packet, play, protect, rtcp, write_capture
from sip import client
from support import KEY

NEXT = b"<NEXT>"  # between the datagrams or messages of one input
TYPES = {96: "opus", 97: "amr", 98: "amr-wb", 99: "L16/16000/2", 101: "telephone-event"}
PAYLOADS = {  # by type: a short valid payload, and its ticks
    0: (bytes(range(40)), 40),
    3: (b"\xd0" + bytes(32), 160),
    9: (bytes(range(40)), 40),
    18: (bytes(range(20)), 160),
    96: (b"\x08" + bytes(range(12)), 960),
    97: (b"\xf0\x04" + bytes(12), 160),
    98: (b"\xf0\x04" + bytes(17), 320),
    99: (bytes(range(40)), 10),
    101: (b"\1\x0a\0\xa0", 0),
}
SDP = (
    b"c=IN IP4 10.0.0.2\r\nm=audio 6000 RTP/AVP 97\r\na=rtpmap:97 AMR/8000/1\r\na=fmtp:97 crc=1\r\n"
)
INVITE = b"INVITE sip:bot@example.com SIP/2.0\r\nCall-ID: a\r\n\r\n" + SDP
MULTIPART = (
    b"SIP/2.0 200 OK\r\nv: a;branch=1,\r\n b\r\nc: multipart/mixed;boundary=b\r\nl: 22\r\n\r\n"
    b"--b\r\nc: a/b\r\n\r\nx\r\n--b--"
)

_folder = tempfile.TemporaryDirectory()
FILE = Path(_folder.name, "input")


def check(tapes):
    for tape in tapes:
        assert tape.closed
        assert not (tape.cause or "").startswith("reading failed")  # contained, but still our bug
        assert all(0 <= seconds < 10**8 for _, seconds, _ in tape.gaps)
        assert (tape.cause or "").isprintable(), tape.cause  # it reaches terminals and logs


def rtp(data):
    datagrams = data.split(NEXT)
    tapes, counts = play(datagrams, TYPES, max_streams=2, idle_seconds=0.3)
    assert counts.datagrams == len(datagrams)
    check(tapes)


def relay(data):
    marker = RtpMarker(KEY, 77, options=RtpOptions(None, TYPES))
    datagrams, sent = data.split(NEXT), []
    for n, datagram in enumerate(datagrams):
        marker.feed(datagram, n / 50)
        sent += marker.take(n / 50)
    assert [d[:12] for d in sent + marker.take(math.inf)] == [d[:12] for d in datagrams]
    assert not marker.counts.failures


def amr_payload(data):
    for bits in (amr.NB_FRAME_BITS, amr.WB_FRAME_BITS):
        if (aligned := amr_payloads.packing(data, bits, True)) is not None:
            frames = amr_payloads.unpack(data, bits, aligned)
            packed = amr_payloads.pack(frames, bits, aligned)
            assert (len(packed), amr_payloads.unpack(packed, bits, aligned)) == (len(data), frames)


def sdp(data):
    with suppress(LaidlineError):
        RtpOptions(data.decode(errors="replace")).formats()


def capture(data):
    FILE.write_bytes(data)
    tapes = Tapes()
    if is_capture(FILE):
        with suppress(LaidlineError):
            list(read_capture(FILE, tapes))
    check(tapes)


def sip(data):
    for lenient in (False, True):
        framer = SipFramer(lenient=lenient)
        for message in (found for piece in data.split(NEXT) for found in framer.feed(piece)):
            if not isinstance(message, SipError):
                assert not any(
                    "\n" in (parameter(v, "branch") or "") for v in message.values("via")
                )
                with suppress(SipError):
                    message.parts()


def metadata(data):
    known = Metadata()
    for document in data.split(NEXT):
        with suppress(SipError):
            known = known.updated(document)
            known.senders("1"), known.call_id("1")


def invite(data):
    """All that the recorder does with a request before it opens a port, and its response."""
    message, headers, answer = None, [], ""
    try:
        check_basics(message := parse_message(data, lenient=True))
        check_wishes(message)
        SessionTimer.of(message), address_of_record(message.header("from"))
        if offer := Body.of(message, None, later=False).offer:
            answer = offer.answer("127.0.0.1", [5000] * len(offer.accepted))
        status = 200
    except SipError as error:
        status, headers = error.status, [*getattr(error, "headers", ()), warning(error)]
    if message and message.values("via"):
        reply = parse_message(write_response(message, ("::1", 5060), status, "t", headers, answer))
        assert (reply.status, reply.body) == (status, answer.encode())


def invite_seeds():
    secure = client.audio(
        2, profile="RTP/SAVP", more=protect([RtpPacket(0, 1, 1, 1, b"a").to_bytes()])[1]
    )
    body = client.multipart(client.sdp(client.audio(1), secure))
    timer = {"Session_Expires": "1800;refresher=uac", "Require": "siprec, timer"}
    return [client.request(body=body, Via="SIP/2.0/UDP a;branch=1;rport", **timer)]


def mirror(data):
    """Each piece as a datagram to a tunnel's port, and as the next segment of a connection."""
    reader = Mirror("m", (tapes := Tapes()).open, RtpOptions(), max_streams=9, idle_seconds=1)
    sent = 0
    for n, piece in enumerate(data.split(NEXT)):
        piece = piece[:60_000]
        tunnelled = [ip_packet(piece, to=("10.0.0.2", port)) for port in (6000, 2152, 4789, 6081)]
        for packet in [*tunnelled, ip_packet(piece, tcp=True, seq=sent)]:
            reader.feed_record((n / 50, 101, packet))
        sent += len(piece)
    reader.expire(math.inf)
    while reader.demux.close():
        pass
    reader.explain()
    check(tapes)


def mirror_seeds():
    secret, key_line = protect(datagrams(0)[:6])
    terms = INVITE + key_line.encode() + b"a=rtpmap:63 red/8000\r\n"
    red = [RtpPacket(63, n, 4 * n, 1, b"\x80\0\x10\4\0" + bytes(8)).to_bytes() for n in (0, 1, 3)]
    yield NEXT.join([terms, *secret])
    yield NEXT.join([terms, *red])
    yield b"\x81" + bytes([len(INVITE[:125])]) + INVITE[:125]
    for wrap in (
        lambda d: hep(d, ("10.0.0.1", 4000), ("10.0.0.2", 6000)),
        lambda d: len(d).to_bytes(2) + d,
        lambda d: b"\x40\0" + len(d).to_bytes(2) + d,
        lambda d: b"\1\0\0\1\1" + ethernet(ip_packet(d)),
        lambda d: b"\x30\xff" + bytes(6) + ip_packet(d),
    ):
        yield NEXT.join(map(wrap, datagrams(0)))


def new_line(tapes):
    hub = Mock(
        settings=Mock(idle_seconds=60), open=lambda route, stream, record, party: tapes.open(stream)
    )
    line = Line(call := Call(hub, "route", None))
    line.site = call
    return line


def audiosocket(data):
    frames = Frames(new_line(tapes := Tapes()))
    for piece in data.split(NEXT):
        frames.feed(piece)
        frames.flush()
    frames.close()
    check(tapes)


def websocket(data):
    """The dialect's name, then messages: text unless they start with a zero."""
    name, *messages = data.split(NEXT)
    if dialect_type := DIALECTS.get(name.decode(errors="replace")):
        dialect = dialect_type(new_line(tapes := Tapes()), {})
        for message in messages:
            dialect.line.heard_at += 0.5
            if message.startswith(b"\0"):
                dialect.on_binary(message[1:])
            else:
                dialect.on_text(message.decode(errors="replace"))
            dialect.flush()
        dialect.close(None)
        check(tapes)


def path(data):
    text = data.decode(errors="replace")
    if "/" not in text and ".." not in text:  # some steps read folders
        with suppress(LaidlineError, CodecError, OSError):
            parse_path(text)


def matrix(data):
    FILE.write_bytes(data)
    with suppress(LaidlineError):
        load_spec(FILE)


def key(data):
    with suppress(LaidlineError):
        assert Key.parse(data) == KEY


def datagrams(number):
    payload, ticks = PAYLOADS[number]
    packets = [RtpPacket(number, n, n * ticks, 1, payload).to_bytes() for n in (0, 1, 3, 2, 4, 6)]
    return [*packets, b"\xb1" + packets[0][1:12] + bytes(8) + payload + b"\1", rtcp(1, bye=True)]


def rtp_seeds():
    return [NEXT.join(datagrams(number)) for number in PAYLOADS]


def capture_seeds():
    for writer in (dpkt.pcap.Writer, dpkt.pcapng.Writer):
        for ends, tcp in (((), False), ((("fd00::1", 4000), ("fd00::2", 6000)), True)):
            packets = [ip_packet(INVITE, *ends, tcp=tcp)]
            packets += [ip_packet(datagram, *ends) for datagram in datagrams(97)]
            packets += [ip_packet(INVITE.replace(b"INVITE", b"BYE"), *ends, tcp=tcp)]
            frames = [(n / 50, ethernet(packet)) for n, packet in enumerate(packets)]
            yield write_capture(FILE, frames, 1, writer).read_bytes()


def websocket_seeds():
    for name in DIALECTS:
        opening, first, *_ = gateways.script(name, np.zeros(160, np.float32))
        short = [b"\0abcd"] * 9 if isinstance(first, bytes) else gateways.media([bytes(16)] * 5)
        texts = [
            m if isinstance(m, str | bytes) else json.dumps(m) for m in (name, opening, *short)
        ]
        yield NEXT.join(text if isinstance(text, bytes) else text.encode() for text in texts)


def key_seeds():
    FILE.unlink(missing_ok=True)
    KEY.save(FILE)
    return [FILE.read_bytes()]


TARGETS = {
    rtp: rtp_seeds,
    relay: rtp_seeds,
    amr_payload: lambda: [PAYLOADS[97][0], PAYLOADS[98][0], b"\xff\xdf"],
    sdp: lambda: [INVITE],
    capture: capture_seeds,
    sip: lambda: [INVITE, MULTIPART + NEXT + MULTIPART],
    invite: invite_seeds,
    metadata: lambda: [
        NEXT.join(
            x.encode()
            for x in (client.metadata(), client.recording(client.sends("a", 1), "partial"))
        )
    ],
    mirror: mirror_seeds,
    audiosocket: lambda: [NEXT.join(gateways.audiosocket_script([bytes(range(20))] * 3))],
    websocket: websocket_seeds,
    path: lambda: [
        b"opus:16,dtx,fec=10 > loss:5,conceal=zero",
        *(f"{s}:1,1".encode() for s in STEPS),
    ],
    matrix: lambda: [SHIPPED["quick"].read_bytes(), b'[[path]]\npath="{a}"\nsweep={a=[1,2]}'],
    key: key_seeds,
}


def fuzz(name, *options):
    import atheris

    [target] = [target for target in TARGETS if target.__name__ == name]
    corpus = Path(_folder.name, "corpus")
    corpus.mkdir()
    for n, seed in enumerate(TARGETS[target]()):
        (corpus / str(n)).write_bytes(seed)
    ours = [m for name, m in sys.modules.items() if name.startswith("laidline_")]
    for owner in ours + [c for m in ours for c in vars(m).values() if isinstance(c, type)]:
        for function in vars(owner).values():  # instrument_all() would spend minutes on libraries
            if type(function) is type(fuzz) and function.__module__.startswith("laidline_"):
                atheris.instrument_func(function)
    logging.disable()
    replaying = any(not option.startswith("-") for option in options)
    atheris.Setup([name, "-timeout=10", *options, *([] if replaying else [str(corpus)])], target)
    atheris.Fuzz()


if __name__ == "__main__":
    fuzz(*sys.argv[1:])
