"""A SIP client that does only as it is told, and the bodies that an SBC would send."""

import asyncio
import secrets
import socket

from laidline_stream.audio.pcm import to_int16
from laidline_stream.rtp.sdp import parse_sdp
from laidline_stream.rtp.sender import packetize
from laidline_stream.sip import SipFramer
from laidline_stream.sip.writing import write_response

BOT, CALLER, AGENT = (f"sip:{name}@example.com" for name in ("bot", "caller", "agent"))
MULTIPART = "multipart/mixed;boundary=part"


def audio(label, direction="sendonly", formats="0", profile="RTP/AVP", more="", port=4000):
    return f"m=audio {port} {profile} {formats}\r\na=label:{label}\r\na={direction}\r\n{more}"


def sdp(*sections):
    head = "v=0\r\no=- 1 1 IN IP4 127.0.0.1\r\ns=-\r\nc=IN IP4 127.0.0.1\r\nt=0 0\r\n"
    return head + "".join(sections or (audio(1), audio(2)))


def recording(inner, mode="complete"):
    return (
        '<?xml version="1.0" encoding="UTF-8"?>\r\n'
        '<recording xmlns="urn:ietf:params:xml:ns:recording:1">'
        f"<datamode>{mode}</datamode>{inner}</recording>"
    )


def sends(party, *labels):
    streams = "".join(f"<send>s{label}</send>" for label in labels)
    return (
        f'<participant participant_id="{party}"><nameID aor="{party}"/></participant>'
        f'<participantstreamassoc participant_id="{party}">{streams}</participantstreamassoc>'
    )


def metadata(*parties, call_id="original", session="c"):
    """The parties send labels 1, 2 and so on."""
    inner = f'<session session_id="{session}"><sipSessionID>{call_id}</sipSessionID></session>'
    for n, party in enumerate(parties or (BOT, CALLER), 1):
        inner += f'<stream stream_id="s{n}" session_id="{session}"><label>{n}</label></stream>'
        inner += sends(party, n)
    return recording(inner)


def multipart(offer=None, xml=None):
    return (
        f"--part\r\nContent-Type: application/sdp\r\n\r\n{offer or sdp()}\r\n"
        "--part\r\nContent-Type: application/rs-metadata+xml\r\n"
        f"Content-Disposition: recording-session\r\n\r\n{xml or metadata()}\r\n--part--\r\n"
    )


def request(method="INVITE", body="", uri="sip:recorder@127.0.0.1", **headers):
    """A header's underscores become hyphens, and None leaves it out."""
    kinds = {"-": MULTIPART, "<": "application/rs-metadata+xml"}
    usual = {
        "Via": f"SIP/2.0/UDP sbc.invalid;branch=z9hG4bK{secrets.token_hex(4)};rport",
        "From": '"SBC" <sip:sbc@example.com;user=ip>;tag=theirs',
        "To": "<sip:recorder@127.0.0.1>",
        "Call_ID": "recording",
        "CSeq": f"1 {method}",
        "Contact": "<sip:sbc@sbc.invalid>;+sip.src",
        "Content_Type": kinds.get(body[0], "application/sdp") if body else None,
        "Content_Length": len(body.encode()),
    }
    lines = [f"{k.replace('_', '-')}: {v}" for k, v in (usual | headers).items() if v is not None]
    return "\r\n".join([f"{method} {uri} SIP/2.0", *lines, "", body]).encode()


def media(response):
    return parse_sdp(response.body.decode())


def packets(speech, *codec, **options):
    return list(packetize(to_int16(speech), *codec, **options))


async def play(port, datagrams):
    """From a new port each time, as an SBC may after any re-INVITE."""
    with socket.socket(type=socket.SOCK_DGRAM) as sock:
        for n, datagram in enumerate(datagrams):
            sock.sendto(datagram, ("127.0.0.1", port))
            if n % 50 == 49:
                await asyncio.sleep(0.005)


class Client(asyncio.Protocol, asyncio.DatagramProtocol):
    """One dialog. `headers` go into each request."""

    def __init__(self):
        self.heard, self.closed = asyncio.Queue(), asyncio.Event()
        self.headers = {"Call_ID": secrets.token_hex(4)}
        self.number = 0
        self._framer = SipFramer()

    @classmethod
    async def connect(cls, port, kind, **options):
        loop, where = asyncio.get_running_loop(), ("127.0.0.1", port)
        if kind == "UDP":
            _, client = await loop.create_datagram_endpoint(cls, remote_addr=where, **options)
        else:
            _, client = await loop.create_connection(cls, *where, **options)
        client.send = client.transport.sendto if kind == "UDP" else client.transport.write
        return client

    def connection_made(self, transport):
        self.transport, self.close = transport, transport.close

    def connection_lost(self, error):
        self.closed.set()

    def data_received(self, data, sender=None):
        for message in self._framer.feed(data):
            self.heard.put_nowait(message)

    datagram_received = data_received

    async def next(self, wanted=lambda message: message.status != 100):
        async with asyncio.timeout(30):
            while not wanted(message := await self.heard.get()):
                pass
        return message

    async def asked(self, method):
        return await self.next(lambda message: message.method == method)

    def write(self, method, body="", **headers):
        self.number += method not in ("ACK", "CANCEL")
        return request(method, body, **{"CSeq": f"{self.number} {method}"} | self.headers | headers)

    async def ask(self, method, body="", answer="", **headers):
        """Returns the final response, having acknowledged an INVITE's with `answer`."""
        self.send(self.write(method, body, **headers))
        reply = await self.next(lambda m: m.status >= 200 and m.cseq == (self.number, method))
        if method == "INVITE":
            self.send(self.write("ACK", answer, To=reply.header("to")))
            if reply.status == 200:
                self.headers["To"] = reply.header("to")
        return reply

    async def record(self, offer=None, xml=None, **headers):
        """Returns the port of each stream."""
        reply = await self.ask("INVITE", multipart(offer, xml), Require="siprec", **headers)
        assert reply.status == 200, reply.header("warning")
        return [section.port for section in media(reply)]

    def respond(self, asked, status, headers=(), body=""):
        self.send(write_response(asked, ("127.0.0.1", 0), status, "", headers, body))
