"""Keeps requests out of the log: aiohttp quotes them, and they may hold the token."""

import logging
import traceback
import warnings

from aiohttp import BadContentDispositionHeader, BadContentDispositionParam, web
from aiohttp.http_exceptions import HttpProcessingError

from laidline_stream.server.refusals import Refusals, Seldom

log = logging.getLogger(__name__)


class HttpLog(logging.Logger):
    """For aiohttp's server. Says where a fault was raised, and never its text."""

    def __init__(self, refusal: Refusals) -> None:
        super().__init__(__name__)
        self._refusal = refusal
        self._seldom = Seldom()
        # These quote headers too, and cannot be given a logger.
        logging.getLogger("aiohttp.websocket").disabled = True
        for category in (BadContentDispositionHeader, BadContentDispositionParam):
            warnings.simplefilter("ignore", category)

    def handle(self, record: logging.LogRecord) -> None:
        error = record.exc_info[1] if record.exc_info else None
        if isinstance(error, HttpProcessingError | web.RequestPayloadError):
            self._refusal("bad_request", "a request was not valid HTTP")
        elif error and self._seldom.is_due(kind := type(error).__name__):
            frames = "".join(traceback.format_tb(error.__traceback__))
            log.error("a request failed with %s:\n%s", kind, frames.rstrip())
