"""Reads a UDP socket's waiting datagrams into arrays, with no Python object for each.

Linux hands over many in one system call, with the time at which each arrived.
"""

import contextlib
import ctypes
import functools
import socket
import struct
import sys
import threading
import time
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from laidline_stream.base.arrays import Bits
from laidline_stream.base.jit import kernel

IS_BATCHED = sys.platform == "linux"
LARGEST = 65535
# The columns of `Batch.rows`. The time is in microseconds of `time.monotonic`.
SIZE, ARRIVAL, SENDER = range(3)
COLUMNS = SENDER + 4

_SOCKET_ADDRESS = struct.Struct("4q")  # Linux's sockaddr_in or sockaddr_in6, padded
_FAMILY = struct.Struct("H")
_IPV4, _IPV6 = struct.Struct("!2xH4s24x"), struct.Struct("!2xH4x16s8x")
_SCOPE = struct.Struct("24xI4x")


class Batch(NamedTuple):
    data: Bits  # the datagrams, end to end
    rows: NDArray[np.int64]


def joined(batches: list[Batch]) -> Batch:
    if len(batches) == 1:
        return batches[0]
    data, rows = zip(*batches, strict=True)
    return Batch(np.concatenate(data), np.concatenate(rows))


def sender_of(*columns: int) -> tuple[Any, ...]:
    """From a row's SENDER columns, the address that `recvfrom` would give."""
    packed = _SOCKET_ADDRESS.pack(*columns)
    if _FAMILY.unpack_from(packed)[0] == socket.AF_INET:
        port, host = _IPV4.unpack(packed)
        return socket.inet_ntop(socket.AF_INET, host), port
    port, host = _IPV6.unpack(packed)
    return socket.inet_ntop(socket.AF_INET6, host), port, 0, *_SCOPE.unpack(packed)


@functools.lru_cache(maxsize=8192)
def _columns_of(host: str, port: int, *flow_and_scope: int) -> tuple[int, ...]:
    family, layout = (socket.AF_INET6, _IPV6) if flow_and_scope else (socket.AF_INET, _IPV4)
    packed = bytearray(layout.pack(port, socket.inet_pton(family, host.partition("%")[0])))
    _FAMILY.pack_into(packed, 0, family)
    if flow_and_scope:
        struct.pack_into("I", packed, 24, flow_and_scope[1])
    return _SOCKET_ADDRESS.unpack(packed)


def receive(sock: socket.socket, most: int) -> list[tuple[bytes, Any]]:
    """The datagrams that are waiting, up to `most`, each with its sender."""
    received = []
    read = sock.recvfrom
    # Besides "nothing more", a connected socket reports that the far end is not listening yet.
    with contextlib.suppress(OSError):
        for _ in range(most):
            received.append(read(LARGEST))
    return received


def _read_one_by_one(sock: socket.socket, most: int) -> list[Batch]:
    if not (received := receive(sock, most)):
        return []
    now = time.monotonic_ns() // 1000
    data = np.frombuffer(bytearray().join([datagram for datagram, _ in received]), np.uint8)
    rows = [(len(datagram), now, *_columns_of(*sender)) for datagram, sender in received]
    return [Batch(data, np.array(rows, np.int64))]


# For recvmmsg(2), in the 64-bit words of its structures.
_AT_ONCE = 256
_SLOT_BYTES = LARGEST + 321  # not a power of two, or all slots would compete for the same cache
_NAME, _NAME_BYTES, _VECTOR, _VECTORS, _CONTROL, _CONTROL_BYTES, _FLAGS, _RECEIVED = range(8)
_BUFFER, _BUFFER_BYTES, _ADDRESS, _STAMP = 0, 1, 2, 6  # in the words that a header points to
_PART_BYTES = 32  # of an address, and of a control message that holds a timeval
_SO_TIMESTAMP = 29


class _Slots(threading.local):
    """Only the pages that datagrams touch take memory."""

    def __init__(self) -> None:
        self.buffers = np.empty((_AT_ONCE, _SLOT_BYTES), np.uint8)
        self.parts = parts = np.zeros((_AT_ONCE, 10), np.int64)
        self.headers = headers = np.zeros((_AT_ONCE, 8), np.int64)
        places = parts.ctypes.data + parts.strides[0] * np.arange(_AT_ONCE)
        parts[:, _BUFFER] = self.buffers.ctypes.data + _SLOT_BYTES * np.arange(_AT_ONCE)
        parts[:, _BUFFER_BYTES] = LARGEST
        for field, word in ((_VECTOR, _BUFFER), (_NAME, _ADDRESS), (_CONTROL, _STAMP)):
            headers[:, field] = places + 8 * word
        headers[:, _VECTORS], headers[:, [_NAME_BYTES, _CONTROL_BYTES]] = 1, _PART_BYTES
        self.address = ctypes.c_void_p(headers.ctypes.data)
        self.recvmmsg = ctypes.PyDLL(None).recvmmsg  # it never waits, so it keeps the GIL


@functools.cache
def _slots() -> _Slots:
    return _Slots()


@kernel
def _collect(
    buffers: Bits,
    parts: NDArray[np.int64],
    headers: NDArray[np.int64],
    count: int,
    now: int,
    lead: int,
) -> tuple[Bits, NDArray[np.int64]]:
    """Also readies the slots for the next call. Unix time is `lead` ahead of `now`."""
    rows, total = np.empty((count, COLUMNS), np.int64), 0
    for n in range(count):
        total += headers[n, _RECEIVED]
    data, start = np.empty(total, np.uint8), 0
    for n in range(count):
        size, part = headers[n, _RECEIVED], parts[n]
        source, target = buffers[n], data[start:]
        for i in range(size):
            target[i] = source[i]
        start += size
        stamp = part[_STAMP + 2] * 1_000_000 + part[_STAMP + 3] - lead
        rows[n, SIZE], rows[n, ARRIVAL] = (
            size,
            min(stamp, now) if headers[n, _CONTROL_BYTES] else now,
        )
        for i in range(COLUMNS - SENDER):
            rows[n, SENDER + i], part[_ADDRESS + i] = part[_ADDRESS + i], 0
        headers[n, _NAME_BYTES] = headers[n, _CONTROL_BYTES] = _PART_BYTES
    return data, rows


def empty_batch() -> Batch:
    """Made the way that others are, which compiles the kernel."""
    if not IS_BATCHED:
        return Batch(np.empty(0, np.uint8), np.empty((0, COLUMNS), np.int64))
    slots = _slots()
    return Batch(*_collect(slots.buffers, slots.parts, slots.headers, 0, 0, 0))


class BatchReader:
    """Of one socket that does not block."""

    def __init__(self, sock: socket.socket) -> None:
        self._sock = sock
        self._lead: int | None = None
        if IS_BATCHED:
            sock.setsockopt(socket.SOL_SOCKET, _SO_TIMESTAMP, True)

    def read(self, most: int) -> list[Batch]:
        """What is waiting, up to about `most` datagrams."""
        if not IS_BATCHED:
            return _read_one_by_one(self._sock, most)
        slots, batches = _slots(), []
        for _ in range(0, most, _AT_ONCE):
            count = slots.recvmmsg(self._sock.fileno(), slots.address, _AT_ONCE, 0, None)
            if count > 0:
                arrays = slots.buffers, slots.parts, slots.headers
                batches.append(Batch(*_collect(*arrays, count, *self._clocks())))
            if count < _AT_ONCE:
                break
        return batches

    def _clocks(self) -> tuple[int, int]:
        """Stamps are in Unix time. If that clock was set, they are late rather than early."""
        now = time.monotonic_ns() // 1000
        before, self._lead = self._lead, time.time_ns() // 1000 - now
        return now, self._lead if before is None else min(before, self._lead)
