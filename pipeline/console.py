"""Everything that dfpipe shows in a terminal: results on standard output, progress on standard error."""

import re

from rich.console import Console

# Markup, emoji codes and highlighting are off, since users' file names pass through.
results = Console(markup=False, emoji=False, highlight=False)
messages = Console(markup=False, emoji=False, highlight=False, stderr=True)

_UNPRINTABLE = re.compile("[\x00-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")


def printable(text: object) -> str:
    """Users' text with control characters spelt out, so that a file name cannot drive the terminal."""
    return _UNPRINTABLE.sub(lambda match: ascii(match[0])[1:-1], str(text))


def say(text: object) -> None:
    """One line on standard error."""
    messages.print(printable(text), soft_wrap=True)
