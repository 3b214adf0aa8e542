"""Stand-ins for gateways: what each sends, from its documentation. The benchmark uses them too."""

import asyncio
import base64
import json
import re
import socket
import struct
import uuid
from contextlib import asynccontextmanager
from fractions import Fraction

import av
import numpy as np
from aiortc import MediaStreamTrack, RTCConfiguration, RTCPeerConnection, RTCSessionDescription
from aiortc.mediastreams import MediaStreamError

from laidline_codecs.rtp_payloads import open_payload_codec, parse_format
from laidline_stream.audio.pcm import to_int16
from laidline_stream.rtp.sender import packetize
from laidline_stream.sources.webrtc import gather_only_on

CALL_ID = "5401fd2e-6344-40df-a22c-c8ffea7a92e7"
OFFER = "v=0\r\nc=IN IP4 127.0.0.1\r\nm=audio 4000 RTP/AVP 0\r\n"


def frames(audio, codec="s16le", rate=8000):
    """20 ms payloads."""
    pcm = to_int16(audio).reshape(-1, rate // 50)
    if codec in ("s16le", "s16be"):
        return [frame.astype("<i2" if codec == "s16le" else ">i2").tobytes() for frame in pcm]
    return list(map(open_payload_codec(parse_format(codec)).encode, pcm))


def media(payloads, track="inbound", origin=5, number=str):
    return [
        {
            "event": "media",
            "media": {
                "track": track,
                "chunk": number(n + 1),
                "timestamp": str(origin + 20 * n),
                "payload": base64.b64encode(payload).decode(),
            },
        }
        for n, payload in enumerate(payloads)
    ]


def twilio_start(call_id=CALL_ID):
    return {"event": "start", "start": {"streamSid": "MZ1", "callSid": call_id}}


def telnyx_start(encoding="PCMU", rate=8000, call_id=CALL_ID):
    media_format = {"encoding": encoding, "sample_rate": rate, "channels": 1}
    start = {"call_control_id": call_id, "media_format": media_format}
    return {"event": "start", "stream_id": "32DE", "start": start}


def plivo_start(call_id=CALL_ID):
    media_format = {"encoding": "audio/x-l16", "sampleRate": 8000}
    start = {"callId": call_id, "streamId": "8765", "mediaFormat": media_format}
    return {"event": "start", "start": start}


def script(gateway, audio, call_id=CALL_ID):
    """A WebSocket call's opening message, then one for each 20 ms of 8 kHz audio."""
    match gateway:
        case "twilio":
            return [twilio_start(call_id), *media(frames(audio, "pcmu"))]
        case "telnyx":
            return [telnyx_start("PCMA", 8000, call_id), *media(frames(audio, "pcma"))]
        case "plivo":
            return [plivo_start(call_id), *media(frames(audio), origin=1705312200000, number=int)]
        case "vonage":
            about = {"event": "websocket:connected", "content-type": "audio/l16;rate=8000"}
            return [{**about, "uuid": call_id}, *frames(audio)]
        case "jambonz":
            return [{"callSid": call_id, "sampleRate": 8000, "mixType": "mono"}, *frames(audio)]
        case "freeswitch":
            return [{"uuid": call_id, "rate": 8000}, *frames(audio)]
        case "asterisk":
            start = f"MEDIA_START connection_id:e2 channel_id:{call_id} format:ulaw ptime:20"
            return [start, *frames(audio, "ulaw")]


async def send(ws, messages):
    for message in messages:
        if isinstance(message, bytes):
            await ws.send_bytes(message)
        else:
            await ws.send_str(message if isinstance(message, str) else json.dumps(message))


def audiosocket_frame(kind, payload=b""):
    return struct.pack("!BH", kind, len(payload)) + payload


def audiosocket_script(payloads, kind=0x10, call_id=CALL_ID):
    opening = audiosocket_frame(1, uuid.UUID(call_id).bytes)
    return [opening, *(audiosocket_frame(kind, payload) for payload in payloads)]


def port_of(url):
    return int(url.rpartition(":")[2])


async def send_rtp(port, audio, codec="g711u", **options):
    with socket.socket(type=socket.SOCK_DGRAM) as sock:
        for n, datagram in enumerate(packetize(to_int16(audio), codec, **options)):
            sock.sendto(datagram, ("127.0.0.1", port))
            if n % 50 == 0:
                await asyncio.sleep(0.01)


class AudioTrack(MediaStreamTrack):
    """Yields (pts, int16 samples) pairs as frames, `pause` seconds apart."""

    kind = "audio"

    def __init__(self, timed, rate, pause=0.0):
        super().__init__()
        self.sent = asyncio.Event()
        self._timed, self._rate, self._pause = iter(timed), rate, pause

    @classmethod
    def of(cls, audio, rate, pause=0.0):
        blocks = to_int16(audio).reshape(-1, rate // 50)
        return cls(((n * len(block), block) for n, block in enumerate(blocks)), rate, pause)

    async def recv(self):
        await asyncio.sleep(self._pause)
        pts, samples = next(self._timed, (None, None))
        if samples is None:
            self.sent.set()
            raise MediaStreamError
        frame = av.AudioFrame.from_ndarray(np.ascontiguousarray(samples[None]), "s16", "mono")
        frame.pts, frame.sample_rate, frame.time_base = pts, self._rate, Fraction(1, self._rate)
        return frame


@asynccontextmanager
async def whip(http, track, call_id=CALL_ID):
    """Publishes `track`, and yields the peer and the session's path."""
    peer = RTCPeerConnection(RTCConfiguration(iceServers=[]))
    try:
        peer.addTransceiver(track, "sendonly")
        peer.addTransceiver("video", "sendonly")  # as most WHIP clients do
        gather_only_on(peer, "127.0.0.1")
        await peer.setLocalDescription(await peer.createOffer())
        response = await http.post(
            "/whip",
            params={"call_id": call_id},
            data=peer.localDescription.sdp,
            headers={"Content-Type": "application/sdp"},
        )
        answer = await response.text()
        assert response.status == 201, answer
        assert set(re.findall(r"a=candidate:(?:\S+ ){4}(\S+)", answer)) == {"127.0.0.1"}
        assert re.findall(r"a=(recvonly|inactive)", answer) == ["recvonly", "inactive"]
        await peer.setRemoteDescription(RTCSessionDescription(answer, "answer"))
        yield peer, response.headers["Location"]
    finally:
        await peer.close()
