"""Writing to a terminal, so that text from users and models stays text."""

from __future__ import annotations

import re

from rich.console import Console
from rich.text import Text

# Control characters but the newline and the tab, and the marks that reorder a line.
_ACTIVE = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")


def console(*, stderr: bool = False) -> Console:
    """A console that reads no markup or emoji codes in strings. Progress goes to `stderr`."""
    return Console(stderr=stderr, markup=False, emoji=False, highlight=False)


def inert(value: object) -> str:
    """`value` as a string in which escape sequences are spelled out."""
    return _ACTIVE.sub(lambda match: ascii(match[0])[1:-1], str(value))


def line(value: object, *, width: int | None = None, style: str = "") -> Text:
    """`value` as one inert line, shortened to `width`."""
    text = Text(inert(" ".join(str(value).split())), style=style)
    if width is not None:
        text.truncate(width, overflow="ellipsis")
    return text
