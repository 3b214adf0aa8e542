"""A worker process: it scores the rounds that the server sends, and listens on no socket.

Messages are pickles, on a socket pair that only the two processes hold.
"""

import pickle
import signal
import socket
import struct
import sys
import time
from contextlib import suppress
from typing import Any, NamedTuple

from laidline_stream.payload.keys import Key
from laidline_stream.reading.scorer import Outcome, Portion
from laidline_stream.reading.warmup import warm_reading
from laidline_stream.streams import StreamSet

LENGTH = struct.Struct("Q")


class Request(NamedTuple):
    keys: list[Key] | None  # if they have changed
    portions: list[Portion]


class Reply(NamedTuple):
    """A request gets one for each batch of its portions."""

    outcomes: list[Outcome]
    cpu_seconds: float


def framed(message: object) -> bytes:
    data = pickle.dumps(message, pickle.HIGHEST_PROTOCOL)
    return LENGTH.pack(len(data)) + data


def main() -> None:
    # A terminal or a service manager signals every process, and draining still needs us.
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, signal.SIG_IGN)
    link = socket.socket(fileno=sys.stdin.fileno())
    incoming = link.makefile("rb")

    def receive() -> Any:
        incoming.read(LENGTH.size)
        return pickle.load(incoming)

    with suppress(EOFError, pickle.UnpicklingError, ConnectionError):  # the server has gone
        scorer = StreamSet(**receive()).scorer
        warm_reading(scorer.settings.carriers)
        link.sendall(framed("ready"))
        spent = time.process_time()
        while True:
            keys, portions = receive()
            if keys is not None:
                scorer.settings.keyring.replace(keys)
            for outcomes in scorer.score(portions):
                before, spent = spent, time.process_time()
                link.sendall(framed(Reply(outcomes, spent - before)))
