"""Fitting the weights of a WeightedVote.

A model's weight is the square of its odds of being right. Log-odds would be best for independent
voters, but models share their errors, and then the better ones must count for much more.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterable, Mapping
from typing import Any

from votive.confidence.labelled import paired
from votive.errors import InputError
from votive.parsing.text_keys import text_key
from votive.result import Candidate, Result

_MIN_QUESTIONS = 10


def fit_weights(
    results: Iterable[Result[Any]], gold: Iterable[Any], same: Callable[[Any, Any], bool] | None
) -> dict[str, float]:
    """Return each model's weight, scaled so that the best model has 1."""
    return vote_weights(graded_shares(results, gold, same))


def vote_weights(by_model: Mapping[str, Mapping[int, tuple[float, float]]]) -> dict[str, float]:
    """Turn the shares that `graded_shares` gives into weights."""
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
    if len(asked) < _MIN_QUESTIONS and not labelled:
        raise InputError(
            f"Weights need at least {_MIN_QUESTIONS} questions, and there are {len(asked)}."
        )
    if len(asked) < _MIN_QUESTIONS:
        raise InputError(
            f"Too few labels: weights need at least {_MIN_QUESTIONS} questions with a gold "
            f"answer, and there are {len(asked)}. Label more; 100 is a good number."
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
