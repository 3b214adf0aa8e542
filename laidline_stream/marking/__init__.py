"""Adds a mark to speech."""

from laidline_stream.base.errors import LaidlineError

LEAST_STRENGTH = 0.3


def checked_strength(strength: float) -> float:
    if not isinstance(strength, int | float) or not LEAST_STRENGTH <= strength <= 1:
        raise LaidlineError(f"strength is a number from {LEAST_STRENGTH} to 1, got {strength!r}")
    return strength
