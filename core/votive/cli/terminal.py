"""Writing to a terminal, so that text from users and models stays text."""

from __future__ import annotations

import re

from rich.console import Console
from rich.text import Text

# Control characters but the newline and the tab, and the marks that reorder a line.
_CONTROL = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")


def console(*, stderr: bool = False) -> Console:
    """Return a console that interprets no markup or emoji codes. Use `stderr` for progress."""
    return Console(stderr=stderr, markup=False, emoji=False, highlight=False)


def escape_controls(value: object) -> str:
    """Return `value` as a string with its control characters escaped."""
    return _CONTROL.sub(lambda match: ascii(match[0])[1:-1], str(value))


def line(value: object, *, width: int | None = None, style: str = "") -> Text:
    """Return `value` as one escaped line, shortened to `width`."""
    text = Text(escape_controls(" ".join(str(value).split())), style=style)
    if width is not None:
        text.truncate(width, overflow="ellipsis")
    return text
