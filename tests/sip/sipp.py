"""SIPp as a SIPREC client, behind a line that loses datagrams.

SIPp plays only one audio stream a call, so the line also sends each call's two.
"""

import asyncio
import random
import socket
import time
from pathlib import Path

from laidline_stream.sip import parse_message
from sip.client import AGENT, CALLER, media, packets, request
from support import mark, need_program, set_clock, speech

SCENARIO = Path(__file__).with_name("siprec.xml")
_VOICES = 4  # of bots, and of people


class Voices:
    """In turn, a call's caller is a bot, its agent is, both are, or neither."""

    def __init__(self, seconds=10):
        set_clock()
        self.seconds = seconds
        talk = [speech(8000, seconds, n) for n in range(_VOICES)]
        self._people = [(packets(voice), ("unmarked", None)) for voice in talk]
        self._bots = [(packets(mark(v, id=n)), ("verified", n)) for n, v in enumerate(talk)]

    def of(self, call):
        """Each party's packets, and the verdict and id that they should get."""
        return {
            party: (self._bots if call >> n & 1 else self._people)[(call // 4 + n) % _VOICES]
            for n, party in enumerate((CALLER, AGENT))
        }

    def expected(self, calls):
        return {
            (f"call-{n}", party): verdict
            for n in calls
            for party, (_, verdict) in self.of(n).items()
        }

    async def play(self, call, ports, speed=1):
        """A tenth of a second at a time."""
        legs = [datagrams for datagrams, _ in self.of(call).values()]
        with socket.socket(type=socket.SOCK_DGRAM) as sock:
            start = time.monotonic()
            for at in range(0, 50 * self.seconds, 5):
                await asyncio.sleep(start + at / 50 / speed - time.monotonic())
                for port, datagrams in zip(ports, legs, strict=True):
                    for datagram in datagrams[at : at + 5]:
                        sock.sendto(datagram, ("127.0.0.1", port))


class Line(asyncio.DatagramProtocol):
    def __init__(self, port, talk, loss):
        self.lost = self.carried = self.most_at_once = 0
        self.talks = {}
        self._server, self._talk, self._loss = ("127.0.0.1", port), talk, loss
        self._random = random.Random(1)

    def connection_made(self, transport):
        self._send = transport.sendto

    def datagram_received(self, data, sender):
        if sender != self._server:
            self._sipp = sender
        self.carried += 1
        if self._random.random() < self._loss:
            self.lost += 1
        elif sender != self._server:
            self._send(data, self._server)
        else:
            self._send(data, self._sipp)
            if (reply := parse_message(data)).body and reply.call_id not in self.talks:
                self.talks[reply.call_id] = asyncio.create_task(self._play(reply))
                talking = sum(not talk.done() for talk in self.talks.values())
                self.most_at_once = max(self.most_at_once, talking)

    async def _play(self, reply):
        method = await self._talk(int(reply.call_id), [section.port for section in media(reply)])
        names = {"From": reply.header("to"), "To": reply.header("from"), "Call_ID": reply.call_id}
        self._send(request(method, **names), self._sipp)


async def run(port, voices, calls, at_once, *, vanishing=0.0, loss=0.0, speed=1):
    """Returns the line, once SIPp has finished every call well. They count from 1."""
    gone = set(random.Random(2).sample(range(1, calls + 1), round(vanishing * calls)))

    async def talk(call, ports):
        await voices.play(call, ports, speed)
        return "MESSAGE" if call in gone else "INFO"

    transport, line = await asyncio.get_running_loop().create_datagram_endpoint(
        lambda: Line(port, talk, loss), ("127.0.0.1", 0)
    )
    patience = 120 + 4 * calls / at_once * voices.seconds / speed
    command = [
        *(need_program("sipp", "sip-tester"), "-sf", SCENARIO, "-nostdin", "-nd", "-cid_str", "%u"),
        *("-i", "127.0.0.1", "-mi", "127.0.0.1", "-ci", "127.0.0.1"),
        *("-m", calls, "-l", at_once, "-r", 50, "-timeout", f"{patience:.0f}s", "-timeout_error"),
        f"127.0.0.1:{transport.get_extra_info('sockname')[1]}",
    ]
    sipp = await asyncio.create_subprocess_exec(
        *map(str, command), stdout=asyncio.subprocess.PIPE, stderr=asyncio.subprocess.STDOUT
    )
    try:
        output = (await sipp.communicate())[0].decode()
        assert sipp.returncode == 0, output[-4000:]
    finally:
        transport.close()
        if sipp.returncode is None:
            sipp.kill()
    return line
