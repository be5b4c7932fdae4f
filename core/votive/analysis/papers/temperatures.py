"""Follow the adaptive temperature, and compare it with a fixed one, as Li et al. do."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import suppress
from statistics import fmean

from votive.analysis import intervals
from votive.analysis.graded import GradedRecording, Places, at, groups_of, plain_cell
from votive.analysis.runs import Contender, ThresholdN, one_sample, prompt_name, simulated, votes_of
from votive.analysis.tables import Column, Row, Table, table_of
from votive.storage.recording import SampleKey
from votive.storage.replay_backend import NotRecordedError
from votive.strategies.base import Votes
from votive.strategies.standard import AdaptiveTemperature, MajorityVote

STARTS = tuple(tenths / 10 for tenths in range(1, 11))
BUDGETS = (10, 20, 40)

_FIRST_PHASE = 5
_DIFFICULTY = {"under 25%": 0.25, "25 to 50%": 0.5, "50 to 75%": 0.75, "75% or more": 1.01}
_MOVES = {"warmed": 1, "held": 0, "cooled": -1}
_KINDS = ("fixed", "adaptive")
_COLUMNS = [
    Column("samples", "N", "count"),
    Column("sampling", "temperature", "text"),
    Column("dead_zone", "ends in the dead zone", "percent"),
    *(Column(f"dead_zone_{kind}", f"dead zone, {kind}", "percent") for kind in _KINDS),
    *(Column(f"mean_{kind}", f"Mean, {kind}", "percent") for kind in _KINDS),
    *(Column(f"max_{kind}", f"Max, {kind}", "percent") for kind in _KINDS),
    *(Column(f"{name}_difficulty", f"difficulty if {name}") for name in _MOVES),
]


def temperature_tables(
    graded: GradedRecording, by: Sequence[str], threshold_n: ThresholdN
) -> Iterator[Table]:
    """Build the tables. All but the first need a model with samples at all ten starts."""
    rows = [row for key in graded.main_keys for row in _directions(graded, key, threshold_n)]
    note = (
        "Shares of the questions. For a fixed temperature, the move that the first five samples "
        "call for; for an adaptive one, where it ended against where it began."
    )
    yield table_of("directions", "Directions of temperature change", rows, *_COLUMNS, note=note)

    summary, by_start, by_difficulty, moves = (list[Row]() for _ in range(4))
    for key in graded.main_keys:
        depth = min(graded.depths.get(key._replace(temperature=start), 0) for start in STARTS)
        if not graded.labelled or depth < 2:
            continue
        levels, groups = _difficulty(graded, key, by)
        for n in [budget for budget in BUDGETS if budget <= depth] or [depth]:
            sweep = _Sweep(graded, key, n, levels, threshold_n)
            best = {f"max_{kind}": max(row[kind] for row in sweep.by_start) for kind in _KINDS}
            summary.append(sweep.name | sweep.means(graded.every) | best)
            by_start += sweep.by_start
            moves += sweep.moves
        for column, value, places in groups:
            group = {"column": column, "value": value, "questions": len(places)}
            by_difficulty.append(sweep.name | group | sweep.means(places))
    note = (
        "Mean and Max are over the starting temperatures 0.1 to 1.0. Max is the best of ten noisy "
        f"figures, so it is too high in both columns. threshold_n is {threshold_n!r}."
    )
    yield table_of("adaptive", "Fixed against adaptive temperature", summary, *_COLUMNS, note=note)
    yield table_of("by_start", "By starting temperature", by_start, *_COLUMNS)
    note = "At the largest N. Name your own column of difficulty levels with --by."
    yield table_of("by_difficulty", "By difficulty", by_difficulty, *_COLUMNS, note=note)
    note = (
        "Shares of the questions, and their mean difficulty: that of the first --by column of "
        "numbers, or else how often one sample is wrong."
    )
    yield table_of("moves", "Where the temperature goes, by start", moves, *_COLUMNS, note=note)


class _Sweep:
    """Runs one model's fixed and adaptive votes of `n` samples, from every start."""

    def __init__(
        self,
        graded: GradedRecording,
        key: SampleKey,
        n: int,
        levels: Sequence[float],
        threshold_n: ThresholdN,
    ) -> None:
        self.name: Row = {"model": key.model, "prompt": prompt_name(key.reasoning), "samples": n}
        self.by_start, self.moves = list[Row](), list[Row]()
        self._marks: dict[str, list[list[float]]] = {kind: [] for kind in _KINDS}
        for start in STARTS:
            adaptive = AdaptiveTemperature(n, start, threshold_n=threshold_n)
            row, accuracy, dead_zone = self.name | {"start": start}, {}, {}
            for kind, strategy in zip(_KINDS, (MajorityVote(n, start), adaptive), strict=True):
                ends: list[Votes] = []
                run = simulated(graded, Contender(strategy, (key.model,), key.reasoning), keep=ends)
                self._marks[kind].append(marks := graded.marks(run.leaders))
                accuracy[kind] = fmean(marks)
                dead_zone[f"dead_zone_{kind}"] = _dead_zone(adaptive, ends)
            self.by_start.append(row | accuracy)
            moves = _moves(adaptive, at(ends, graded.labelled))
            row |= _shares(moves) | dead_zone
            for name, move in _MOVES.items():
                own = [level for level, each in zip(levels, moves, strict=True) if each == move]
                row[f"{name}_difficulty"] = fmean(own) if own else None
            self.moves.append(row)

    def means(self, places: Places) -> dict[str, float]:
        fixed, adaptive = (
            [fmean(marks[place] for marks in self._marks[kind]) for place in places]
            for kind in _KINDS
        )
        gain = intervals.difference(adaptive, fixed).fields("gain")
        return {"mean_fixed": fmean(fixed), "mean_adaptive": fmean(adaptive), **gain}


def _directions(graded: GradedRecording, key: SampleKey, threshold_n: ThresholdN) -> Iterator[Row]:
    """Yield how adaptive temperature would move after its first phase, and by the end."""
    (lowest, highest), depth = AdaptiveTemperature.clamp, graded.depths[key]
    if depth < _FIRST_PHASE or not lowest <= key.temperature <= highest:
        return
    strategy = AdaptiveTemperature(depth, key.temperature, threshold_n=threshold_n)

    def row(sampling: str, moves: list[int], ends: Sequence[Votes]) -> Row:
        name = {"model": key.model, "prompt": prompt_name(key.reasoning), "sampling": sampling}
        return {**name, **_shares(moves), "dead_zone": _dead_zone(strategy, ends)}

    rows, n = graded.rows(key), _FIRST_PHASE if threshold_n == "drawn" else depth
    moves = [strategy.direction(votes_of(classes[:_FIRST_PHASE]).margin, n) for classes in rows]
    yield row("fixed", moves, list(map(votes_of, rows)))
    ends: list[Votes] = []
    with suppress(NotRecordedError):
        simulated(graded, Contender(strategy, (key.model,), key.reasoning), keep=ends)
        yield row("adaptive", _moves(strategy, ends), ends)


def _moves(strategy: AdaptiveTemperature, ends: Sequence[Votes]) -> list[int]:
    """Tell if each vote's temperature ended above its start (1), at it (0) or below it (-1)."""
    last = (votes.rounds[-1][0].temperature for votes in ends)
    return [(each > strategy.start) - (each < strategy.start) for each in last]


def _shares(moves: list[int]) -> dict[str, float]:
    return {name: moves.count(move) / len(moves) for name, move in _MOVES.items()}


def _dead_zone(strategy: AdaptiveTemperature, ends: Sequence[Votes]) -> float:
    """Return the share of the votes that ended in the dead zone."""
    return fmean(strategy.direction(votes.margin, strategy.samples) == 0 for votes in ends)


def _difficulty(
    graded: GradedRecording, key: SampleKey, by: Sequence[str]
) -> tuple[list[float], list[tuple[str, str, list[int]]]]:
    """Return each labelled question's difficulty, and groups as (column, value, places).

    Both come from the user's columns, or else from how often one sample is right, over all starts.
    """
    singles = [one_sample(graded, key._replace(temperature=start)).scores for start in STARTS]
    rates = [fmean(scores) for scores in zip(*singles, strict=True)]
    groups = [(column, *group) for column in by for group in groups_of(graded, column).items()]
    bands = [next(band for band, end in _DIFFICULTY.items() if rate < end) for rate in rates]
    for band in () if by else _DIFFICULTY:
        if places := [place for place, own in enumerate(bands) if own == band]:
            groups.append(("one sample is right", band, places))
    for column in by:
        cells = (plain_cell(graded.examples[i].columns.get(column)) for i in graded.labelled)
        with suppress(ValueError):
            return [float(str(cell)) for cell in cells], groups
    return [1 - rate for rate in rates], groups
