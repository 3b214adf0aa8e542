"""HOST:PORT, as people type and read it."""

import ipaddress
from collections.abc import Hashable
from urllib.parse import urlsplit

from laidline_stream.base.errors import LaidlineError


def address(host: Hashable, port: Hashable) -> str:
    return f"[{host}]:{port}" if ":" in str(host) else f"{host}:{port}"


def is_loopback(host: str | None) -> bool:
    try:
        return host == "localhost" or ipaddress.ip_address(host or "").is_loopback
    except ValueError:
        return False


def parse_address(text: str) -> tuple[str, int]:
    """Read HOST:PORT or [IPV6]:PORT. Without a host, it is loopback."""
    try:
        url = urlsplit(f"//:{text}" if text.isdecimal() else f"//{text}")
        if url.port is not None and url.path in ("", "/") and not url.query:
            return url.hostname or "127.0.0.1", url.port
    except ValueError:
        pass
    raise LaidlineError(f"expected HOST:PORT, with a port from 0 to 65535; got {text!r}")
