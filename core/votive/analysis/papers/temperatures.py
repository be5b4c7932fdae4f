"""Compare fixed with adaptive temperature from every start, as Li et al. do."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import suppress
from statistics import fmean
from typing import Any, NamedTuple

from votive.analysis import intervals
from votive.analysis.graded import GradedRecording, groups_of
from votive.analysis.runs import Contender, ThresholdN, one_sample, prompt_name, simulated
from votive.analysis.tables import Column, Table
from votive.storage.recording import SampleKey
from votive.strategies.adaptive import AdaptiveTemperature
from votive.strategies.base import Strategy, Votes
from votive.strategies.majority import MajorityVote

STARTS = tuple(tenths / 10 for tenths in range(1, 11))
BUDGETS = (10, 20, 40)

_DIFFICULTY = {"under 25%": 0.25, "25 to 50%": 0.5, "50 to 75%": 0.75, "75% or more": 1.01}
_MOVES = {"warmed": 1, "held": 0, "cooled": -1}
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
    moves: list[list[int]]
    """Whether the adaptive temperature ended above its start (1), at it (0) or below it (-1)."""
    dead_zone: list[dict[str, float]]
    """By start, the shares of the fixed and the adaptive votes that ended in the dead zone."""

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
    levels = {key: _levels(graded, key, by) for key in {sweep.key for sweep in sweeps}}
    moves = Table(
        "moves",
        "Where the temperature goes, by start",
        [
            *names,
            _SAMPLES,
            Column("start", "start", "text"),
            *(Column(name, name, "percent") for name in _MOVES),
            *(
                Column(f"dead_zone_{k}", f"dead zone, {k}", "percent")
                for k in ("fixed", "adaptive")
            ),
            *(Column(f"{name}_difficulty", f"difficulty if {name}") for name in _MOVES),
        ],
        [row for sweep in sweeps for row in _moves(sweep, levels[sweep.key])],
        "Shares of the questions, and their mean difficulty: that of the first --by column of "
        "numbers, or else how often one sample is wrong.",
    )
    return {table.name: table for table in (summary, by_start, by_difficulty, moves)}


def _sweeps(graded: GradedRecording, key: SampleKey, threshold_n: ThresholdN) -> Iterator[_Sweep]:
    depth = min(graded.depths.get(key._replace(temperature=start), 0) for start in STARTS)
    if not graded.labelled or depth < 2:
        return
    gold = [question.correct for question in graded.questions]

    def run(strategy: Strategy, kept: list[Votes]) -> list[float]:
        contender = Contender(strategy, (key.model,), key.reasoning)
        return simulated(graded, contender, keep=kept).as_in_papers.scores(gold)

    for n in [budget for budget in BUDGETS if budget <= depth] or [depth]:
        sweep = _Sweep(key, n, [], [], [], [])
        for start in STARTS:
            strategy = AdaptiveTemperature(n, start, threshold_n=threshold_n)
            kept: dict[str, list[Votes]] = {"fixed": [], "adaptive": []}
            sweep.fixed.append(run(MajorityVote(n, start), kept["fixed"]))
            sweep.adaptive.append(run(strategy, kept["adaptive"]))
            ends = (kept["adaptive"][i].rounds[-1][0].temperature for i in graded.labelled)
            sweep.moves.append([(end > start) - (end < start) for end in ends])
            sweep.dead_zone.append(
                {
                    f"dead_zone_{kind}": fmean(strategy.direction(v.margin, n) == 0 for v in votes)
                    for kind, votes in kept.items()
                }
            )
        yield sweep


def _moves(sweep: _Sweep, levels: Sequence[float]) -> Iterator[dict[str, Any]]:
    for start, moves, dead_zone in zip(STARTS, sweep.moves, sweep.dead_zone, strict=True):
        row = sweep.name | {"start": start} | dead_zone
        for name, move in _MOVES.items():
            own = [level for level, each in zip(levels, moves, strict=True) if each == move]
            row |= {name: len(own) / len(moves), f"{name}_difficulty": fmean(own) if own else None}
        yield row


def _right_rates(graded: GradedRecording, key: SampleKey) -> list[float]:
    """Return how often one sample is right on each labelled question, over all temperatures."""
    gold = [question.correct for question in graded.questions]
    singles = [one_sample(graded, key._replace(temperature=t)).scores(gold) for t in STARTS]
    return [fmean(scores) for scores in zip(*singles, strict=True)]


def _levels(graded: GradedRecording, key: SampleKey, by: Sequence[str]) -> list[float]:
    """Take difficulty from the first column of numbers, or else from how often a sample errs."""
    examples = [graded.recording.examples[graded.ids[index]] for index in graded.labelled]
    for column in by:
        with suppress(KeyError, TypeError, ValueError):
            return [float(example.columns[column]) for example in examples]
    return [1 - rate for rate in _right_rates(graded, key)]


def _difficulties(
    graded: GradedRecording, key: SampleKey, by: Sequence[str]
) -> Iterator[tuple[str, str, list[int]]]:
    """Group the questions by the user's columns, or else by how often one sample is right."""
    for column in by:
        yield from ((column, *group) for group in groups_of(graded, column).items())
    if by:
        return
    rates = _right_rates(graded, key)
    bands = [next(band for band, end in _DIFFICULTY.items() if rate < end) for rate in rates]
    for band in _DIFFICULTY:
        if places := [place for place, own in enumerate(bands) if own == band]:
            yield "one sample is right", band, places
