"""Fit the weights of a WeightedVote or a RoutedVote, from labels, self-agreement and costs.

A model's weight is the square of its odds of being right. Log-odds would be best for independent
voters, but models share their errors, and then the better ones must count for much more.
"""

from __future__ import annotations

import math
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from statistics import NormalDist, fmean, stdev
from typing import Any

from votive.confidence.fitting import checked_results, paired
from votive.errors import InputError
from votive.parsing.text_keys import text_key
from votive.result import Candidate, Result

_MIN_QUESTIONS = 10


def vote_weights(by_model: Mapping[str, Mapping[int, tuple[float, float]]]) -> dict[str, float]:
    """Turn the shares that `graded_shares` gives into weights, of which the highest is 1."""
    weights = {}
    for name, shares in by_model.items():
        right = sum(right for right, _ in shares.values())
        wrong = sum(wrong for _, wrong in shares.values())
        # A model that never gave a readable answer gets no weight.
        weights[name] = ((right + 1) / (wrong + 1)) ** 2 if right or wrong else 0.0
    return scaled(weights)


def scaled(weights: Mapping[str, float]) -> dict[str, float]:
    best = max(weights.values())
    return {name: float(f"{weight / best:.4g}") for name, weight in weights.items()}


def graded_shares(
    results: Iterable[Result[Any]], gold: Iterable[Any], same: Callable[[Any, Any], bool] | None
) -> dict[str, dict[int, tuple[float, float]]]:
    """Return, by model and question, the shares of its samples that were right and wrong.

    With shares, a long vote counts no more than a short one. An unreadable sample is in neither.
    """
    pairs = [pair for pair in paired(results, gold, "gold") if pair[1] is not None]
    check_comparable([result for result, _ in pairs], labelled=True)
    shares: dict[str, dict[int, tuple[float, float]]] = {
        model.name: {} for result, _ in pairs for model in result.models
    }
    for index, (result, expected) in enumerate(pairs):
        is_right = [
            not (candidate.not_in_context or candidate.declined)
            and bool(same(candidate.answer, expected) if same else _matches(candidate, expected))
            for candidate in result.candidates
        ]
        read = (sample for sample in result.samples if sample.candidate is not None)
        graded = Counter((sample.model, is_right[sample.candidate or 0]) for sample in read)
        for name, drawn in Counter(sample.model for sample in result.samples).items():
            shares[name][index] = graded[name, True] / drawn, graded[name, False] / drawn
    if not any(right for own in shares.values() for right, _ in own.values()):
        result, expected = pairs[0]
        raise InputError(
            f"No sample matches its gold answer; the first Result has {result.answer!r:.60} and "
            f"its gold is {expected!r:.60}. Give the right answers themselves, in the Results' "
            "order, or compare them with same=."
        )
    return shares


def _matches(candidate: Candidate[Any], gold: Any) -> bool:
    if candidate.answer == gold:
        return True
    return text_key(str(candidate)) == text_key(str(Candidate(answer=gold, votes=0)))


def check_comparable(results: list[Result[Any]], *, labelled: bool) -> None:
    """Refuse Results that cannot show which model is the better."""
    asked = [
        {model.name for model in result.models if model.samples or model.lost}
        for result in results
        if result.samples
    ]
    if len(asked) < _MIN_QUESTIONS:
        kind = "questions with a gold answer" if labelled else "questions"
        raise InputError(
            f"Weights need at least {_MIN_QUESTIONS} {kind}, and there are {len(asked)}. "
            "Add more; 100 is a good number."
        )
    names = {model.name for result in results for model in result.models}
    for name in sorted(names):
        # A cascade shows its expensive models only the hard questions, so they look weak.
        if (count := sum(name in models for models in asked)) < 0.9 * len(asked):
            raise InputError(
                f"{name} was asked only {count} of the {len(asked)} questions, so the models "
                "cannot be compared. Fit on Results of a strategy that asks them all, such as "
                "MajorityVote."
            )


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
