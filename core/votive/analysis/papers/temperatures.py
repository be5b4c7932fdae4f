"""Compare fixed with adaptive temperature from every start, as Li et al. do."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from statistics import fmean
from typing import Any, NamedTuple

from votive.analysis import intervals
from votive.analysis.graded import GradedRecording, groups_of
from votive.analysis.runs import Contender, ThresholdN, one_sample, prompt_name, simulated
from votive.analysis.tables import Column, Table
from votive.storage.contents import SampleKey
from votive.strategies.adaptive import AdaptiveTemperature
from votive.strategies.base import Strategy
from votive.strategies.majority import MajorityVote

STARTS = tuple(tenths / 10 for tenths in range(1, 11))
BUDGETS = (10, 20, 40)

_DIFFICULTY = {"under 25%": 0.25, "25 to 50%": 0.5, "50 to 75%": 0.75, "75% or more": 1.01}
_SAMPLES = Column("samples", "N", "count")
_GAIN = Column("gain", "gain", "points")
_MEANS = [
    Column("mean_fixed", "Mean, fixed", "percent"),
    Column("mean_adaptive", "Mean, adaptive", "percent"),
]


class _Sweep(NamedTuple):
    """Holds one model's scores at one budget, by start and then by labelled question."""

    key: SampleKey
    samples: int
    fixed: list[list[float]]
    adaptive: list[list[float]]

    @property
    def name(self) -> dict[str, Any]:
        key = self.key
        return {"model": key.model, "prompt": prompt_name(key.reasoning), "samples": self.samples}

    def means(self, places: Sequence[int]) -> dict[str, float]:
        fixed, adaptive = (
            [fmean(scores[place] for scores in kind) for place in places]
            for kind in (self.fixed, self.adaptive)
        )
        gain = intervals.difference(adaptive, fixed).fields("gain")
        return {"mean_fixed": fmean(fixed), "mean_adaptive": fmean(adaptive), **gain}


def temperature_tables(
    graded: GradedRecording, names: list[Column], by: Sequence[str], threshold_n: ThresholdN
) -> dict[str, Table]:
    """Build the tables. They have rows only for models with samples at all ten starts."""
    sweeps = [sweep for key in graded.main_keys for sweep in _sweeps(graded, key, threshold_n)]
    every = range(len(graded.labelled))
    summary = Table(
        "adaptive",
        "Fixed against adaptive temperature",
        [
            *names,
            _SAMPLES,
            *_MEANS,
            _GAIN,
            Column("max_fixed", "Max, fixed", "percent"),
            Column("max_adaptive", "Max, adaptive", "percent"),
        ],
        [
            sweep.name
            | sweep.means(every)
            | {"max_fixed": max(map(fmean, sweep.fixed))}
            | {"max_adaptive": max(map(fmean, sweep.adaptive))}
            for sweep in sweeps
        ],
        "Mean and Max are over the starting temperatures 0.1 to 1.0. Max is the best of ten noisy "
        f"figures, so it is too high in both columns. threshold_n is {threshold_n!r}.",
    )
    by_start = Table(
        "by_start",
        "By starting temperature",
        [
            *names,
            _SAMPLES,
            Column("start", "start", "text"),
            *(Column(key, key, "percent") for key in ("fixed", "adaptive")),
        ],
        [
            sweep.name | {"start": start, "fixed": fmean(fixed), "adaptive": fmean(adaptive)}
            for sweep in sweeps
            for start, fixed, adaptive in zip(STARTS, sweep.fixed, sweep.adaptive, strict=True)
        ],
    )
    by_difficulty = Table(
        "by_difficulty",
        "By difficulty",
        [
            *names,
            _SAMPLES,
            *(Column(key, key, "text") for key in ("column", "value")),
            Column("questions", "questions", "count"),
            *_MEANS,
            _GAIN,
        ],
        [
            sweep.name
            | {"column": column, "value": value, "questions": len(places)}
            | sweep.means(places)
            for sweep in {sweep.key: sweep for sweep in sweeps}.values()
            for column, value, places in _difficulties(graded, sweep.key, by)
        ],
        "At the largest N. Name your own column of difficulty levels with --by.",
    )
    return {table.name: table for table in (summary, by_start, by_difficulty)}


def _sweeps(graded: GradedRecording, key: SampleKey, threshold_n: ThresholdN) -> Iterator[_Sweep]:
    depth = min(graded.depths.get(key._replace(temperature=start), 0) for start in STARTS)
    if not graded.labelled or depth < 2:
        return
    gold = [question.correct for question in graded.questions]

    def scores(strategy: Strategy) -> list[float]:
        contender = Contender(strategy, (key.model,), key.reasoning)
        return simulated(graded, contender).as_in_papers.scores(gold)

    for n in [budget for budget in BUDGETS if budget <= depth] or [depth]:
        fixed = [scores(MajorityVote(n, start)) for start in STARTS]
        adaptive = [scores(AdaptiveTemperature(n, t, threshold_n=threshold_n)) for t in STARTS]
        yield _Sweep(key, n, fixed, adaptive)


def _difficulties(
    graded: GradedRecording, key: SampleKey, by: Sequence[str]
) -> Iterator[tuple[str, str, list[int]]]:
    """Group the questions by the user's columns, or else by how often one sample is right."""
    for column in by:
        yield from ((column, *group) for group in groups_of(graded, column).items())
    if by:
        return
    gold = [question.correct for question in graded.questions]
    singles = [one_sample(graded, key._replace(temperature=t)).scores(gold) for t in STARTS]
    rates = [fmean(scores) for scores in zip(*singles, strict=True)]
    bands = [next(band for band, end in _DIFFICULTY.items() if rate < end) for rate in rates]
    for band in _DIFFICULTY:
        if places := [place for place, own in enumerate(bands) if own == band]:
            yield "one sample is right", band, places
