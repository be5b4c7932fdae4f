"""List users' and models' texts in a judge's prompt, so that they cannot steer its verdict.

Each text is one JSON string on one line, under a label drawn from a hash of them all, which no text
can predict. Among them is a control item, whose right verdict is known. A judge that gets it wrong
is agreeing with everything or obeying a text, so all its verdicts are discarded.
"""

from __future__ import annotations

import json
import random
from collections.abc import Sequence

LABEL = r"\b[A-Z]\d{2,6}\b"
_PLAIN_LABELS = [f"{letter}{number}" for letter in "BCDFGHJKLMNPRSTVW" for number in range(10, 100)]


class Items:
    """Labels `texts`, and adds one of `controls` to them.

    `seed` is JSON that holds the texts and whatever else the prompt quotes. Lists that share a
    prompt each need a capital letter of their own as `prefix`. The control item goes second by
    default, to catch a judge that pairs up neighbours or the first two.
    """

    def __init__(
        self,
        texts: Sequence[str],
        *,
        seed: object,
        controls: Sequence[str] = (),
        control_at: int = 1,
        prefix: str = "",
    ) -> None:
        draw, listed = random.Random(json.dumps(seed)), list(texts)
        if controls:
            listed.insert(control_at, draw.choice(controls))
        count = len(listed)
        if prefix or count > len(_PLAIN_LABELS):
            labels = [f"{prefix or 'B'}{n}" for n in draw.sample(range(100, 1000 + count), count)]
        else:
            labels = draw.sample(_PLAIN_LABELS, count)
        self.listed = dict(zip(labels, listed, strict=True))
        """Every text by its label, with the control item."""
        self.control = labels.pop(min(control_at, count - 1)) if controls else None
        self.labels = labels
        """The label of each of `texts`, in their order."""

    def lines(self) -> list[str]:
        """Return each item's line of the prompt, such as `C12: "It is free."`."""
        return [f"{label}: {quoted(text)}" for label, text in self.listed.items()]


def quoted(value: object) -> str:
    """Write a text, or another value, as JSON on one line."""
    # Angle brackets could spell a chat template's own tokens, such as the end of the user's turn.
    return json.dumps(value, ensure_ascii=False, default=str).replace("<", "\\u003c")


def shortened(text: str, start: int = 500, end: int = 1500) -> str:
    """Keep the start and the end of a long text, since what matters may be at either."""
    return text if len(text) <= start + end else f"{text[:start]} [...] {text[-end:]}"
