"""Opens the listeners, and closes everything in the order that loses no summary."""

import asyncio
from collections.abc import Callable, Iterable
from contextlib import AsyncExitStack, suppress
from dataclasses import replace
from pathlib import Path
from typing import Any, Self, Unpack

from aiohttp import web

from laidline_stream.base.addresses import address, is_loopback
from laidline_stream.base.errors import LaidlineError
from laidline_stream.integrations.voice import warm_carrier
from laidline_stream.ledger.threads import off_loop
from laidline_stream.live.jobs import route_fault
from laidline_stream.net import udp
from laidline_stream.net.allow import AllowList
from laidline_stream.payload.keys import Key, Keyring
from laidline_stream.server.app import build_app
from laidline_stream.server.gateways.audiosocket import AudioSocket
from laidline_stream.server.hub import Hub
from laidline_stream.server.logs import HttpLog
from laidline_stream.server.settings import Address, Settings
from laidline_stream.server.shared_port import SharedPort
from laidline_stream.server.sip.recorder import Recorder
from laidline_stream.server.webhooks import Webhook
from laidline_stream.sources.rtp import RtpSource, warm_sockets
from laidline_stream.streams import ReadingOptions

_ORDER = ("http", "audiosocket", "rtp", "sip", "sips")
_LAST_READS_SECONDS = 0.2  # for audio that is already on its way when we stop


async def _numeric(where: Address | None) -> Address | None:
    return where and (await udp.resolve(*where))[1][:2]


def _mark_keys(paths: Iterable[Path]) -> dict[int, Key]:
    """By issuer, since that is how a request names one."""
    keys: dict[int, Key] = {}
    for path in paths:
        key = Key.load(path)
        if keys.setdefault(key.issuer, key) != key:
            raise LaidlineError(
                f"{path}: a second --mark-key for issuer {key.issuer}; pass an old key as --key"
            )
    return keys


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
        mark_keys = _mark_keys(settings.mark_keys)
        self._keyring = Keyring([*load_keys(), *mark_keys.values()])
        self._allow = AllowList(settings.allow)
        self.hub = Hub(settings, self._keyring, **options)
        self.hub.mark_keys = mark_keys

    def reload_keys(self) -> None:
        """Calls in progress use the new keys at once. If one file is bad, the old keys stay."""
        try:
            mark_keys = _mark_keys(self.hub.settings.mark_keys)
            self._keyring.replace([*self._load_keys(), *mark_keys.values()])
            self.hub.mark_keys = mark_keys
        except OSError as error:
            raise LaidlineError(f"{error.filename}: {error.strerror}") from None

    async def __aenter__(self) -> Self:
        hub = self.hub
        hub.settings = settings = await self._checked(hub.settings)
        hooks = [
            Webhook(url, settings.webhook_secret, hub.ledger, hub.metrics)
            for url in dict.fromkeys(settings.webhooks)
        ]
        async with AsyncExitStack() as stack:  # unwound in reverse
            loop = asyncio.get_running_loop()
            stack.callback(loop.set_exception_handler, loop.get_exception_handler())
            loop.set_exception_handler(route_fault)
            stack.push_async_callback(off_loop, hub.ledger.close)
            await hub.keeper.open()
            await asyncio.to_thread(warm_sockets)
            if hub.mark_keys:
                await asyncio.to_thread(warm_carrier, hub.mark_models)
            for hook in hooks:
                hub.keeper.readers.append((await stack.enter_async_context(hook)).wake)
            runner = web.AppRunner(
                build_app(hub, self.reload_keys, hooks),
                access_log=None,  # URLs may hold the token
                logger=HttpLog(hub.refusal),
                keepalive_timeout=settings.idle_seconds,
                shutdown_timeout=1,
            )
            await runner.setup()
            stack.push_async_callback(runner.cleanup)
            stack.callback(hub.feed.close)
            await stack.enter_async_context(hub.keeper)
            await stack.enter_async_context(hub.pipeline)
            stack.callback(asyncio.create_task(hub.end_idle_calls()).cancel)
            await self._listen(runner, stack)
            self.urls = dict(sorted(self.urls.items(), key=lambda url: _ORDER.index(url[0])))
            stack.push_async_callback(self._end_calls)
            self._stack = stack.pop_all()
        return self

    async def __aexit__(self, *exception: object) -> None:
        await self._stack.aclose()

    async def drain(self, seconds: float) -> None:
        """Refuse new calls, and wait for those in progress to end by themselves."""
        self.hub.draining = True
        for call in self.hub.calls:
            if call.route == "upload":  # unlike a live call, it can be sent again
                call.end("the server is shutting down")
        with suppress(TimeoutError):
            async with asyncio.timeout(seconds):
                while self.hub.active:  # noqa: ASYNC110 (once, at exit)
                    await asyncio.sleep(0.05)

    async def _checked(self, settings: Settings) -> Settings:
        http = await _numeric(settings.http)
        names = ("rtp", "audiosocket", "sip", "sip_tls")
        others: dict[str, Any] = {name: await _numeric(getattr(settings, name)) for name in names}
        if http and not (is_loopback(http[0]) or settings.has_token or settings.twilio_token):
            raise LaidlineError(
                f"{http[0]} is not a loopback address, so HTTP needs a token: "
                "set LAIDLINE_TOKEN or give --token-file"
            )
        for where in filter(None, others.values()):
            self._allow.require_for(where[0])
        return replace(settings, http=http, **others)

    async def _listen(self, runner: web.AppRunner, stack: AsyncExitStack) -> None:
        hub, settings = self.hub, self.hub.settings
        stack.callback(hub.connections.close)
        if settings.rtp:
            source = RtpSource(
                *settings.rtp,
                options=settings.rtp_options,
                allow=settings.allow,
                max_streams=2 * settings.max_calls,  # the hub refuses first, and counts it
                idle_seconds=settings.idle_seconds,
            )
            self.urls["rtp"] = f"rtp://{address(*await source.bind())}"
            await stack.enter_async_context(SharedPort(hub).reading(source))
        stack.callback((recorder := Recorder(hub, self._allow)).close)
        self.urls |= await recorder.listen()
        # Nothing waits from here on, so no call is taken before the server is ready.
        if settings.http:
            assert runner.server
            where = hub.connections.listen(settings.http, runner.server, settings.tls)
            self.urls["http"] = f"{'https' if settings.tls else 'http'}://{where}"
        if settings.audiosocket:
            protocol = AudioSocket(hub, self._allow).protocol
            where = hub.connections.listen(settings.audiosocket, protocol)
            self.urls["audiosocket"] = f"audiosocket://{where}"

    async def _end_calls(self) -> None:
        await asyncio.sleep(_LAST_READS_SECONDS)
        await self.hub.read_kept_back(self.hub.board.newest_first())
        self.hub.draining = True
        await self.hub.end_calls(self.hub.calls, "the server is shutting down")
