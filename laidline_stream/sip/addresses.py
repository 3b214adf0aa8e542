"""The URI in a From, To or Contact header, and the party that it names."""

import re

MAX_PARTY_CHARS = 256

_BRACKETED = re.compile(r'(?:"(?:[^"\\]|\\.)*+"|[^"<])*+<([^>]*)>')
_PASSWORD = re.compile(r"^(sips?:[^:]*):.*", re.IGNORECASE)


def uri_in(value: str) -> str:
    """Without brackets, what follows a `;` belongs to the header (RFC 3261, 20.10)."""
    bracketed = _BRACKETED.match(value)
    return (bracketed[1] if bracketed else value.partition(";")[0]).strip()


def address_of_record(value: str) -> str | None:
    """Such as `sip:alice@example.com`: no display name, password or parameters (RFC 3261, 10.3)."""
    uri = uri_in(value) if "<" in value else value.strip()
    user, at, host = uri.rpartition("@")
    name = _PASSWORD.sub(r"\1", user) + at + re.split(r"[;?]", host)[0]
    return name if name.isprintable() and 0 < len(name) <= MAX_PARTY_CHARS else None
