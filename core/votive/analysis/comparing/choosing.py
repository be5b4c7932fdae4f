"""Measure setups, choose the cheapest that is as good as the best, and cross-validate that.

The best of many setups looks better on the questions that chose it than it will on new ones. So
the choice is made again without each fold, and scored on that fold alone.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from statistics import NormalDist, fmean
from typing import Any, NamedTuple

from votive.analysis import intervals
from votive.analysis.graded import Fold, GradedRecording, Places, at
from votive.analysis.intervals import Estimate, coverage, difference
from votive.analysis.runs import StrategyRun, prompt_name
from votive.confidence.curve import Level
from votive.confidence.promise import safe_levels

NO_GAIN = 0.005
LARGE_GAIN = 0.05

_SIGNIFICANCE = 0.05
_WORTHWHILE = 0.8
# In the correction for multiple tests, all the subsets and cascades count as this many rows.
_SCREENED_AS_ROWS = 3


@dataclass(frozen=True, eq=False)
class Metrics:
    """Holds one run's metrics. `scores` and `confidences` cover the labelled questions only."""

    run: StrategyRun
    scores: list[float]
    confidences: list[float]
    gain: Estimate | None
    agreement: float
    """The share of questions on which the run agrees with the largest vote."""

    def mean(self, *spent: str) -> float:
        return sum(self.run.spent[key] for key in spent) / len(self.run.picks)

    @property
    def tokens(self) -> float:
        return self.mean("input_tokens", "output_tokens")

    @property
    def cost(self) -> float | None:
        """Return the dollars per question, or None if a price is unknown."""
        return self.mean("cost") if self.run.priced else None

    @property
    def auroc(self) -> float | None:
        return intervals.auroc(self.confidences, self.scores) if self.confidences else None

    def identity(self, graded: GradedRecording) -> dict[str, Any]:
        models = self.run.models
        together = len(models) > 1 and list(models) == graded.recording.models
        return {
            "strategy": self.run.name,
            "models": "all" if together else ", ".join(models),
            "prompt": prompt_name(self.run.reasoning),
        }

    def row(self, graded: GradedRecording) -> dict[str, Any]:
        unknown = [f"{key}{end}" for key in ("accuracy", "gain") for end in ("", "_low", "_high")]
        calibrated = self.confidences and intervals.calibration_error(self.confidences, self.scores)
        return {
            **self.identity(graded),
            **dict.fromkeys(unknown),
            **(intervals.share(self.scores).fields("accuracy") if self.scores else {}),
            **(self.gain.fields("gain") if self.gain else {}),
            "agreement": self.agreement,
            "samples": self.mean("samples"),
            "requests": self.mean("requests"),
            "tokens": self.tokens or None,
            "input_tokens": self.mean("input_tokens"),
            "output_tokens": self.mean("output_tokens"),
            "cost": self.cost and float(f"{self.cost:.6g}"),
            "ece": calibrated if self.confidences else None,
            "auroc": self.auroc,
        }


def measurer(
    graded: GradedRecording, runs: Sequence[StrategyRun], baseline: StrategyRun
) -> Callable[[StrategyRun], Metrics]:
    """Return a function that measures a run against `baseline` and the largest of `runs`."""
    gold = [question.correct for question in graded.questions]
    base = baseline.scores(gold)
    largest = max(runs, key=lambda run: (run.reasoning == baseline.reasoning, run.spent["samples"]))

    def measure(run: StrategyRun) -> Metrics:
        scores = run.scores(gold)
        return Metrics(
            run,
            scores,
            [run.confidences[i] for i in graded.labelled] if run.confidences else [],
            intervals.difference(scores, base) if scores and run is not baseline else None,
            fmean(run.scores(largest.picks)),
        )

    return measure


class Contest(NamedTuple):
    """Holds all that there is to choose from."""

    votes: Sequence[Metrics]
    """The votes that always have a row."""
    screened: Callable[[Places], Sequence[Metrics]]
    """Gives the subsets and cascades, having seen only the gold answers at these places."""
    single: Metrics
    """The best single sample."""
    singles: Sequence[Metrics]
    """One sample of each model, prompt and temperature."""
    folds: Sequence[Fold]

    def candidates(self, train: Places) -> list[Metrics]:
        return [*self.singles, *self.votes, *self.screened(train)]


class Selection(NamedTuple):
    chosen: Metrics
    best: Metrics
    """The most accurate vote, among the proven ones if there are any."""
    gained: bool
    """True if a vote is proven to beat the best single sample."""
    bar: float
    """The z-score that proves the gain of `best`."""
    votes: int
    """How many votes were tried."""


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


def most_accurate(contest: Contest, train: Places) -> Selection:
    """Choose a vote that is proven to beat the best single sample, or else that or its match."""
    right = {metrics: sum(at(metrics.scores, train)) for metrics in contest.singles}
    single = max([contest.single, *right], key=right.__getitem__)
    screened = contest.screened(train)
    # The best of many looks better than it is, so apply a weighted Bonferroni correction.
    weights = dict.fromkeys(contest.votes, 1.0)
    weights |= {metrics: min(1.0, _SCREENED_AS_ROWS / len(screened)) for metrics in screened}
    level = _SIGNIFICANCE / max(sum(weights.values()), 2)
    bars = {m: NormalDist().inv_cdf(1 - level * weight) for m, weight in weights.items()}
    base, scores = at(single.scores, train), {m: at(m.scores, train) for m in weights}
    gains = {metrics: difference(own, base) for metrics, own in scores.items()}
    proven = [m for m, gain in gains.items() if (gain.low + gain.high) / 2 > bars[m] * gain.error]
    best, chosen = best_and_chosen({m: scores[m] for m in proven or weights})
    gained = bool(proven) and gains[best].value > NO_GAIN
    if not gained:
        chosen = _cheaper_match([*contest.singles, *weights], single, train)
    return Selection(chosen, best, gained, bars[best], len(weights))


def held_out_accuracy(contest: Contest) -> list[float]:
    """Score all of `most_accurate`, with its test for a gain, on each fold in turn."""
    chosen = ((most_accurate(contest, train).chosen, test) for train, test in contest.folds)
    return [score for metrics, test in chosen for score in at(metrics.scores, test)]


def _cheaper_match(candidates: Iterable[Metrics], single: Metrics, train: Places) -> Metrics:
    """Return the cheapest setup that is as accurate as `single` for clearly fewer dollars.

    Its interval must also rule out a large loss. If there is no such setup, return `single`.
    """
    base, matches = at(single.scores, train), [single]
    for metrics in candidates if single.cost else ():
        if metrics.cost is not None and metrics.cost <= _WORTHWHILE * (single.cost or 0):
            gain = difference(at(metrics.scores, train), base)
            matches += [metrics] * (gain.value >= -NO_GAIN and gain.low > -LARGE_GAIN)
    return cheapest(matches)


def answered(metrics: Metrics, max_error: float, train: Places, test: Places) -> list[float]:
    """Mark with 1 the `test` questions above the threshold that `train` can promise.

    This is the test of `Calibration.threshold_for`, on the uncalibrated confidence. One sample
    has no confidence to calibrate, and promises nothing.
    """
    if not (metrics.confidences and max_error):
        return [0.0] * len(test)
    levels, before = [], (0, 0.0)
    for level, count, wrong in coverage(at(metrics.confidences, train), at(metrics.scores, train)):
        errors = round(wrong - before[1])
        levels.append(Level(lead=level, right=count - before[0] - errors, wrong=errors))
        before = count, wrong
    safe = len(levels) if max_error == 1 else safe_levels(levels, max_error)
    threshold = levels[safe - 1].lead if safe else float("inf")
    return [float(metrics.confidences[place] >= threshold) for place in test]


def by_share_answered(
    candidates: Sequence[Metrics], max_error: float, train: Places
) -> Iterator[Metrics]:
    """Yield the setups that can promise `max_error`, each the best choice among those left."""
    marks = {metrics: answered(metrics, max_error, train, train) for metrics in candidates}
    useful = {metrics: own for metrics, own in marks.items() if any(own)}
    while useful:
        yield (chosen := best_and_chosen(useful)[1])
        del useful[chosen]


def held_out_answers(contest: Contest, max_error: float) -> list[float]:
    """Score the first of `by_share_answered` and its threshold, on the questions it answers."""
    scores = []
    for train, test in contest.folds:
        if chosen := next(by_share_answered(contest.candidates(train), max_error, train), None):
            marks = zip(test, answered(chosen, max_error, train, test), strict=True)
            scores += [chosen.scores[place] for place, mark in marks if mark]
    return scores
