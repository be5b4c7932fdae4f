"""Maps a vote's counts to P(correct) with a logistic curve in the winner's lead.

The lead is a fixed formula, and the curve always rises. So labels decide how high a confidence is,
but never which of two votes is the more confident. The promise in promise.py rests on that.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Self

from pydantic import Field, model_validator

from votive.result import Evidence
from votive.sample import Frozen

# A positive slope keeps votes in order even if their lead does not predict correctness.
_MIN_SLOPE = 0.01
# A weak prior on the slope, which matters only when the labelled votes are all alike.
_PRIOR_SLOPE = 1.0
_PRIOR_WEIGHT = 0.5


def lead_of(evidence: Evidence) -> float:
    """Return the winner's agreement minus the runner-up's: 0.67 for 4-0, and 0 for a tie.

    The score of checked claims scales the lead, and takes its place where there was no vote.
    """
    lead = (evidence.votes - evidence.runner_up) / (evidence.samples + 2)
    if evidence.claims is not None:
        lead = min(lead, lead * evidence.claims) if evidence.samples else evidence.claims
    return round(lead, 4)


class Level(Frozen):
    """Counts the right and wrong answers among the labelled votes that had the same lead."""

    lead: float = Field(ge=-1, le=1)
    right: int = Field(ge=0, le=10**9)
    wrong: int = Field(ge=0, le=10**9)

    @model_validator(mode="after")
    def _is_not_empty(self) -> Self:
        if not self.right + self.wrong:
            raise ValueError("a level has no votes")
        return self


class Curve(Frozen):
    """Models the log-odds of being right as `intercept - slope * log(1 - lead)`."""

    intercept: float = Field(allow_inf_nan=False)
    slope: float = Field(gt=0, allow_inf_nan=False)

    def __call__(self, lead: float) -> float:
        return _sigmoid(self.intercept + self.slope * _stretch(lead))


def fit_curve(levels: Sequence[Level]) -> Curve:
    """Fit the curve by maximum likelihood, with labels smoothed as in Platt scaling."""
    right, wrong = sum(level.right for level in levels), sum(level.wrong for level in levels)
    points = [
        (
            _stretch(level.lead),
            level.right + level.wrong,
            level.right * (right + 1) / (right + 2) + level.wrong / (wrong + 2),
        )
        for level in levels
    ]

    # The likelihood is concave, so each best value is where a falling derivative crosses zero.
    def intercept_for(slope: float) -> float:
        return _find_root(
            lambda a: sum(y - n * _sigmoid(a + slope * x) for x, n, y in points), -500
        )

    def gradient(slope: float) -> float:
        a = intercept_for(slope)
        fit = sum(x * (y - n * _sigmoid(a + slope * x)) for x, n, y in points)
        return fit - _PRIOR_WEIGHT * (slope - _PRIOR_SLOPE)

    slope = round(_find_root(gradient, _MIN_SLOPE), 6)
    return Curve(intercept=round(intercept_for(slope), 6), slope=slope)


def _find_root(falling: Callable[[float], float], low: float, high: float = 50) -> float:
    """Find the root of `falling` by bisection. Return the nearer end if it has none."""
    while high - low > 1e-7:
        middle = (low + high) / 2
        low, high = (middle, high) if falling(middle) > 0 else (low, middle)
    return low


def _stretch(lead: float) -> float:
    """Spread out the top of the range, where one dissenting sample says the most."""
    return -math.log(max(1 - lead, 1e-4))


def _sigmoid(logit: float) -> float:
    return (1 + math.tanh(logit / 2)) / 2
