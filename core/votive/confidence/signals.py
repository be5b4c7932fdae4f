"""Adjust a vote's lead by its replies' length and log-probability, where labels show they help.

A vote that stops early has few distinct counts, and these signals tell its votes apart. Each is
standardised per model, since models differ far more than one model's replies do.
"""

from __future__ import annotations

import math
from collections import Counter, defaultdict
from collections.abc import Hashable, Sequence
from itertools import combinations
from statistics import fmean, pstdev
from typing import Annotated, Literal

from pydantic import Field, FiniteFloat

from votive.confidence.curve import Curve, stretch
from votive.confidence.fitting import Point, Prior, fit_logistic
from votive.result import Evidence
from votive.sample import Frozen

Name = Literal["length", "logprob"]

# Log-odds per standard deviation. Long replies and unlikely ones tend to be wrong.
_PRIORS: dict[Name, Prior] = {"length": Prior(-0.4, 0.6), "logprob": Prior(0.4, 0.6)}
_COUNT_PRIORS = (Prior(0, 5), Prior(2, 2))
# A signal is used only if it makes the labels this much more probable, in nats.
_MIN_GAIN = 1.0
# The length of long reasoning is known to help, so it is used unless the labels speak against it.
_MIN_GAIN_IF_REASONED, _REASONED = -1.0, math.log(200)
_MAX_WEIGHT = 1.0
_MAX_DEVIATIONS = 3.0
_UNFAMILIAR_DEVIATIONS = 5.0
_MIN_VOTES_PER_MODEL = 10
_FOLDS = 5


class Signal(Frozen):
    name: Name
    weight: float = Field(ge=-_MAX_WEIGHT, le=_MAX_WEIGHT)
    """Moves `-log(1 - lead)` by this much for each standard deviation."""
    scales: dict[str, tuple[FiniteFloat, Annotated[FiniteFloat, Field(gt=0)]]]
    """Each model's mean and standard deviation."""

    def __hash__(self) -> int:
        return hash((self.name, self.weight))

    def score(self, evidence: Evidence, limit: float = _MAX_DEVIATIONS) -> float:
        """Return the vote's mean standard score, or 0 if its replies do not have this signal."""
        total = samples = 0.0
        for stats in evidence.replies:
            value = getattr(stats, self.name)
            if value is not None and stats.model in self.scales:
                mean, deviation = self.scales[stats.model]
                total += stats.samples * max(-limit, min(limit, (value - mean) / deviation))
                samples += stats.samples
        return total / samples if samples else 0.0


def offset_of(signals: Sequence[Signal], evidence: Evidence) -> float:
    """Add up the signals. Replies far outside the labelled ones cannot raise the confidence.

    Such replies point to another prompt or kind of question, of which the labels say nothing.
    """
    total = 0.0
    for signal in signals:
        offset = signal.weight * signal.score(evidence)
        if offset < 0 or abs(signal.score(evidence, math.inf)) < _UNFAMILIAR_DEVIATIONS:
            total += offset
    return total


def fit_signals(
    votes: Sequence[tuple[Evidence, bool]], questions: Sequence[Hashable], curve: Curve
) -> tuple[tuple[Signal, ...], list[float]]:
    """Return the signals that help, and each labelled vote's offset.

    A vote's offset uses weights that were fitted on other questions. Otherwise the weights would
    move its own errors down the ranking, and an error rate read from it would be too low.
    """
    signals = [signal for name in _PRIORS if (signal := _scaled(name, votes)).scales]
    rows = [
        (stretch(curve.lead(evidence)), [signal.score(evidence) for signal in signals], right)
        for evidence, right in votes
    ]
    weights = _weights(signals, rows)
    if not any(weights):
        return (), [0.0] * len(votes)
    numbers: dict[Hashable, int] = {}
    folds = [numbers.setdefault(question, len(numbers)) % _FOLDS for question in questions]
    held_out = [
        _weights(signals, [row for row, own in zip(rows, folds, strict=True) if own != fold])
        for fold in range(_FOLDS)
    ]
    offsets = [
        sum(weight * score for weight, score in zip(held_out[fold], scores, strict=True))
        for (_, scores, _), fold in zip(rows, folds, strict=True)
    ]
    pairs = zip(signals, weights, strict=True)
    return tuple(s.model_copy(update={"weight": w}) for s, w in pairs if w), offsets


def _scaled(name: Name, votes: Sequence[tuple[Evidence, bool]]) -> Signal:
    values = defaultdict(list)
    for evidence, _ in votes:
        for stats in evidence.replies:
            if (value := getattr(stats, name)) is not None:
                values[stats.model].append(value)
    scales = {
        model: (round(fmean(own), 4), deviation)
        for model, own in values.items()
        if len(own) >= _MIN_VOTES_PER_MODEL and (deviation := round(pstdev(own), 4))
    }
    return Signal(name=name, weight=0, scales=scales)


def _weights(
    signals: Sequence[Signal], rows: Sequence[tuple[float, list[float], bool]]
) -> list[float]:
    """Fit each subset of the signals beside the lead, and return the weights of the best."""
    if not signals:
        return []
    fits = {}
    for size in range(len(signals) + 1):
        for used in combinations(range(len(signals)), size):
            totals: Counter[tuple[float, ...]] = Counter()
            rights: Counter[tuple[float, ...]] = Counter()
            for lead, scores, right in rows:
                features = (1, round(lead, 2), *(round(scores[index], 1) for index in used))
                totals[features] += 1
                rights[features] += right
            points = [
                Point(features, total, rights[features]) for features, total in totals.items()
            ]
            priors = (*_COUNT_PRIORS, *(_PRIORS[signals[index].name] for index in used))
            fits[used] = fit_logistic(points, priors)
    needed = list(map(_gain_needed, signals))
    used = max(fits, key=lambda each: fits[each].log_evidence - sum(needed[i] for i in each))
    _, slope, *found = fits[used].weights
    # The weights are in units of the lead, which keeps some weight even where it predicts little.
    unit = max([slope, *(abs(weight) / _MAX_WEIGHT for weight in found)])
    weights = {index: round(weight / unit, 4) for index, weight in zip(used, found, strict=True)}
    return [weights.get(index, 0.0) for index in range(len(signals))]


def _gain_needed(signal: Signal) -> float:
    is_long = signal.name == "length" and all(m >= _REASONED for m, _ in signal.scales.values())
    return _MIN_GAIN_IF_REASONED if is_long else _MIN_GAIN
