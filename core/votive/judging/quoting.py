"""Put users' and models' text into a judge's prompt, so that it stays text."""

from __future__ import annotations

import json


def quoted(text: str) -> str:
    """Write `text` as one JSON string on one line."""
    # Angle brackets could spell a chat template's own tokens, such as the end of the user's turn.
    return json.dumps(text, ensure_ascii=False).replace("<", "\\u003c")


def shortened(text: str, start: int = 500, end: int = 1500) -> str:
    """Keep the start and the end of a long text, since what matters may be at either."""
    return text if len(text) <= start + end else f"{text[:start]} [...] {text[-end:]}"
