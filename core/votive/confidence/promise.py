"""How far down the labelled votes one may answer, and still promise an error rate.

Trying every threshold and keeping the best that looks good would be too hopeful. This is
fixed-sequence testing, as in Learn then Test: go through the thresholds from strict to lax, in an
order that owes nothing to the labels, and stop at the first whose exact binomial test fails. A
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
# also passes this stricter test: then a user's next few hundred questions bear the promise out too.
_COMFORTABLE = 0.05


class Promise(NamedTuple):
    """A threshold, with the share of labelled questions that it answers and the error on those."""

    max_error: float
    min_confidence: float
    answered: float
    error: float


def safe_levels(levels: Sequence[Level], max_error: float) -> int:
    """How many of `levels`, which run from the clearest down, may be answered."""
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
        chance = _chance_of_so_few(wrong, answered, max_error)
        if chance > RISK:
            break
        if chance <= _COMFORTABLE or not safe:
            safe = count
    return safe


def _chance_of_so_few(wrong: int, answered: int, rate: float) -> float:
    """P(Binomial(answered, rate) <= wrong); or just 1 from the mean up, where no test passes."""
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
