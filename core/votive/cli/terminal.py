"""Write to a terminal, so that text from users and models stays text."""

from __future__ import annotations

import json
import re
import sys
import time
from collections.abc import Callable

from rich.console import Console
from rich.text import Text

from votive.engine.bulk import Progress, dollars_text

_SECONDS_BETWEEN_LINES = 60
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


def say(message: object) -> None:
    """Print one line of progress or advice on standard error."""
    console(stderr=True).print(line(message), soft_wrap=True)


def print_report(report: object, as_json: bool, *lines: object) -> None:
    """Print `report` as JSON, or else the lines. They are not wrapped, so no flag is cut."""
    print(json.dumps(report, indent=2) if as_json else "\n".join(map(escape_controls, lines)))


def progress(unit: str, spent: Callable[[], float]) -> Progress:
    """Show a bar on a terminal. Elsewhere, print a line after each tenth of a job and each minute."""
    shown_at = time.monotonic()

    def advance(done: int, total: int | None) -> None:
        nonlocal shown_at
        late = time.monotonic() - shown_at > _SECONDS_BETWEEN_LINES
        if total and (late or done * 10 // total > (done - 1) * 10 // total):
            shown_at = time.monotonic()
            cost = f", {dollars_text(spent())}" if spent() else ""
            say(f"{done:,} of {total:,} {unit}{cost}")

    return sys.stderr.isatty() or advance
