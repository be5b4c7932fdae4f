"""Choose the cheapest setup that is as good as the best, and cross-validate that choice.

The best of many setups looks better on the questions that chose it than it will on new ones. So
the choice is made again without each fold, and scored on that fold alone.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import compress
from statistics import NormalDist, fmean
from typing import NamedTuple

from votive.analysis.graded import GradedRecording, Places, at
from votive.analysis.intervals import Estimate, difference, tally
from votive.analysis.runs import StrategyRun, one_sample
from votive.analysis.search import Search
from votive.confidence.curve import Level
from votive.confidence.promise import safe_levels

NO_GAIN = 0.005
LARGE_GAIN = 0.05

_SIGNIFICANCE = 0.05
_WORTHWHILE = 0.8
# In the correction for multiple tests, all the subsets and cascades count as this many rows.
_SCREENED_AS_ROWS = 3


class Selection(NamedTuple):
    chosen: StrategyRun
    best: StrategyRun
    """The most accurate vote, among the proven ones if there are any."""
    gained: bool
    """True if a vote is proven to beat the best single sample."""
    bar: float
    """The z-score that proves the gain of `best`."""
    votes: int
    """How many votes were tried."""


class Contest:
    """Holds all that there is to choose from: single samples, `runs`, and what `searches` find."""

    def __init__(
        self, graded: GradedRecording, runs: Sequence[StrategyRun], searches: Sequence[Search]
    ) -> None:
        self.graded, self._searches = graded, searches
        keys = dict.fromkeys([*graded.main_keys, *graded.depths])
        self.singles = {key: one_sample(graded, key) for key in keys}
        # The strongest single sample is the one to beat, at any temperature: else a vote would get
        # the credit for a better temperature. Without labels, that is simply the first.
        self.single = single = max(self.singles.values(), key=lambda run: sum(run.scores))
        shown = [
            run
            for key, run in self.singles.items()
            if key in graded.main_keys or run is single or not key.temperature
        ]
        self.largest = max(
            [*shown, *runs],
            key=lambda run: (run.setup.reasoning == single.setup.reasoning, run.spent["samples"]),
        )
        given = [run.setup for run in runs]
        found = [run for each in searches for run in each.listed() if run.setup not in given]
        self.listed = [*shown, *runs, *found]
        """The setups that always have a row."""
        self.votes = [run for run in self.listed if run.setup.votes]

    def gain(self, run: StrategyRun) -> Estimate:
        return difference(run.scores, self.single.scores)

    def candidates(self, train: Places) -> list[StrategyRun]:
        return [*self.singles.values(), *self.votes, *self._screened(train)]

    def most_accurate(self, train: Places) -> Selection:
        """Choose a vote that is proven to beat the best single sample, or else it or its match."""
        singles, screened = self.singles.values(), self._screened(train)
        single = max([self.single, *singles], key=lambda run: sum(at(run.scores, train)))
        # The best of many looks better than it is, so apply a weighted Bonferroni correction.
        weights = dict.fromkeys(self.votes, 1.0)
        weights |= {run: min(1.0, _SCREENED_AS_ROWS / len(screened)) for run in screened}
        level = _SIGNIFICANCE / max(sum(weights.values()), 2)
        bars = {run: NormalDist().inv_cdf(1 - level * weight) for run, weight in weights.items()}
        base, scores = at(single.scores, train), {run: at(run.scores, train) for run in weights}
        gains = {run: difference(own, base) for run, own in scores.items()}
        proven = [run for run, g in gains.items() if (g.low + g.high) / 2 > bars[run] * g.error]
        best, chosen = _best_and_chosen({run: scores[run] for run in proven or weights})
        gained = bool(proven) and gains[best].value > NO_GAIN
        if not gained:
            chosen = _cheaper_match([*singles, *weights], single, train)
        return Selection(chosen, best, gained, bars[best], len(weights))

    def held_out_accuracy(self) -> list[float]:
        """Score all of `most_accurate`, with its test for a gain, on each fold in turn."""
        chosen = ((self.most_accurate(train).chosen, test) for train, test in self.graded.folds)
        return [score for run, test in chosen for score in at(run.scores, test)]

    def most_answered(self, max_error: float, train: Places) -> Iterator[StrategyRun]:
        """Yield the setups that can promise `max_error`, each the best choice among those left."""
        marks = {run: answered(run, max_error, train, train) for run in self.candidates(train)}
        useful = {run: own for run, own in marks.items() if any(own)}
        while useful:
            yield (chosen := _best_and_chosen(useful)[1])
            del useful[chosen]

    def held_out_answers(self, max_error: float) -> list[float]:
        """Score the first of `most_answered` and its threshold, on the questions it answers."""
        scores: list[float] = []
        for train, test in self.graded.folds:
            if chosen := next(self.most_answered(max_error, train), None):
                scores += compress(
                    at(chosen.scores, test), answered(chosen, max_error, train, test)
                )
        return scores

    def _screened(self, train: Places) -> list[StrategyRun]:
        return [run for search in self._searches for run in search.screened(train)]


def cheapest(candidates: Iterable[StrategyRun]) -> StrategyRun:
    """Compare by dollars if all have a price, then by tokens, then by samples."""
    runs = list(candidates)
    priced, counted = all(run.priced for run in runs), all(run.tokens for run in runs)
    return min(runs, key=lambda r: (r.mean("cost") * priced, r.tokens * counted, r.mean("samples")))


def _best_and_chosen(scores: Mapping[StrategyRun, list[float]]) -> tuple[StrategyRun, StrategyRun]:
    """Return the best, and the cheapest within one standard error or half a point of it."""
    means = {run: round(fmean(own), 9) for run, own in scores.items()}
    highest = max(means.values())
    best = cheapest(run for run, mean in means.items() if mean == highest)
    gaps = {run: difference(scores[best], own) for run, own in scores.items()}
    return best, cheapest(run for run, gap in gaps.items() if gap.value <= max(gap.error, NO_GAIN))


def _cheaper_match(runs: Iterable[StrategyRun], single: StrategyRun, train: Places) -> StrategyRun:
    """Return the cheapest setup that is as accurate as `single` for clearly fewer dollars.

    Its interval must also rule out a large loss. If there is no such setup, return `single`.
    """
    base, matches = at(single.scores, train), [single]
    for run in runs:
        if single.cost and run.cost is not None and run.cost <= _WORTHWHILE * single.cost:
            gain = difference(at(run.scores, train), base)
            matches += [run] * (gain.value >= -NO_GAIN and gain.low > -LARGE_GAIN)
    return cheapest(matches)


def answered(run: StrategyRun, max_error: float, train: Places, test: Places) -> list[float]:
    """Mark with 1 the `test` questions above the threshold that `train` can promise.

    This is the test of `Calibration.threshold_for`, on the uncalibrated confidence. One sample
    has no confidence to calibrate, and promises nothing.
    """
    if not (run.stated and max_error):
        return [0.0] * len(test)
    counts = tally(at(run.stated, train), at(run.scores, train))
    levels = [Level(lead=lead, right=right, wrong=wrong) for lead, right, wrong in counts]
    safe = len(levels) if max_error == 1 else safe_levels(levels, max_error)
    threshold = levels[safe - 1].lead if safe else float("inf")
    return [float(confidence >= threshold) for confidence in at(run.stated, test)]
