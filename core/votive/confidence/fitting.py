"""What every fit shares: checks of the labelled Results, and logistic regression without numpy."""

from __future__ import annotations

import math
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

from votive.errors import InputError
from votive.result import Result


def paired(
    results: Iterable[Result[Any]], labels: Iterable[Any], name: str
) -> list[tuple[Result[Any], Any]]:
    """Pair each Result with its label. `name` is the labels' argument name, for errors."""
    results, labels = checked_results(results), _listed(labels, name)
    if len(results) != len(labels):
        raise InputError(
            f"There are {len(results)} results but {len(labels)} entries in {name}. "
            "Give one for each Result, in the same order."
        )
    return list(zip(results, labels, strict=True))


def checked_results(results: Iterable[Result[Any]]) -> list[Result[Any]]:
    results = _listed(results, "results")
    for index, result in enumerate(results):
        if not isinstance(result, Result):
            raise InputError(
                f"results[{index}] is not a Result but {result!r:.80}. Leave out failed "
                "questions, and their labels."
            )
    return results


def _listed(value: object, name: str) -> list[Any]:
    if isinstance(value, str | Mapping | set | Result) or not isinstance(value, Iterable):
        raise InputError(f"{name} must be a list with one entry per question, not {value!r:.80}.")
    return list(value)


class Point(NamedTuple):
    """Stands for `total` labels with the same features, of which `right` are true."""

    features: tuple[float, ...]
    total: float
    right: float


class Prior(NamedTuple):
    mean: float
    deviation: float


class Fit(NamedTuple):
    weights: list[float]
    log_evidence: float
    """The log-probability of the labels under the priors, by Laplace's approximation."""


def sigmoid(logit: float) -> float:
    return (1 + math.tanh(logit / 2)) / 2


def fit_logistic(points: Sequence[Point], priors: Sequence[Prior]) -> Fit:
    """Find the most probable weights by Newton's method, halving a step that goes too far."""
    weights = [0.0] * len(priors)
    best = _log_posterior(points, priors, weights)
    for _ in range(100):
        step, log_determinant = _newton_step(points, priors, weights)
        if max(map(abs, step)) < 1e-8:
            break
        for halvings in range(30):
            moved = [w + change / 2**halvings for w, change in zip(weights, step, strict=True)]
            if (value := _log_posterior(points, priors, moved)) >= best - 1e-9:
                break
        weights, best = moved, value
    prior_width = sum(math.log(prior.deviation) for prior in priors)
    return Fit(weights, best - prior_width - log_determinant / 2)


def _logit(point: Point, weights: Sequence[float]) -> float:
    return sum(w * x for w, x in zip(weights, point.features, strict=True))


def _log_posterior(
    points: Sequence[Point], priors: Sequence[Prior], weights: Sequence[float]
) -> float:
    total = (
        -sum(((w - p.mean) / p.deviation) ** 2 for w, p in zip(weights, priors, strict=True)) / 2
    )
    for point in points:
        logit = _logit(point, weights)
        softplus = max(logit, 0) + math.log1p(math.exp(-abs(logit)))
        total += point.right * logit - point.total * softplus
    return total


def _newton_step(
    points: Sequence[Point], priors: Sequence[Prior], weights: Sequence[float]
) -> tuple[list[float], float]:
    """Return the step, and the log-determinant of the negative Hessian."""
    size = len(priors)
    # Each row holds a row of the negative Hessian, and then that weight's gradient.
    rows = [[0.0] * (size + 1) for _ in priors]
    for i, (mean, deviation) in enumerate(priors):
        rows[i][i] = deviation**-2
        rows[i][size] = (mean - weights[i]) * deviation**-2
    for point in points:
        p = sigmoid(_logit(point, weights))
        variance, residual = point.total * p * (1 - p), point.right - point.total * p
        for row, x in zip(rows, point.features, strict=True):
            for j, other in enumerate(point.features):
                row[j] += variance * x * other
            row[size] += residual * x
    log_determinant = 0.0
    for i in range(size):
        pivot = rows[i][i]
        log_determinant += math.log(pivot)
        rows[i] = [value / pivot for value in rows[i]]
        for j in range(size):
            if j != i:
                rows[j] = [a - rows[j][i] * b for a, b in zip(rows[j], rows[i], strict=True)]
    return [row[size] for row in rows], log_determinant
