import asyncio
import socket
from contextlib import suppress

from laidline_stream.net import udp


async def test_a_trickle_is_left_to_the_polls_and_a_burst_after_a_pause_is_not():
    heard = []

    def drain():
        before = len(heard)
        with suppress(BlockingIOError):
            while True:
                heard.append(sock.recv(9))
        return len(heard) - before

    with udp.open_socket(socket.AF_INET) as sock, socket.socket(type=sock.type) as sender:
        sock.bind(("127.0.0.1", 0))
        sender.connect(sock.getsockname())
        reads = udp.BatchedReads(sock, drain)
        for count in range(1, 6):
            sender.send(b"trickle")
            if count > 3:
                await asyncio.sleep(0.05)
                assert len(heard) == count - 1
            reads.poll()
            assert len(heard) == count
        reads.poll()
        sender.send(b"burst")
        async with asyncio.timeout(60):
            while b"burst" not in heard:  # noqa: ASYNC110
                await asyncio.sleep(0.01)
        reads.stop()
