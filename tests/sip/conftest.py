from contextlib import AsyncExitStack, closing

import pytest

from server.conftest import ANY_PORT, _an_empty_ledger, start  # noqa: F401
from sip.client import Client
from support import mark, set_clock, speech


@pytest.fixture(scope="session")
def person():
    return speech(8000, 9)


@pytest.fixture(scope="module")  # a mark grows old
def bot():
    set_clock()
    return mark(speech(8000, 9, 1))


@pytest.fixture
async def recorder(start):  # noqa: F811
    """Starts a server with SIP. `await running.client()` connects to it."""
    async with AsyncExitStack() as stack:

        async def recorder(**settings):
            running = await start(**{"sip": ANY_PORT, "rtp": None, "audiosocket": None, **settings})

            async def client(kind="UDP", **options):
                port = int(running.urls["sips" if kind == "TLS" else "sip"].rpartition(":")[2])
                return stack.enter_context(closing(await Client.connect(port, kind, **options)))

            running.client = client
            return running

        yield recorder
