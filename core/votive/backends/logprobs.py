"""The probability of each option's label, from the top logprobs of a short reply."""

from __future__ import annotations

import math
import re
from collections.abc import Mapping, Sequence
from typing import Any

# What may come before the label without changing the question that the model is answering.
_LEAD_IN = re.compile(r"\W*(?:(?:the )?(?:final |correct )?(?:answer|option)(?: is)?\W*)?", re.I)
_DECORATION = " \t\r\n*_`\"'()[].:▁Ġ"
# Below this the model is mostly saying something else, and the labels' order means little.
_LEAST_MASS = 0.5


def can_score(labels: Sequence[str]) -> bool:
    """Return whether one token tells the labels apart, as it cannot for "1" and "12"."""
    return not any(a != b and b.startswith(a) for a in labels for b in labels)


def positions(logprobs: object) -> list[Mapping[str, Any]]:
    """List the tokens that come with alternatives, from a chat completion's `logprobs`."""
    match logprobs:
        case {"content": list(tokens)}:
            return [t for t in tokens if isinstance(t, Mapping) and t.get("top_logprobs")]
    return []


def label_probabilities(logprobs: object, labels: Sequence[str]) -> dict[str, float] | None:
    """Return the probabilities at the label's position, or None if the reply has no label."""
    before = ""
    for position in positions(logprobs):
        if _LEAD_IN.fullmatch(before):
            found = _at(position, labels)
            if sum(found.values()) >= _LEAST_MASS:
                return found
        before += str(position.get("token"))
    return None


def _at(position: Mapping[str, Any], labels: Sequence[str]) -> dict[str, float]:
    found = dict.fromkeys(labels, 0.0)
    alternatives = position["top_logprobs"]
    for alternative in alternatives if isinstance(alternatives, list) else ():
        match alternative:
            case {"token": str(token), "logprob": int(value) | float(value)} if value < 1e-3:
                if (label := token.strip(_DECORATION)) in found:
                    found[label] += math.exp(max(value, -700))
    # Rounded logprobs can add up to a little over 1.
    total = max(1.0, sum(found.values()))
    return {label: probability / total for label, probability in found.items()}
