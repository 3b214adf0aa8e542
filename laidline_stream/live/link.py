"""What the server and a worker say to each other: pickles, on sockets that only they hold."""

import asyncio
import io
import pickle
import socket
import struct
from collections.abc import Callable
from typing import Any, NamedTuple

from laidline_stream.live.jobs import Job
from laidline_stream.payload.keys import Key
from laidline_stream.reading.scorer import Outcome, Portion
from laidline_stream.system.sockets import receive_sockets, send_sockets

_HEAD = struct.Struct("QQ")  # the pickle's length, and the number of sockets in it

# To a worker.


class Keys(NamedTuple):
    keys: list[Key]


class Round(NamedTuple):
    """Audio that the server has read itself."""

    portions: list[Portion]


class Start(NamedTuple):
    job: int
    work: Job[Any]
    name: str
    resumed: dict[int, Portion]  # by the job's own number for each stream
    first_stream: int


class Order(NamedTuple):
    job: int
    method: Callable[..., object]
    args: tuple[Any, ...]
    named: dict[str, Any]


class Steer(NamedTuple):
    """The server has closed or failed a job's stream."""

    job: int
    stream: int
    portion: Portion


class Cancel(NamedTuple):
    job: int


# From a worker. Reports are many, so their notes are plain tuples, which unpickle faster.


class Reply(NamedTuple):
    """A `Round` gets one for each batch of its portions."""

    outcomes: list[Outcome]
    cpu_seconds: float  # since the worker became ready


class Report(NamedTuple):
    notes: list[tuple[int, str, tuple[Any, ...]]]  # a job, its posting's method, and arguments
    is_whole: bool  # it has every job's latest news, not only what was urgent
    cpu_seconds: float


class Link:
    """`carrier` is a second socket pair, for datagrams that carry descriptors."""

    def __init__(
        self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter, carrier: socket.socket
    ) -> None:
        self._reader, self._writer, self._carrier = reader, writer, carrier
        carrier.setblocking(False)

    def send(self, message: object) -> None:
        self._write(pickle.dumps(message, pickle.HIGHEST_PROTOCOL), 0)

    def send_with_sockets(self, message: object) -> None:
        """Raises `OSError` if they cannot be passed just now."""
        pickler = _SocketPickler(data := io.BytesIO())
        pickler.dump(message)
        send_sockets(self._carrier, pickler.sockets)
        self._write(data.getvalue(), len(pickler.sockets))

    async def receive(self) -> Any:
        size, count = _HEAD.unpack(await self._reader.readexactly(_HEAD.size))
        data = await self._reader.readexactly(size)
        if not count:
            return pickle.loads(data)
        return _SocketUnpickler(data, receive_sockets(self._carrier, count)).load()

    def abort(self) -> None:
        self._writer.transport.abort()

    def close(self) -> None:
        self._writer.close()
        self._carrier.close()

    def _write(self, data: bytes, sockets: int) -> None:
        if not self._writer.is_closing():
            self._writer.write(_HEAD.pack(len(data), sockets) + data)


class _SocketPickler(pickle.Pickler):
    def __init__(self, file: io.BytesIO) -> None:
        super().__init__(file, pickle.HIGHEST_PROTOCOL)
        self.sockets: list[socket.socket] = []

    def persistent_id(self, value: object) -> int | None:
        if not isinstance(value, socket.socket):
            return None
        self.sockets.append(value)
        return len(self.sockets) - 1


class _SocketUnpickler(pickle.Unpickler):
    def __init__(self, data: bytes, sockets: list[socket.socket]) -> None:
        super().__init__(io.BytesIO(data))
        self._sockets = sockets

    def persistent_load(self, number: int) -> socket.socket | None:
        """None if the descriptor did not arrive, which fails that job alone."""
        return self._sockets[number] if number < len(self._sockets) else None
