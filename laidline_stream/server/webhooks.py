"""Signed webhooks: in order for each stream, with bounded queues and bounded retries."""

import asyncio
import hmac
import json
import logging
import time
import uuid
from collections.abc import Sequence
from contextlib import suppress

import aiohttp
from yarl import URL

from laidline_stream.base.errors import LaidlineError
from laidline_stream.base.events import Event
from laidline_stream.server.metrics import Metrics

RETRY_SECONDS = (0.5, 2.0, 8.0)
TIMEOUT_SECONDS = 5.0
FLUSH_SECONDS = 3.0

_LANES = 16  # deliveries in flight to one URL; a stream keeps to one lane
_LANE_EVENTS = 1000
_WORTH_RETRYING = (408, 429)  # besides 5xx

log = logging.getLogger(__name__)


def signature(secret: str, timestamp: int, body: bytes) -> str:
    digest = hmac.digest(secret.encode(), b"%d.%b" % (timestamp, body), "sha256")
    return f"t={timestamp},v1={digest.hex()}"


class Webhook:
    def __init__(
        self,
        url: str,
        secret: str | None,
        metrics: Metrics,
        retry_seconds: Sequence[float] = RETRY_SECONDS,
    ) -> None:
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
        self._retry_seconds = retry_seconds
        self._lanes = [asyncio.Queue[Event](_LANE_EVENTS) for _ in range(_LANES)]
        self._unfinished = 0
        self._failing = False

    async def __aenter__(self) -> Webhook:
        timeout = aiohttp.ClientTimeout(total=TIMEOUT_SECONDS)
        self._session = aiohttp.ClientSession(timeout=timeout)
        self._workers = [asyncio.create_task(self._work(lane)) for lane in self._lanes]
        return self

    async def __aexit__(self, *exception: object) -> None:
        with suppress(TimeoutError):
            async with asyncio.timeout(FLUSH_SECONDS):
                for lane in self._lanes:
                    await lane.join()
        for worker in self._workers:
            worker.cancel()
        await asyncio.wait(self._workers)
        await self._session.close()
        if self._unfinished:
            log.warning("webhook to %s: %d events undelivered", self._url.host, self._unfinished)

    def send(self, event: Event) -> None:
        try:
            self._lanes[hash(event.stream) % _LANES].put_nowait(event)
            self._unfinished += 1
        except asyncio.QueueFull:
            self._give_up("dropped", "its queue is full")

    async def _work(self, lane: asyncio.Queue[Event]) -> None:
        while True:
            await self._deliver(await lane.get())
            self._unfinished -= 1
            lane.task_done()

    async def _deliver(self, event: Event) -> None:
        body, delivery = json.dumps(event.to_dict()).encode(), str(uuid.uuid4())
        for pause in (*self._retry_seconds, None):
            try:
                status = await self._post(body, delivery)
            except (aiohttp.ClientError, OSError, UnicodeError) as error:
                cause, final = type(error).__name__, False  # its text may hold the URL's secrets
            else:
                if 200 <= status < 300:
                    self._outcomes.labels("delivered").inc()
                    self._failing = False
                    return
                cause, final = f"status {status}", status < 500 and status not in _WORTH_RETRYING
            if final or pause is None:
                self._give_up("failed", cause)
                return
            self._outcomes.labels("retried").inc()
            await asyncio.sleep(pause)

    async def _post(self, body: bytes, delivery: str) -> int:
        headers = {
            "Content-Type": "application/json",
            "Laidline-Delivery": delivery,
            "Laidline-Signature": signature(self._secret, int(time.time()), body),
        }
        request = self._session.post(self._url, data=body, headers=headers, allow_redirects=False)
        async with request as response:
            return response.status

    def _give_up(self, outcome: str, cause: str) -> None:
        self._outcomes.labels(outcome).inc()
        if not self._failing:
            log.warning("webhook to %s is losing events: %s", self._url.host, cause)
        self._failing = True
