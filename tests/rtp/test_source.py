import asyncio
import socket
import sys

import pytest

from laidline_stream import LaidlineError, listen
from laidline_stream.net import udp
from laidline_stream.rtp.sender import packetize
from laidline_stream.sources.rtp import RtpSource
from rtp_support import int16, rtcp
from support import speech


@pytest.fixture(scope="module")
def call():
    return list(packetize(int16(speech(8000, 8))))


def send(datagrams, address):
    with socket.socket(socket.AF_INET, socket.SOCK_DGRAM) as sock:
        for datagram in datagrams:
            sock.sendto(datagram, address)


async def summaries(source, count=None):
    """Until `count` streams have ended by themselves; with none, what has arrived so far."""
    found = []
    async with asyncio.timeout(120):
        if count is None:
            source.stop()
        async for event in listen(source, carrier="ripple"):
            found.append(event)
            if len(found) == count:
                source.stop()
    return found


@pytest.mark.parametrize("ending", ["bye", "idle"])
async def test_a_stream_ends_by_itself(call, ending):
    source = RtpSource(idle_seconds=0.1 if ending == "idle" else 1000)
    send(call + [rtcp(1, bye=True)] * (ending == "bye"), await source.bind())
    [summary] = await summaries(source, 1)
    assert (summary.verdict, summary.t) == ("unmarked", 8)


async def test_senders_not_allowed_are_counted_and_ignored(call, caplog):
    source = RtpSource(allow=["127.0.0.2"])
    send(call, await source.bind())
    assert await summaries(source) == []
    assert "--allow" in caplog.text
    assert "of 400 datagrams, 400 refused" in caplog.text


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux counts a socket's drops")
async def test_an_overflowed_socket_is_not_unmarked(call, monkeypatch):
    monkeypatch.setattr(udp, "_RECEIVE_BUFFER_BYTES", 50_000)
    source = RtpSource()
    send(call, await source.bind())
    [summary] = await summaries(source)
    assert source.counts.overflowed + source.counts.datagrams == 400
    assert (summary.verdict, "receive buffer" in summary.cause) == ("undecodable", True)


async def test_a_port_in_use_is_named():
    first = RtpSource()
    host, port = await first.bind()
    with pytest.raises(LaidlineError, match=f"{host}:{port}: Address already in use"):
        await RtpSource(host, port).bind()
    first.close()
