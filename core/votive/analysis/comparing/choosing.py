"""Choose the cheapest setup that is as good as the best, and cross-validate that choice.

The best of many setups looks better on the questions that chose it than it will on new ones. So
the choice is made again without each fold, and scored on that fold alone.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from statistics import fmean

from votive.analysis.comparing.folds import Fold, Places, at
from votive.analysis.comparing.metrics import Metrics
from votive.analysis.stats.intervals import Estimate, coverage, difference

NO_GAIN = 0.005
LARGE_GAIN = 0.05

_WORTHWHILE = 0.8

Candidates = Callable[[Places], Sequence[Metrics]]
"""Gives the votes to choose from, having seen only the gold answers at these places."""


def cheapest(candidates: Iterable[Metrics]) -> Metrics:
    """Compare by dollars if all have a price, then by tokens, then by samples."""
    listed = list(candidates)
    priced = all(metrics.cost is not None for metrics in listed)
    counted = all(metrics.tokens for metrics in listed)
    return min(
        listed, key=lambda m: ((m.cost or 0) * priced, m.tokens * counted, m.mean("samples"))
    )


def best_and_chosen(scores: Mapping[Metrics, Sequence[float]]) -> tuple[Metrics, Metrics]:
    """Return the best, and the cheapest within one standard error or half a point of it."""
    means = {metrics: round(fmean(own), 9) for metrics, own in scores.items()}
    highest = max(means.values())
    best = cheapest(metrics for metrics, mean in means.items() if mean == highest)
    gaps = {metrics: difference(scores[best], own) for metrics, own in scores.items()}
    return best, cheapest(m for m, gap in gaps.items() if gap.value <= max(gap.error, NO_GAIN))


def z_score(gain: Estimate) -> float:
    return (gain.low + gain.high) / 2 / gain.error


def held_out_vote(
    candidates: Candidates, single: Metrics, proven: int, folds: Sequence[Fold]
) -> list[float]:
    """Score the choice of a vote, among as many of the surest gains as all the questions proved."""
    scores = []
    for train, test in folds:
        base = at(single.scores, train)
        own = {metrics: at(metrics.scores, train) for metrics in candidates(train)}
        surest = sorted(own, key=lambda m: -z_score(difference(own[m], base)))[:proven]
        scores += at(best_and_chosen({m: own[m] for m in surest})[1].scores, test)
    return scores


def cheaper_match(candidates: Iterable[Metrics], single: Metrics, train: Places) -> Metrics:
    """Return the cheapest setup that is as accurate as `single` for clearly fewer dollars.

    Its interval must also rule out a large loss. If there is no such setup, return `single`.
    """
    base, matches = at(single.scores, train), [single]
    for metrics in candidates if single.cost else ():
        if metrics.cost is not None and metrics.cost <= _WORTHWHILE * (single.cost or 0):
            gain = difference(at(metrics.scores, train), base)
            matches += [metrics] * (gain.value >= -NO_GAIN and gain.low > -LARGE_GAIN)
    return cheapest(matches)


def held_out_single(
    singles: Sequence[Metrics], votes: Candidates, folds: Sequence[Fold]
) -> list[float]:
    """Score the choice of the most accurate single sample, or of its cheaper match."""
    scores = []
    for train, test in folds:
        right = {metrics: sum(at(metrics.scores, train)) for metrics in singles}
        best = max(right, key=right.__getitem__)
        others = [*singles, *votes(train)] if best.cost else []
        scores += at(cheaper_match(others, best, train).scores, test)
    return scores


def answered(metrics: Metrics, max_error: float, train: Places, test: Places) -> list[float]:
    """Mark with 1 the `test` questions above the lowest threshold that suits `train`.

    That threshold is an aim, as `Calibration.threshold_for(guarantee=False)` sets it.
    """
    confidences = metrics.confidences or [1.0] * len(metrics.scores)
    steps = coverage(at(confidences, train), at(metrics.scores, train))
    suited = [level for level, count, wrong in steps if (wrong + 1) / (count + 1) <= max_error]
    threshold = min(suited, default=float("inf"))
    return [float(confidences[place] >= threshold) for place in test]


def most_answered(
    candidates: Sequence[Metrics], max_error: float, train: Places
) -> tuple[Metrics, float]:
    """Choose by the share answered within `max_error`, and give that share."""
    marks = {metrics: answered(metrics, max_error, train, train) for metrics in candidates}
    useful = {metrics: own for metrics, own in marks.items() if any(own)}
    _, chosen = best_and_chosen(useful or marks)
    return chosen, fmean(marks[chosen])


def held_out_answers(
    candidates: Candidates, max_error: float, folds: Sequence[Fold]
) -> list[float]:
    """Score `most_answered` and its threshold, on the questions that it answers."""
    scores = []
    for train, test in folds:
        chosen, _ = most_answered(candidates(train), max_error, train)
        marks = answered(chosen, max_error, train, test)
        scores += [chosen.scores[place] for place, mark in zip(test, marks, strict=True) if mark]
    return scores
