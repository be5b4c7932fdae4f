"""Finds the lowest confidence threshold at which an error rate can be promised.

Trying every threshold and keeping the best that looks good would overfit. This is
fixed-sequence testing, as in Learn then Test: go through the thresholds from strict to lax, in an
order that is independent of the labels, and stop at the first whose exact binomial test fails. A
false promise then needs the first bad threshold to pass its one test, so its chance is at most
that test's level, however many thresholds there are.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import NamedTuple

from votive.confidence.curve import Level

RISK = 0.1
"""The chance that a promise is false."""

# Any threshold that passed may be used. The last of them passed narrowly, so one is taken that
# also passes this stricter test: then the rate also holds on the next few hundred questions.
_STRICT_RISK = 0.05


class Promise(NamedTuple):
    """Holds a threshold, the share of labelled questions it answers, and their error rate."""

    max_error: float
    min_confidence: float
    answered: float
    error: float


def safe_levels(levels: Sequence[Level], max_error: float) -> int:
    """Return how many of `levels`, highest lead first, can be answered within `max_error`."""
    total = sum(level.right + level.wrong for level in levels)
    # A test on a handful of votes would fail by chance and end the sequence. The first takes
    # enough to survive an error, which depends on the counts alone.
    first = min(total, max(4 / max_error, min(total / 5, 60)))
    safe = answered = wrong = 0
    for count, level in enumerate(levels, 1):
        answered += level.right + level.wrong
        wrong += level.wrong
        if answered < first:
            continue
        chance = _binomial_cdf(wrong, answered, max_error)
        if chance > RISK:
            break
        if chance <= _STRICT_RISK or not safe:
            safe = count
    return safe


def aimed_levels(levels: Sequence[Level], max_error: float) -> int:
    """Return the most levels whose error rate, with one more error added, is within `max_error`."""
    aimed = answered = wrong = 0
    for count, level in enumerate(levels, 1):
        answered += level.right + level.wrong
        wrong += level.wrong
        if wrong + 1 <= max_error * (answered + 1) + 1e-9:
            aimed = count
    return aimed


def _binomial_cdf(wrong: int, answered: int, rate: float) -> float:
    """Return P(Binomial(answered, rate) <= wrong), or 1 from the mean up, where no test passes."""
    if wrong >= answered * rate:
        return 1.0
    term = math.exp(
        math.lgamma(answered + 1)
        - math.lgamma(wrong + 1)
        - math.lgamma(answered - wrong + 1)
        + wrong * math.log(rate)
        + (answered - wrong) * math.log1p(-rate)
    )
    tail = term
    for errors in range(wrong, 0, -1):
        term *= errors * (1 - rate) / ((answered - errors + 1) * rate)
        tail += term
        if term <= tail * 1e-16:
            break
    return tail
