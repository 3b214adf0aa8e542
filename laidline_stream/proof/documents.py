"""What cards, signing key files, reports and answers have in common."""

import json
from typing import Any

from laidline_stream.base.errors import LaidlineError

type Fields = dict[str, Any]

ALGORITHM = "EdDSA"
VERSION = 1


def versioned(data: str | bytes, what: str, format: str | None = None) -> Fields:
    """A JSON object, of the version that we know."""
    try:
        fields = json.loads(data)
    except ValueError, RecursionError:
        fields = None
    if not isinstance(fields, dict) or (format and fields.get("format") != format):
        raise LaidlineError(f"not {what}")
    if fields.get("version") != VERSION:
        raise LaidlineError(f"{what}, but not of version {VERSION}; upgrade laidline-stream")
    return fields
