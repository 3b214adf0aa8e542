"""Waiting for sockets and pipes. Windows' default event loop can watch neither."""

import asyncio
import os
import select
import socket
import stat
import sys
import threading
from collections.abc import Callable
from concurrent.futures import Future

_POLL_SECONDS = 0.005

_polls: dict[socket.socket, asyncio.TimerHandle] = {}


def watch[*Args](sock: socket.socket, read: Callable[[*Args], object], *args: *Args) -> None:
    """Call `read` when the socket may have something, until `unwatch`."""
    loop = asyncio.get_running_loop()

    def poll() -> None:
        _polls[sock] = loop.call_later(_POLL_SECONDS, poll)
        read(*args)

    try:
        loop.add_reader(sock, read, *args)
    except NotImplementedError:
        unwatch(sock)
        _polls[sock] = loop.call_later(_POLL_SECONDS, poll)


def unwatch(sock: socket.socket) -> None:
    try:
        asyncio.get_running_loop().remove_reader(sock)
    except NotImplementedError:
        if timer := _polls.pop(sock, None):
            timer.cancel()


class Pipe:
    """Reads a descriptor that may block. A read that gives up waiting loses nothing."""

    def __init__(self, fd: int) -> None:
        self._fd = fd
        self._reading: Future[bytes] | None = None

    async def read(self, size: int) -> bytes:
        loop, readable = asyncio.get_running_loop(), asyncio.Event()
        try:
            # A regular file never blocks, and macOS never calls it readable at its end.
            if stat.S_ISREG(os.fstat(self._fd).st_mode):
                await asyncio.sleep(0)
                return os.read(self._fd, size)
            loop.add_reader(self._fd, readable.set)
        except OSError, NotImplementedError:  # such as /dev/null, and anything on Windows
            await asyncio.shield(asyncio.wrap_future(self._on_thread(size)))
            return self._result()
        try:
            await readable.wait()
        finally:
            loop.remove_reader(self._fd)
        return os.read(self._fd, size)

    def read_within(self, seconds: float, size: int) -> bytes | None:
        """For a thread. Returns None if nothing has come by then."""
        if sys.platform == "win32":
            try:
                self._on_thread(size).exception(seconds)
            except TimeoutError:
                return None
            return self._result()
        return os.read(self._fd, size) if select.select([self._fd], [], [], seconds)[0] else None

    def _on_thread(self, size: int) -> Future[bytes]:
        def read(reading: Future[bytes]) -> None:
            try:
                reading.set_result(os.read(self._fd, size))
            except OSError as error:
                reading.set_exception(error)

        if not self._reading:
            self._reading = Future()
            # Not a pool's thread, which Python would wait for at exit.
            threading.Thread(target=read, args=[self._reading], daemon=True).start()
        return self._reading

    def _result(self) -> bytes:
        reading, self._reading = self._reading, None
        assert reading
        return reading.result()
