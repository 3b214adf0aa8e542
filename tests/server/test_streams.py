import asyncio
import json
from itertools import chain

import numpy as np
import pytest
from aiohttp import WSCloseCode
from hypothesis import given
from hypothesis import strategies as st

from gateways import (
    CALL_ID,
    audiosocket_frame,
    audiosocket_script,
    frames,
    media,
    plivo_start,
    port_of,
    script,
    send,
    telnyx_start,
    twilio_start,
)
from laidline_stream.live.naps import LEAST_STREAMS
from laidline_stream.server.calls import Call
from laidline_stream.server.gateways import DIALECTS
from laidline_stream.server.gateways.audiosocket import Frames
from laidline_stream.server.hub import Hub
from laidline_stream.server.line import Line
from laidline_stream.server.routes.sockets import MAX_MESSAGE_BYTES
from laidline_stream.server.settings import Settings
from laidline_stream.streams import StreamSet
from support import KEY, detect, mark, speech


def facts(events):
    return [(e.event, e.t, getattr(e, "id", None)) for e in events]


@pytest.mark.parametrize("gateway", DIALECTS)
async def test_each_gateway_gets_the_verdicts_of_detect(running, gateway, marked, plain):
    (summary,) = await running.call(gateway, script(gateway, marked))
    assert (summary.verdict, summary.id, summary.t, summary.lost_seconds) == ("verified", 77, 8, 0)
    assert {event.call_id for event in running.events} == {CALL_ID}
    if gateway in ("plivo", "vonage", "jambonz", "freeswitch"):  # lossless
        pcm = np.frombuffer(b"".join(frames(marked)), "<i2")
        assert facts(running.events) == facts(detect(pcm))
    (summary,) = await running.call(gateway, script(gateway, plain))
    assert summary.verdict == "unmarked"


async def test_each_track_is_a_stream(running, marked, plain):
    tracks = media(frames(plain, "pcmu")), media(frames(marked, "pcmu"), "outbound")
    messages = [{"event": "connected"}, twilio_start(), *chain(*zip(*tracks, strict=True))]
    for n, message in enumerate(messages[2:]):
        message["media"]["chunk"] = n + 1  # numbers that the tracks share are no loss
    summaries = await running.call("twilio", [*messages, {"event": "stop"}], streams=2)
    assert [(s.stream, s.verdict, s.lost_seconds) for s in summaries] == [
        ("twilio/MZ1/inbound", "unmarked", 0),
        ("twilio/MZ1/outbound", "verified", 0),
    ]


@pytest.mark.parametrize("shared", [True, False])
@pytest.mark.parametrize("wobble", [None, 3, 9])
@pytest.mark.parametrize("dropped", [0, 10])
def test_only_real_loss_counts_however_two_tracks_are_numbered(plain, shared, wobble, dropped):
    payloads, rng = frames(plain[:32000], "pcmu"), np.random.default_rng(0)
    messages = list(chain(*zip(media(payloads), media(payloads, "outbound"), strict=True)))
    for n, message in enumerate(messages):
        fields = message["media"]
        timestamp = int(fields.pop("timestamp"))
        if wobble:
            fields["timestamp"] = timestamp + int(rng.integers(-wobble, wobble + 1))
        if shared:
            fields["chunk"] = n + 1
    del messages[200 : 200 + 2 * dropped]
    dialect = DIALECTS["twilio"](line := offline_line("twilio"), {})
    for n, message in enumerate([twilio_start(), *messages]):
        line.heard_at = 0.01 * n
        dialect.on_text(json.dumps(message))
    dialect.close(None)
    line.site.hub.sinks.append((events := []).append)
    line.site.hub.streams.close()
    assert [e.lost_seconds for e in events] == [pytest.approx(0.02 * dropped, abs=0.021)] * 2


async def test_each_stereo_channel_is_a_stream(running, marked, plain):
    about = {"callSid": "c", "sampleRate": 8000, "mixType": "stereo"}
    data = b"".join(frames(np.stack([plain, marked], 1).ravel()))
    cut_anywhere = [data[n : n + 777] for n in range(0, len(data), 777)]
    summaries = await running.call(
        "jambonz", [about, *cut_anywhere], streams=2, protocols=["audio.jambonz.org"]
    )
    assert [s.verdict for s in summaries] == ["unmarked", "verified"]


async def test_only_the_payload_is_required(running, marked):
    bare = [
        {"event": "media", "media": {"payload": m["media"]["payload"]}}
        for m in media(frames(marked, "pcmu"))
    ]
    (summary,) = await running.call("twilio", bare)
    assert (summary.verdict, summary.call_id) == ("verified", None)


async def test_reordered_and_repeated_chunks_change_nothing(running, marked):
    start, *chunks = script("telnyx", marked)
    await running.call("telnyx", [start, *chunks])
    in_order = facts(running.events)
    swapped = chain(*((b, a, b) for a, b in zip(chunks[::2], chunks[1::2], strict=True)))
    await running.call("telnyx", [start, *swapped])
    assert facts(running.events) == in_order


@pytest.mark.parametrize("without", ["neither", "chunk", "timestamp"])
async def test_missing_audio_keeps_its_place(running, marked, without):
    start, *chunks = script("twilio", marked)
    for chunk in chunks:
        chunk["media"].pop(without, None)
    (summary,) = await running.call("twilio", [start, *chunks[:100], *chunks[110:]])
    assert (summary.verdict, summary.t, summary.lost_seconds) == ("verified", 8, 0.2)


@pytest.mark.parametrize("clock", [lambda n: 160 * n, lambda n: 20 * n + n * 7 % 19, lambda n: 0])
async def test_timestamps_that_do_not_count_the_audio_are_ignored(running, marked, clock):
    start, *chunks = script("telnyx", marked)
    for n, chunk in enumerate(chunks):
        chunk["media"]["timestamp"] = clock(n)
    (summary,) = await running.call("telnyx", [start, *chunks])
    assert (summary.verdict, summary.t) == ("verified", 8)


@pytest.mark.parametrize(
    ("encoding", "codec", "rate"),
    [
        ("G722", "g722", 16000),
        ("OPUS", "opus", 48000),
        ("L16", "s16le", 16000),
        ("L16", "s16be", 8000),
    ],
)
async def test_telnyx_codecs(running, encoding, codec, rate):
    payloads = frames(mark(speech(rate, 8), rate), codec, rate)
    (summary,) = await running.call("telnyx", [telnyx_start(encoding, rate), *media(payloads)])
    assert (summary.verdict, round(summary.t, 1)) == ("verified", 8)


async def test_asterisk_json_control_messages(running):
    start = {"event": "MEDIA_START", "channel_id": "1761.4", "format": "slin16"}
    audio = frames(mark(speech(16000, 8), 16000), rate=16000)
    messages = [start, *audio[:9], "DTMF_END digit:5", *audio[9:]]
    (summary,) = await running.call("asterisk", messages, protocols=["media"])
    assert (summary.verdict, summary.call_id) == ("verified", "1761.4")


async def test_a_wrong_format_never_reads_as_unmarked(running, plain):
    vonage, ulaw = script("vonage", plain)[0], frames(plain, "pcmu")
    spoiled = [{"event": "media", "media": {"payload": "?!"}}] * 400
    cases = [
        ("vonage", [vonage, *frames(plain, "s16be")], "byte order"),
        ("vonage", [vonage, *ulaw], "8-bit"),
        ("twilio", [twilio_start(), *media(frames(plain))], "format"),
        ("twilio", [twilio_start(), *media(ulaw), *spoiled], "not valid"),
        ("twilio", ulaw, "not valid"),
        ("telnyx", [telnyx_start("EVS"), *media(ulaw)], "EVS"),
        ("telnyx", [telnyx_start("L16", 5), *media(ulaw)], "sample rate"),
        ("telnyx", media(ulaw), "guess"),
        ("plivo", [plivo_start(), *media(ulaw)], "8-bit"),
        ("freeswitch", frames(plain), "?rate="),
        ("asterisk", ulaw, "MEDIA_START"),
    ]
    for gateway, messages, cause in cases:
        (summary,) = await running.call(gateway, messages)
        assert summary.verdict == "undecodable", (gateway, cause)
        assert cause in summary.cause, gateway


async def test_a_bad_message_is_counted_and_the_call_goes_on(running, marked):
    start, *chunks = script("twilio", marked)
    junk = ["{", "[" * 100_000, "7", b"\0", {"event": "media", "media": 3}]
    (summary,) = await running.call("twilio", [start, *chunks[:50], *junk, *chunks[50:]])
    assert summary.verdict == "verified"
    assert running.metric("malformed_messages_total", route="twilio") == len(junk)


async def test_an_oversized_message_ends_only_its_call(running, plain):
    async with running.http.ws_connect("/streams/vonage") as ws:
        await send(ws, script("vonage", plain))
        with pytest.raises((ConnectionError, TypeError)):
            await ws.send_bytes(bytes(MAX_MESSAGE_BYTES + 1))
            await ws.receive_str()
    (summary,) = await running.summaries()
    assert summary.verdict == "undecodable" and "limit" in summary.cause


async def test_an_idle_connection_is_closed_with_a_verdict(start):
    running = await start(idle_seconds=0.5)
    async with running.http.ws_connect("/streams/twilio") as ws:
        await send(ws, [twilio_start()])
        goodbye = await ws.receive(timeout=60)
    assert (goodbye.data, goodbye.extra) == (WSCloseCode.GOING_AWAY, "nothing came for 0.5 s")
    assert [s.verdict for s in await running.summaries()] == ["insufficient"]


async def test_audiosocket(running, marked):
    reader, writer = await asyncio.open_connection(
        "127.0.0.1", port_of(running.urls["audiosocket"])
    )
    wideband = audiosocket_script(frames(np.zeros(16000), rate=16000), kind=0x12)[1:]
    extras = [audiosocket_frame(3, b"5"), *wideband, audiosocket_frame(0)]
    writer.write(b"".join(audiosocket_script(frames(marked)) + extras))
    assert await reader.read() == audiosocket_frame(0)
    writer.close()
    (summary,) = await running.summaries()
    assert (summary.verdict, summary.call_id, summary.t) == ("verified", CALL_ID, 9)


def offline_line(route):
    hub = Hub(Settings(), [KEY])
    hub.pipeline.streams = StreamSet([KEY], carrier="ripple")
    line = Line(call := Call(hub, route, None))
    line.site = call
    return line


@pytest.mark.parametrize(
    ("declared", "sent", "verdict"),
    [(8000, 8000, "unmarked"), (8000, 16000, "undecodable"), (16000, 8000, "undecodable")],
)
@pytest.mark.parametrize("reads", [range(300), [0, *range(3, 300, 20)]], ids=["eager", "napping"])
def test_a_wrong_rate_shows_in_the_pace(declared, sent, verdict, reads):
    line = offline_line("freeswitch")
    dialect = DIALECTS["freeswitch"](line, {"rate": str(declared)})
    for n, frame in enumerate(frames(speech(sent, 6), rate=sent)):
        line.heard_at = 0.02 * n
        dialect.on_binary(frame)
        if n in reads:
            dialect.flush()
    dialect.close(None)
    line.site.hub.sinks.append((events := []).append)
    line.site.hub.streams.close()
    assert events[-1].verdict == verdict


@given(st.lists(st.integers(0, 3300), max_size=12))
def test_audiosocket_frames_may_be_cut_anywhere(cuts):
    data = b"".join(audiosocket_script(frames(np.zeros(1600))))
    reader = Frames(line := offline_line("audiosocket"))
    for start, end in zip([0, *sorted(cuts)], [*sorted(cuts), None], strict=True):
        reader.feed(data[start:end])
    reader.close()
    assert (line.site.call_id, line.site.hub.streams.backlog.seconds) == (
        CALL_ID,
        pytest.approx(0.2),
    )


VALUES = st.sampled_from(
    [None, True, -1, 0, 3, 8000, 1e999, 10**30, "", "7", "²", "AAAA", "L16", "s16x", "opus", [], {}]
)
FIELDS = "payload track chunk timestamp encoding sampleRate channels content-type format callSid"
OBJECTS = st.dictionaries(st.sampled_from(FIELDS.split()), VALUES, max_size=5)


@given(st.lists(st.tuples(st.sampled_from(["start", "media", "MEDIA_START"]), OBJECTS), max_size=5))
def test_no_message_makes_a_dialect_raise(messages):
    for route, dialect_class in DIALECTS.items():
        dialect = dialect_class(line := offline_line(route), {})
        for event, fields in messages:
            nested = {"start": {"mediaFormat": fields}, "media": {"payload": "AAAA", **fields}}
            dialect.on_text(json.dumps({"event": event, **fields, **nested}))
            dialect.on_binary(b"\1\2\3")
        dialect.close(None)
        assert all(entry.inlet.closed for entry in line.site.hub.board.newest_first())


async def test_many_calls_at_once_beside_a_stalled_peer(running, marked):
    _, stalled = await asyncio.open_connection("127.0.0.1", port_of(running.urls["audiosocket"]))
    stalled.write(audiosocket_frame(0x10, bytes(320))[:99])
    start, *chunks = script("twilio", marked)

    async def call():
        async with running.http.ws_connect("/streams/twilio") as ws:
            await send(ws, [start])  # all with one id
            for first in range(0, len(chunks), 50):
                await send(ws, chunks[first : first + 50])
                await asyncio.sleep(0.03)

    calls = LEAST_STREAMS + 2
    await asyncio.gather(*(call() for _ in range(calls)))
    summaries = await running.summaries(calls)
    assert [(s.verdict, s.t) for s in summaries] == [("verified", 8)] * calls
    assert len({s.stream for s in summaries}) == calls
    stalled.close()
