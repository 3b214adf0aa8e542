"""Saying no: counted every time, and logged seldom."""

import logging
import math
import time

from prometheus_client import Counter

_WARNING_SECONDS = 60
_LATELY_SECONDS = 10

log = logging.getLogger(__name__)


class Refused(Exception):
    """We will not take this call or request."""

    def __init__(self, message: str, status: int = 503) -> None:
        super().__init__(message)
        self.status = status


class Seldom:
    """Lets each topic into the log once a minute, so that no peer can flood it."""

    def __init__(self) -> None:
        self._logged_at: dict[str, float] = {}

    def is_due(self, topic: str) -> bool:
        now = time.monotonic()
        if due := now - self._logged_at.get(topic, -math.inf) >= _WARNING_SECONDS:
            self._logged_at[topic] = now
        return due


class Refusals:
    def __init__(self, counter: Counter) -> None:
        self._counter = counter
        self._seldom = Seldom()
        self._last_at: dict[str, float] = {}

    def __call__(self, reason: str, message: str, status: int = 503) -> Refused:
        """Returns the refusal, to be raised. `message` must quote nothing from a request."""
        self._counter.labels(reason).inc()
        self._last_at[reason] = time.monotonic()
        if self._seldom.is_due(reason):
            log.warning("refused: %s", message)
        return Refused(message, status)

    def lately(self, reason: str) -> bool:
        return time.monotonic() - self._last_at.get(reason, -math.inf) < _LATELY_SECONDS
