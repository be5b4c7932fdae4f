"""Fitting the weights of a WeightedVote.

A model's weight is the square of its odds of being right. Log-odds would be best for independent
voters, but models share their errors, and then the better ones must count for much more.
"""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable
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
    pairs = [pair for pair in paired(results, gold, "gold") if pair[1] is not None]
    _check_comparable([result for result, _ in pairs])
    # Sums of each question's shares, so that a long vote counts no more than a short one. An
    # unreadable sample casts no vote, and is neither right nor wrong.
    right: dict[str, float] = defaultdict(float)
    wrong: dict[str, float] = defaultdict(float)
    for result, expected in pairs:
        is_right = [
            not candidate.not_in_context
            and (same(candidate.answer, expected) if same else _matches(candidate, expected))
            for candidate in result.candidates
        ]
        drawn = Counter(sample.model for sample in result.samples)
        for sample in result.samples:
            if sample.candidate is not None:
                tally = right if is_right[sample.candidate] else wrong
                tally[sample.model] += 1 / drawn[sample.model]
    if not right:
        result, expected = pairs[0]
        raise InputError(
            f"No sample matches its gold answer; the first Result has {result.answer!r:.60} and "
            f"its gold is {expected!r:.60}. Give the right answers themselves, in the Results' "
            "order, or compare them with same=."
        )
    names = dict.fromkeys(model.name for result, _ in pairs for model in result.models)
    # A model that never gave a readable answer gets no weight.
    odds = {
        name: (right[name] + 1) / (wrong[name] + 1) if right[name] or wrong[name] else 0.0
        for name in names
    }
    best = max(odds.values())
    return {name: float(f"{(value / best) ** 2:.4g}") for name, value in odds.items()}


def _matches(candidate: Candidate[Any], gold: Any) -> bool:
    if candidate.answer == gold:
        return True
    return text_key(str(candidate)) == text_key(str(Candidate(answer=gold, votes=0)))


def _check_comparable(results: list[Result[Any]]) -> None:
    """Refuse Results that cannot show which model is the better."""
    asked = [
        {model.name for model in result.models if model.samples or model.lost}
        for result in results
        if result.samples
    ]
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
