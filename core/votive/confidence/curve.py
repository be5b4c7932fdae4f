"""Maps a vote's counts to P(correct) with a logistic curve in the winner's lead.

The curve always rises. So fitting it decides how high a confidence is, but never which of two
votes is the more confident. The promise in promise.py rests on that.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Self

from pydantic import Field, model_validator

from votive.confidence.evidence import verified_share
from votive.confidence.fitting import Point, Prior, fit_logistic, sigmoid
from votive.result import Evidence
from votive.sample import Frozen

# A positive slope keeps votes in order even if their lead does not predict correctness.
_MIN_SLOPE = 0.01
# The prior on the slope matters only when the labelled votes are all alike.
_FREE = (Prior(0, 1e5), Prior(1, math.sqrt(2)))
# The deviations of the shift and the tilt from a starting curve: if it suits the model, and if not.
_NEAR, _FAR = (0.4, 0.25), (3.0, 0.7)


def lead_of(evidence: Evidence) -> float:
    """Return the winner's agreement minus the runner-up's: 0.67 for 4-0, and 0 for a tie.

    The score of checked claims scales the lead, and takes its place where there was no vote.
    """
    lead = (evidence.votes - evidence.runner_up) / (evidence.samples + 2)
    if evidence.verified is not None:
        lead = verified_share(evidence) - (evidence.runner_up + 1) / (evidence.samples + 2)
    if evidence.claims is not None:
        lead = min(lead, lead * evidence.claims) if evidence.samples else evidence.claims
    return round(lead, 4)


class Level(Frozen):
    """Counts the right and wrong answers among the labelled votes that had the same lead."""

    lead: float = Field(ge=-1e6, le=1)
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
    per_log_sample: float = Field(default=0, ge=-1, le=1)
    """Moves `-log(1 - lead)` by this much for each unit of `log(samples)`."""

    def __call__(self, lead: float) -> float:
        return sigmoid(self.intercept + self.slope * stretch(lead))

    def lead(self, evidence: Evidence, offset: float = 0) -> float:
        """Return the vote's lead, adjusted for its size and by `offset` on the stretched scale."""
        offset += self.per_log_sample * math.log(max(evidence.samples, 1))
        return round(1 - (1 - lead_of(evidence)) * math.exp(-offset), 4)


def stretch(lead: float) -> float:
    """Spread out the top of the range, where one dissenting sample says the most."""
    return -math.log(max(1 - lead, 1e-4))


def fit_curve(levels: Sequence[Level], start: Curve | None = None) -> Curve:
    """Fit the curve to `levels`, highest first: freely, or as a shift and a tilt of `start`.

    The labels are smoothed as in Platt scaling, so that a few of them never give certainty.
    """
    right, wrong = sum(level.right for level in levels), sum(level.wrong for level in levels)
    points = [
        Point(
            (1, stretch(level.lead)),
            level.right + level.wrong,
            level.right * (right + 1) / (right + 2) + level.wrong / (wrong + 2),
        )
        for level in levels
    ]
    intercept, slope = _near(points, start) if start else fit_logistic(points, _FREE).weights
    if slope < _MIN_SLOPE:
        intercept, slope = fit_logistic(points, (_FREE[0], Prior(_MIN_SLOPE, 1e-6))).weights
    if start and (excess := intercept + slope * points[0].features[1] - math.log(right + 1)) > 0:
        # The starting curve is steep, and would promise more at the top than the labels can show.
        low, top = points[-1].features[1], points[0].features[1]
        flatter = max(slope - excess / (top - low), min(slope, 1)) if top > low else slope
        intercept, slope = intercept + (slope - flatter) * top - excess, flatter
    return Curve(
        intercept=round(intercept, 6),
        slope=round(slope, 6),
        per_log_sample=start.per_log_sample if start else 0,
    )


def _near(points: Sequence[Point], start: Curve) -> tuple[float, float]:
    """Average a fit that trusts `start` and one that does not, by their marginal likelihoods.

    With the first alone, 30 labels could not bring the confidence of a weak model down far enough.
    """
    middle = sum(p.features[1] * p.total for p in points) / sum(p.total for p in points)
    centred = [point._replace(features=(1, point.features[1] - middle)) for point in points]
    height = start.intercept + start.slope * middle
    near, far = (
        fit_logistic(centred, (Prior(height, shift), Prior(start.slope, tilt * start.slope)))
        for shift, tilt in (_NEAR, _FAR)
    )
    trust = sigmoid(near.log_evidence - far.log_evidence)
    height, slope = (
        trust * a + (1 - trust) * b for a, b in zip(near.weights, far.weights, strict=True)
    )
    return height - slope * middle, slope


# The curves of `Calibration.default()`, as `python -m benchmarks.default_curve` fits them.
DEFAULT_OPEN = Curve(intercept=-0.33, slope=4.25, per_log_sample=-0.08)
DEFAULT_CHOICE = Curve(intercept=0.08, slope=1.66, per_log_sample=-0.205)
