"""Compute confidence intervals, calibration error and AUROC."""

from __future__ import annotations

import math
from collections import Counter, defaultdict
from collections.abc import Sequence
from statistics import fmean
from typing import NamedTuple

Z_95 = 1.959964
_BINS = 10


class Estimate(NamedTuple):
    """Holds a value with its 95% interval."""

    value: float
    low: float
    high: float

    @property
    def error(self) -> float:
        """Return the standard error."""
        return (self.high - self.low) / (2 * Z_95)

    def fields(self, key: str) -> dict[str, float]:
        return {key: self.value, f"{key}_low": self.low, f"{key}_high": self.high}


def share(scores: Sequence[float]) -> Estimate:
    """Return the mean of per-question scores from 0 to 1, with Wilson's interval."""
    p, k = fmean(scores), Z_95**2 / len(scores)
    centre, half = (p + k / 2) / (1 + k), math.sqrt(k * p * (1 - p) + k * k / 4) / (1 + k)
    return Estimate(p, max(0.0, min(p, centre - half)), min(1.0, max(p, centre + half)))


def difference(scores: Sequence[float], baseline: Sequence[float]) -> Estimate:
    """Return the mean paired difference, with its interval.

    As in Agresti and Min's interval, two pseudo-observations are added (half a win, half a loss
    and a draw), so that a few questions which all agree do not give a zero-width interval.
    """
    gaps = [a - b for a, b in zip(scores, baseline, strict=True)]
    n, mean = len(gaps) + 2, fmean(gaps)
    centre = math.fsum(gaps) / n
    half = Z_95 * math.sqrt(((math.fsum(gap * gap for gap in gaps) + 1) / n - centre**2) / n)
    return Estimate(mean, max(-1.0, min(mean, centre - half)), min(1.0, max(mean, centre + half)))


def reliability(
    confidences: Sequence[float], correct: Sequence[float]
) -> list[tuple[float, float, int]]:
    """Return (mean confidence, accuracy, questions) for each non-empty bin of width 0.1."""
    bins: dict[int, list[tuple[float, float]]] = defaultdict(list)
    for pair in zip(confidences, correct, strict=True):
        bins[min(int(pair[0] * _BINS), _BINS - 1)].append(pair)
    return [
        (fmean(c for c, _ in pairs), fmean(right for _, right in pairs), len(pairs))
        for _, pairs in sorted(bins.items())
    ]


def tally(scores: Sequence[float], correct: Sequence[float]) -> list[tuple[float, int, int]]:
    """Return (score, right answers, wrong answers) for each score, from the highest."""
    counts = Counter(zip(scores, map(bool, correct), strict=True))
    return [(s, counts[s, True], counts[s, False]) for s in sorted(set(scores), reverse=True)]


def calibration_error(confidences: Sequence[float], correct: Sequence[float]) -> float:
    bins = reliability(confidences, correct)
    return sum(abs(stated - real) * count for stated, real, count in bins) / len(correct)


def auroc(scores: Sequence[float], correct: Sequence[float]) -> float | None:
    """Return how often a right answer outscores a wrong one, or None without both kinds."""
    wins, right_above = 0.0, 0
    for _, right, wrong in tally(scores, correct):
        wins += wrong * (right_above + right / 2)
        right_above += right
    pairs = right_above * (len(correct) - right_above)
    return wins / pairs if pairs else None
