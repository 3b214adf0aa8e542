"""The one exception a user can fix; the command prints it as a single line and exits 2."""


class LaidlineError(ValueError):
    """Bad input or a missing prerequisite. The message names the cause and never holds a key."""
