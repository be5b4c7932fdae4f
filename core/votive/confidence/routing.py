"""Fit the weights of a RoutedVote, from labels or from self-agreement, and from costs."""

from __future__ import annotations

import math
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from statistics import NormalDist, fmean, stdev
from typing import Any

from votive.confidence.labelled import checked_results
from votive.confidence.weights import check_comparable, graded_shares, scaled
from votive.errors import InputError
from votive.result import Result

# For one model: its score from 0 to 1 on each question that it was asked, by the question's index.
_Scores = dict[int, float]

# Even a free model takes only most of an equally good model's samples, as their errors differ.
_LOWEST_COST_RATIO = 0.01


def fit_routing(
    results: Iterable[Result[Any]],
    gold: Iterable[Any] | None,
    same: Callable[[Any, Any], bool] | None,
) -> dict[str, float]:
    """Return each model's weight, scaled so that the highest is 1."""
    results = checked_results(results)
    if gold is None:
        check_comparable(results, labelled=False)
        scores = _self_agreement(results)
    else:
        # An unreadable sample counts as wrong here, since it was paid for and gave nothing.
        shares = graded_shares(results, gold, same)
        scores = {name: {q: right for q, (right, _) in by.items()} for name, by in shares.items()}
    # Without a single sample, the prior alone would rate a model as right half of the time.
    rated = {name: own for name, own in scores.items() if own}
    return dict.fromkeys(scores, 0.0) | routing_weights(rated, _costs_per_sample(results))


def routing_weights(scores: Mapping[str, _Scores], costs: Mapping[str, float]) -> dict[str, float]:
    """Turn each model's scores, and the dollars of one of its samples, into weights."""
    weights = {}
    for name, own in scores.items():
        right = sum(own.values())
        odds = (right + 1) / (len(own) - right + 1)
        weights[name] = odds**2 * _discount(name, scores, costs)
    return scaled(weights)


def _self_agreement(results: Sequence[Result[Any]]) -> dict[str, _Scores]:
    """Score a model by the share of the pairs of its samples that give the same answer."""
    scores: dict[str, _Scores] = {model.name: {} for result in results for model in result.models}
    for index, result in enumerate(results):
        # A model that always declines agrees with itself, and is of no use.
        answers = {
            place
            for place, candidate in enumerate(result.candidates)
            if not (candidate.declined or candidate.not_in_context)
        }
        for name, drawn in Counter(sample.model for sample in result.samples).items():
            if drawn > 1:
                own = (s.candidate for s in result.samples if s.model == name)
                counts = Counter(place for place in own if place in answers).values()
                scores[name][index] = sum(math.comb(n, 2) for n in counts) / math.comb(drawn, 2)
    if lacking := [name for name, own in scores.items() if not own]:
        raise InputError(
            f"Without gold answers, each model needs two or more samples of a question, and "
            f"{lacking[0]} has none. Fit on Results of MajorityVote(4), or give the gold answers."
        )
    return scores


def _costs_per_sample(results: Sequence[Result[Any]]) -> dict[str, float]:
    """Return the mean dollars of one sample, for the models whose every request had a price."""
    reports = defaultdict(list)
    for result in results:
        for model in result.models:
            if model.samples:
                reports[model.name].append(model)
    return {
        name: sum(report.cost or 0 for report in own) / sum(report.samples for report in own)
        for name, own in reports.items()
        if all(report.cost is not None for report in own)
    }


def _discount(name: str, scores: Mapping[str, _Scores], costs: Mapping[str, float]) -> float:
    """Return the factor by which a model's weight falls because a cheaper one may be as good.

    It is the ratio of their costs if the cheaper one scored as high, and rises to 1 as the
    questions show that the cheaper one is worse.
    """
    return min(
        (
            max(cost / costs[name], _LOWEST_COST_RATIO) ** _as_good(scores[other], scores[name])
            for other, cost in costs.items()
            if name in costs and cost < costs[name]
        ),
        default=1.0,
    )


def _as_good(cheap: _Scores, dear: _Scores) -> float:
    """Return 1 if `cheap` scored as high, and otherwise the p-value of a paired test."""
    gaps = [cheap[question] - dear[question] for question in cheap if question in dear]
    if len(gaps) < 2:
        return 0.0
    if (gap := fmean(gaps)) >= 0:
        return 1.0
    error = stdev(gaps) / math.sqrt(len(gaps))
    return 2 * NormalDist().cdf(gap / error) if error else 0.0
