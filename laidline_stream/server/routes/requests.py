"""Small readings of a request that several routes need."""

import asyncio

from aiohttp import web

from laidline_stream.base.errors import LaidlineError
from laidline_stream.server.calls import MAX_ID_CHARS

MAX_BODY_BYTES = 256 << 10  # of everything but an upload

_BODY_SECONDS = 10


async def body_text(request: web.Request) -> str:
    async with asyncio.timeout(_BODY_SECONDS):
        return (await request.read()).decode("utf-8-sig", errors="replace")


def checked_call_id(value: object) -> str:
    if not isinstance(value, str) or not 0 < len(value) <= MAX_ID_CHARS:
        raise LaidlineError(f"call_id must be a string of 1 to {MAX_ID_CHARS} characters")
    return value


def local_host(request: web.Request) -> str:
    """Our address, as this client reached it."""
    return str(request.get_extra_info("sockname", ("127.0.0.1",))[0])
