"""What a mirror learns from the SIP that passes it, and what it lets go of."""

import gc

import pytest

from laidline_stream.captures import sip
from laidline_stream.captures.mirror import Mirror
from laidline_stream.captures.segment import Segment
from laidline_stream.rtp import RtpOptions
from laidline_stream.sip import parse_message
from rtp_support import Tapes
from sip.client import BOT, CALLER, audio, packets, request, sdp

HOST = bytes([127, 0, 0, 1])
NAMES = {"From": f'"Bot" <{BOT};user=ip>;tag=1', "To": f"<{CALLER}>", "Contact": "<sip:a@b>"}


def invite(port, **headers):
    return request("INVITE", sdp(audio(1, "sendrecv", port=port)), **NAMES | headers)


def answer(port, **headers):
    return b"SIP/2.0 200 OK\r\n" + invite(port, **headers).partition(b"\r\n")[2]


@pytest.mark.parametrize("late", [False, True])
@pytest.mark.parametrize(
    ("messages", "parties"),
    [
        ([invite(4000), answer(6000)], [BOT, CALLER]),
        ([answer(6000)], [BOT, CALLER]),
        (
            [invite(4000), answer(6000), invite(6000, From=f"<{CALLER}>", To=f"<{BOT}>")],
            [BOT, CALLER],
        ),
        (
            [invite(4000, Contact="<sip:a>;+sip.src"), answer(6000, Contact="<sip:b>;+sip.srs")],
            [None, None],
        ),
    ],
    ids=["both ends", "one end", "the callee's re-INVITE", "SIPREC"],
)
def test_each_direction_is_its_speakers(person, messages, parties, late):
    tapes, inlets = Tapes(), []

    def open_stream(name, call_id=None):
        inlets.append(inlet := tapes.open(name, call_id))
        inlet.party = None
        return inlet

    mirror = Mirror("m", open_stream, RtpOptions(), max_streams=9, idle_seconds=9)
    signalling = [(5060, 5060, message) for message in messages]
    speech = [(*way, p) for way in ((4000, 6000), (6000, 4000)) for p in packets(person[:8000])]
    for source, to, payload in speech + signalling if late else signalling + speech:
        mirror.feed(Segment((HOST, source, HOST, to), payload, True, False))
    assert [(inlet.call_id, inlet.party) for inlet in inlets] == [("recording", p) for p in parties]


@pytest.mark.parametrize("bye", [True, False])
def test_calls_that_are_over_are_let_go_and_push_out_no_live_call(monkeypatch, bye):
    monkeypatch.setattr(sip, "_MOST_REMEMBERED", 20)
    monkeypatch.setattr(sip, "_MOST_OVER", 5)
    calls = sip.SipCalls()
    calls.feed(parse_message(invite(4000, Call_ID="long")))
    for n in range(50):
        calls.feed(parse_message(invite(5000 + n, Call_ID=f"short{n}")))
        if bye:
            calls.feed(parse_message(request("BYE", Call_ID=f"short{n}")))
        for now in (2000 * n, 2000 * n + 1000):
            calls.review(now, ["long"])
    assert calls.find((HOST, 9, HOST, 4000)).id == "long"
    gc.collect()
    kept = [d.id for d in gc.get_objects() if type(d) is sip.Dialog and d.id.startswith("short")]
    assert sorted(kept) == [f"short{n}" for n in range(45, 50)]
