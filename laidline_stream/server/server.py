"""Opens the listeners, and closes everything in the order that loses no summary."""

import asyncio
import os
from collections.abc import Awaitable, Callable, Iterable
from contextlib import AsyncExitStack, suppress
from dataclasses import replace
from typing import Self, Unpack

from aiohttp import web

from laidline_stream.base.addresses import address
from laidline_stream.base.errors import LaidlineError
from laidline_stream.net import udp
from laidline_stream.net.allow import AllowList
from laidline_stream.payload.keys import Key, Keyring
from laidline_stream.server.access import is_loopback
from laidline_stream.server.app import build_app
from laidline_stream.server.gateways.audiosocket import AudioSocket
from laidline_stream.server.hub import Hub
from laidline_stream.server.routes.registration import run_counted
from laidline_stream.server.settings import Address, Settings
from laidline_stream.server.webhooks import Webhook
from laidline_stream.sources.rtp import RtpSource
from laidline_stream.streams import ReadingOptions

_BACKLOG = 1024
_LAST_READS_SECONDS = 0.2  # for audio that is already on its way when we stop


async def _numeric(where: Address | None) -> Address | None:
    return where and (await udp.resolve(*where))[1][:2]


class Server:
    """Use as `async with`. Leaving it ends every call, and sends each summary out first."""

    def __init__(
        self,
        settings: Settings,
        load_keys: Callable[[], Iterable[Key]] = tuple,
        **options: Unpack[ReadingOptions],
    ) -> None:
        self.urls: dict[str, str] = {}  # by listener, with the ports that were bound
        self._load_keys = load_keys
        self._keyring = Keyring(load_keys())
        self._allow = AllowList(settings.allow)
        self.hub = Hub(settings, self._keyring, **options)

    def reload_keys(self) -> None:
        """Calls in progress use the new keys at once. If one file is bad, the old keys stay."""
        try:
            self._keyring.replace(self._load_keys())
        except OSError as error:
            raise LaidlineError(f"{error.filename}: {error.strerror}") from None

    async def __aenter__(self) -> Self:
        hub = self.hub
        hub.settings = settings = await self._checked(hub.settings)
        hooks = [Webhook(url, settings.webhook_secret, hub.metrics) for url in settings.webhooks]
        async with AsyncExitStack() as stack:  # unwound in reverse
            for hook in hooks:
                hub.sinks.append((await stack.enter_async_context(hook)).send)
            runner = web.AppRunner(
                build_app(hub, self.reload_keys),
                access_log=None,  # URLs may hold the token
                keepalive_timeout=settings.idle_seconds,
                shutdown_timeout=1,
            )
            await runner.setup()
            stack.push_async_callback(runner.cleanup)
            stack.callback(hub.feed.close)
            await stack.enter_async_context(hub.pipeline)
            stack.callback(asyncio.create_task(hub.end_idle_calls()).cancel)
            await self._listen(runner, stack)
            stack.push_async_callback(self._end_calls)
            self._stack = stack.pop_all()
        return self

    async def __aexit__(self, *exception: object) -> None:
        await self._stack.aclose()

    async def drain(self, seconds: float) -> None:
        """Refuse new calls, and wait for those in progress to end by themselves."""
        self.hub.draining = True
        with suppress(TimeoutError):
            async with asyncio.timeout(seconds):
                while self.hub.active:  # noqa: ASYNC110 (once, at exit)
                    await asyncio.sleep(0.05)

    async def _checked(self, settings: Settings) -> Settings:
        names = ("http", "rtp", "audiosocket")
        http, rtp, audiosocket = [await _numeric(getattr(settings, name)) for name in names]
        if http and not (is_loopback(http[0]) or settings.token or settings.twilio_token):
            raise LaidlineError(
                f"{http[0]} is not a loopback address, so HTTP needs a token: "
                "set LAIDLINE_TOKEN or give --token-file"
            )
        for where in filter(None, (rtp, audiosocket)):
            self._allow.require_for(where[0])
        return replace(settings, http=http, rtp=rtp, audiosocket=audiosocket)

    async def _listen(self, runner: web.AppRunner, stack: AsyncExitStack) -> None:
        hub, settings = self.hub, self.hub.settings
        if settings.http:
            site = web.TCPSite(runner, *settings.http, ssl_context=settings.tls, backlog=_BACKLOG)
            await _bound(site.start(), settings.http)
            scheme = "https" if settings.tls else "http"
            self.urls["http"] = f"{scheme}://{address(*runner.addresses[0][:2])}"
        if settings.audiosocket:
            serve = AudioSocket(hub, self._allow).serve
            starting = asyncio.start_server(serve, *settings.audiosocket, backlog=_BACKLOG)
            server = await _bound(starting, settings.audiosocket)
            stack.callback(server.close)
            where = server.sockets[0].getsockname()[:2]
            self.urls["audiosocket"] = f"audiosocket://{address(*where)}"
        if settings.rtp:
            source = RtpSource(
                *settings.rtp,
                options=settings.rtp_options,
                allow=settings.allow,
                max_streams=2 * settings.max_calls,  # the hub refuses first, and counts it
                idle_seconds=settings.idle_seconds,
            )
            self.urls["rtp"] = f"rtp://{address(*await source.bind())}"
            stack.push_async_callback(asyncio.wait, [asyncio.create_task(run_counted(source, hub))])
            stack.callback(source.stop)

    async def _end_calls(self) -> None:
        await asyncio.sleep(_LAST_READS_SECONDS)
        self.hub.draining = True
        await self.hub.end_calls(self.hub.calls, "the server is shutting down")


async def _bound[T](starting: Awaitable[T], where: Address) -> T:
    try:
        return await starting
    except OSError as error:
        cause = os.strerror(error.errno) if error.errno else error
        raise LaidlineError(f"cannot listen on TCP {address(*where)}: {cause}") from None
