"""The one exception that users are meant to see."""


class FrcnnError(Exception):
    """A fault in what the user gave us. The message names the file or option, the cause and, if any, the fix."""
