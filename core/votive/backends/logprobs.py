"""Read a reply's logprobs: their mean, and the probability of each option's label."""

from __future__ import annotations

import math
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

# What may come before the label without changing the question that the model is answering.
_LEAD_IN = re.compile(r"\W*(?:(?:the )?(?:final |correct )?(?:answer|option)(?: is)?\W*)?", re.I)
_DECORATION = " \t\r\n*_`\"'()[].:▁Ġ"
# Below this the model is mostly saying something else, and the labels' order means little.
_LEAST_MASS = 0.5
# OpenAI's value for a token outside its top 20.
_PLACEHOLDER = -9999
_MOST_SKIPS = 100


def can_score(labels: Sequence[str]) -> bool:
    """Return whether one token tells the labels apart, as it cannot for "1" and "12"."""
    return not any(a != b and b.startswith(a) for a in labels for b in labels)


def positions(logprobs: object) -> list[Mapping[str, Any]]:
    """List the tokens that come with alternatives, from a chat completion's `logprobs`."""
    match logprobs:
        case {"content": list(tokens)}:
            return [t for t in tokens if isinstance(t, Mapping) and t.get("top_logprobs")]
    return []


def mean_logprob(logprobs: object) -> float | None:
    """Average the log-probabilities of a reply's own tokens, or return None if none are given."""
    tokens = logprobs.get("content") if isinstance(logprobs, Mapping) else None
    values = [
        min(value, 0.0)
        for token in (tokens if isinstance(tokens, list) else ())
        if isinstance(token, Mapping)
        and isinstance(value := token.get("logprob"), int | float)
        and value > _PLACEHOLDER
    ]
    return sum(values) / len(values) if values else None


@dataclass
class ScoringBackoff:
    """Spaces out requests for logprobs while replies come without them, but never gives up.

    A gateway may send each request to another host, so one such reply proves nothing.
    """

    misses: int = 0
    skips: int = 0

    def should_skip(self) -> bool:
        skip, self.skips = self.skips > 0, max(self.skips - 1, 0)
        return skip

    def record(self, *, given: bool) -> None:
        self.misses = 0 if given else self.misses + 1
        self.skips = min(4 ** min(self.misses - 1, 8) - 1, _MOST_SKIPS) if self.misses else 0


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
