"""Signed webhooks: at least once and in order for each stream, from the ledger's outbox."""

import asyncio
import hmac
import logging
import time
from contextlib import suppress

import aiohttp
from yarl import URL

from laidline_stream.base.errors import LaidlineError
from laidline_stream.ledger import Ledger
from laidline_stream.ledger.outbox import BEAT_SECONDS, Attempt, Delivery
from laidline_stream.ledger.threads import off_loop
from laidline_stream.server.metrics import Metrics
from laidline_stream.server.refusals import Seldom

TIMEOUT_SECONDS = 5.0
FLUSH_SECONDS = 3.0

_IN_FLIGHT = 16  # to one URL
_REST_SECONDS = 1.0  # between rounds while all fail, so that a long backlog costs little
_WORTH_RETRYING = (408, 429)  # besides 5xx

log = logging.getLogger(__name__)


def signature(secret: str, timestamp: int, body: bytes) -> str:
    digest = hmac.digest(secret.encode(), b"%d.%b" % (timestamp, body), "sha256")
    return f"t={timestamp},v1={digest.hex()}"


class Webhook:
    def __init__(self, url: str, secret: str | None, ledger: Ledger, metrics: Metrics) -> None:
        try:
            self._url = URL(url)
        except ValueError:
            self._url = URL()
        if self._url.scheme not in ("http", "https") or not self._url.host:
            raise LaidlineError("--webhook takes an http:// or https:// URL")
        if not secret:
            raise LaidlineError(
                "webhooks are signed: set LAIDLINE_WEBHOOK_SECRET or give --webhook-secret-file"
            )
        self._secret = secret
        self._outcomes = metrics.webhooks
        self.outbox = ledger.outbox(url, self._url.host)
        self._sending: dict[str, asyncio.Task[None]] = {}
        self._attempts: list[Attempt] = []  # not yet told to the outbox
        self._woken = asyncio.Event()
        self._failures = 0  # in a row
        self._dropped = 0
        self._seldom = Seldom()
        self._closing = False

    async def __aenter__(self) -> Webhook:
        timeout = aiohttp.ClientTimeout(total=TIMEOUT_SECONDS)
        self._session = aiohttp.ClientSession(timeout=timeout)
        self._running = asyncio.create_task(self._run())
        return self

    async def __aexit__(self, *exception: object) -> None:
        self._closing = True
        self.wake()
        await asyncio.wait([self._running], timeout=FLUSH_SECONDS)
        for task in (tasks := [self._running, *self._sending.values()]):
            task.cancel()
        await asyncio.wait(tasks)
        await self._session.close()
        with suppress(LaidlineError, TimeoutError):
            await asyncio.wait_for(off_loop(self.outbox.leave), FLUSH_SECONDS)

    def wake(self, *_: object) -> None:
        self._woken.set()

    async def _run(self) -> None:
        while True:
            self._woken.clear()
            closing, attempts, self._attempts = self._closing, self._attempts, []
            self._outcomes.labels("dropped").inc(self.outbox.dropped - self._dropped)
            self._dropped = self.outbox.dropped
            busy = set(self._sending)
            try:
                turn = await off_loop(self.outbox.turn, attempts, busy, _IN_FLIGHT - len(busy))
            except LaidlineError:  # the server tells of a ledger that is away
                self._attempts += attempts
                await asyncio.sleep(_REST_SECONDS)
                continue
            if turn.given_up:
                self._outcomes.labels("failed").inc(turn.given_up)
            for delivery in turn.due:
                self._sending[delivery.id] = asyncio.create_task(self._deliver(delivery))
            pause = BEAT_SECONDS if turn.next_due is None else turn.next_due - time.time()
            if closing and not (self._sending or self._attempts) and pause >= FLUSH_SECONDS:
                return
            if self._failures > _IN_FLIGHT:
                await asyncio.sleep(_REST_SECONDS)
            with suppress(TimeoutError):
                await asyncio.wait_for(self._woken.wait(), min(pause, BEAT_SECONDS))

    async def _deliver(self, delivery: Delivery) -> None:
        try:
            status = await self._post(delivery)
        except Exception as error:
            attempt = Attempt(delivery, type(error).__name__)  # its text may hold the URL's secrets
        else:
            final = status < 500 and status not in _WORTH_RETRYING
            attempt = Attempt(delivery, None if 200 <= status < 300 else f"status {status}", final)
        if not attempt.cause:
            self._outcomes.labels("delivered").inc()
        elif not attempt.final:
            self._outcomes.labels("retried").inc()
        if attempt.cause and self._seldom.is_due("failing"):
            log.warning("webhook to %s is failing: %s", self._url.host, attempt.cause)
        self._failures = self._failures + 1 if attempt.cause else 0
        self._attempts.append(attempt)
        del self._sending[delivery.id]
        self.wake()

    async def _post(self, delivery: Delivery) -> int:
        body = delivery.body.encode()
        headers = {
            "Content-Type": "application/json",
            "Laidline-Delivery": delivery.id,
            "Laidline-Record": delivery.call,
            "Laidline-Signature": signature(self._secret, int(time.time()), body),
        }
        request = self._session.post(self._url, data=body, headers=headers, allow_redirects=False)
        async with request as response:
            return response.status
