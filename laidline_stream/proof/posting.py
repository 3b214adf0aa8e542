"""HTTP for questions, on one thread of its own, so that no reader waits on a socket."""

import asyncio
import atexit
import os
import threading
from collections.abc import Coroutine
from concurrent.futures import Future
from functools import cache
from typing import Any

import aiohttp

ANSWER_SECONDS = 5.0
MAX_ANSWER_BYTES = 1 << 16

_CONNECTIONS_AN_ISSUER = 64


class Poster:
    def __init__(self) -> None:
        self._loop = asyncio.new_event_loop()
        self._session: aiohttp.ClientSession | None = None
        threading.Thread(target=self._loop.run_forever, name="laidline-asking", daemon=True).start()
        atexit.register(self._close, os.getpid())

    def start[T](self, work: Coroutine[Any, Any, T]) -> Future[T]:
        return asyncio.run_coroutine_threadsafe(work, self._loop)

    async def post(self, url: str, query: dict[str, str], body: bytes) -> tuple[int, bytes]:
        """The status and the start of the reply. Raises `TimeoutError` or `ConnectionError`."""
        self._session = self._session or aiohttp.ClientSession(
            connector=aiohttp.TCPConnector(limit=0, limit_per_host=_CONNECTIONS_AN_ISSUER),
            cookie_jar=aiohttp.DummyCookieJar(),
            auto_decompress=False,
            skip_auto_headers=["Accept-Encoding"],
        )
        try:
            async with (
                asyncio.timeout(ANSWER_SECONDS),
                self._session.post(url, params=query, data=body, allow_redirects=False) as reply,
            ):
                data = b""
                while more := await reply.content.read(MAX_ANSWER_BYTES - len(data)):
                    data += more
                return reply.status, data
        except aiohttp.ClientSSLError:
            raise ConnectionError("has no TLS certificate that this machine trusts") from None
        except aiohttp.ClientError, ValueError:
            raise ConnectionError("could not be reached") from None

    def _close(self, pid: int) -> None:
        if self._session and pid == os.getpid():
            self.start(self._session.close()).result()


@cache
def poster(pid: int) -> Poster:
    """One for each process, since a fork leaves its thread behind."""
    return Poster()
