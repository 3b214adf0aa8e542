"""A worker process: it scores the rounds that the server sends, and holds no network socket.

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

import numpy as np

from laidline_stream.base.events import Event
from laidline_stream.payload.keys import Key
from laidline_stream.reading.stream import Audio, Gap
from laidline_stream.reading.warmup import warm_reading
from laidline_stream.streams import Inlet, Round, StreamSet

LENGTH = struct.Struct("Q")

# Tuples and bytes, because the server pickles these ten times a second for every call.
Item = tuple[bytes, int] | Gap  # float32 samples, and their rate
Part = tuple[str, str | None, list[Item]]  # stream, call id


class Request(NamedTuple):
    keys: list[Key] | None  # if they have changed
    parts: list[Part]
    ending: dict[str, str | None]  # by stream, why it was undecodable


class Reply(NamedTuple):
    events: list[Event]
    progress: dict[str, tuple[float, ...]]
    cpu_seconds: float


def framed(message: object) -> bytes:
    data = pickle.dumps(message, pickle.HIGHEST_PROTOCOL)
    return LENGTH.pack(len(data)) + data


def _unpacked(item: Item) -> Audio | Gap:
    if isinstance(item, Gap):
        return item
    return Audio(np.frombuffer(item[0], np.float32).copy(), item[1])


def _score(request: Request, streams: StreamSet, inlets: dict[str, Inlet]) -> Reply:
    started, taken = time.process_time(), Round()
    if request.keys is not None:
        streams.keyring.replace(request.keys)
    for name, call_id, items in request.parts:
        if name not in inlets:
            inlets[name] = Inlet(streams, name, call_id)
        inlets[name].call_id = call_id
        taken.work.append((inlets[name], list(map(_unpacked, items))))
    for name, cause in request.ending.items():
        inlets[name].undecodable_cause = cause
        taken.ending.append(inlets.pop(name))
    events = taken.run()
    progress = {name: tuple(inlets[name].progress) for name, *_ in request.parts if name in inlets}
    return Reply(events, progress, time.process_time() - started)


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
        streams, inlets = StreamSet(**receive()), dict[str, Inlet]()
        warm_reading(streams.carriers)
        link.sendall(framed("ready"))
        while True:
            link.sendall(framed(_score(receive(), streams, inlets)))
