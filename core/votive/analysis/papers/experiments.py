"""Compute both papers' tables: statistics of the samples, and fixed against adaptive votes."""

from __future__ import annotations

import itertools
from bisect import bisect_left
from collections.abc import Hashable, Iterator, Sequence
from contextlib import suppress
from functools import cache, cached_property
from statistics import StatisticsError, correlation, fmean, pstdev

from votive.analysis import intervals
from votive.analysis.graded import GradedRecording, Places, at, groups_of, plain_cell, prompt_name
from votive.analysis.papers import diversity
from votive.analysis.runs import Contender, ThresholdN, leader, one_sample, simulated, votes_of
from votive.analysis.search import Search
from votive.analysis.tables import Column, Row, Table, table_of
from votive.result import as_text
from votive.storage.grading import UNREADABLE
from votive.storage.recording import SampleKey
from votive.storage.replay_backend import NotRecordedError
from votive.strategies.base import Votes
from votive.strategies.standard import AdaptiveTemperature, MajorityVote, entropy

STARTS = tuple(tenths / 10 for tenths in range(1, 11))
BUDGETS = (10, 20, 40)

_STEP = 5
# The number of pairs grows quadratically, and NMI is stable well before this many samples.
_NMI_SAMPLES = 40
_DEPENDENCY_SIZES = (2, 4, 8, 12, 16)
_ENTROPY_BANDS = {
    "0": 0.0,
    "0 to 0.25": 0.25,
    "0.25 to 0.5": 0.5,
    "0.5 to 0.75": 0.75,
    "0.75 to 1": 1.0,
}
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


class SampleStatistics:
    """Computes statistics over all questions' samples under one key."""

    def __init__(self, graded: GradedRecording, key: SampleKey) -> None:
        self._graded, self.key, self.depth = graded, key, graded.depths[key]
        self._rows = [tuple(row) for row in graded.rows(key)]
        # Classes are numbered from 0 in each question, so the same few short votes keep coming up.
        self._leader = cache(lambda classes: leader(votes_of(classes)))
        final = list(map(votes_of, self._rows, graded.options))
        self._entropies = [entropy(votes, 0) for votes in final]
        self._margin = fmean(votes.margin for votes in final)
        self._labelled = [(self._rows[i], correct) for i, correct in graded.labelled.items()]
        self._name: Row = {"model": key.model, "prompt": prompt_name(key.reasoning)}
        self._setting = self._name | {"temperature": key.temperature, "samples": self.depth}
        self.winners = list(map(leader, final))
        """The class that wins each question's vote of all the samples."""
        self.marks = graded.marks(self.winners)

    def scores(self, size: int) -> list[float]:
        """Return each labelled question's mean accuracy over its disjoint votes of `size`."""
        starts = range(0, self.depth - size + 1, size)
        return [
            fmean([self._leader(row[start : start + size]) in correct for start in starts])
            for row, correct in self._labelled
        ]

    def accuracy(self, size: int) -> float | None:
        return fmean(scores) if (scores := self.scores(size)) else None

    def dependency(self) -> Row:
        one = self.scores(1)
        return {
            **self._setting,
            "one_sample": self.accuracy(1),
            "vote": self.accuracy(self.depth),
            **(intervals.difference(self.marks, one).fields("gain") if one else {"gain": None}),
            **self._measures(self.depth),
        }

    def dependency_by_samples(self) -> Iterator[Row]:
        most = min(self.depth, _NMI_SAMPLES)
        for size in sorted({*(n for n in _DEPENDENCY_SIZES if n < most), most} - {1}):
            yield {**self._name, "samples": size, **self._measures(size)}

    def certainty(self, every: Sequence[SampleStatistics]) -> Row:
        """Describe how sure it is. The spread is over those of `every` at other temperatures."""
        siblings = [other for other in every if other.key[::2] == self.key[::2]]
        siblings = [other for other in siblings if other.depth > 1] or siblings
        depth = min(other.depth for other in siblings)
        known = [value for other in siblings if (value := other.accuracy(depth)) is not None]
        spread = pstdev(known) if len(known) > 1 else None
        certainties = [-self._entropies[i] for i in self._graded.labelled]
        return {
            **self._name,
            "unreadable": fmean(row.count(UNREADABLE) for row in self._rows) / self.depth,
            "entropy": fmean(self._entropies),
            "margin": self._margin,
            "entropy_auroc": intervals.auroc(certainties, self.marks),
            "converges_at": self._convergence(),
            "temperature_sd": spread,
            "temperature_variance": spread and spread**2,
        }

    def by_temperature(self) -> Row:
        figures = {"accuracy": self.accuracy(self.depth), "margin": self._margin}
        return {**self._setting, **figures, "converges_at": self._convergence()}

    def by_samples(self) -> Iterator[Row]:
        for size in sorted({1, min(3, self.depth), *range(_STEP, self.depth, _STEP), self.depth}):
            early = [votes_of(row[:size]) for row in self._rows]
            pairs = list(zip(self.winners, early, strict=True))
            yield {
                **self._setting,
                "samples": size,
                "accuracy": self.accuracy(size),
                "same_winner": fmean(final == leader(votes) for final, votes in pairs),
                "in_top_two": fmean(final in _top_two(votes) for final, votes in pairs),
            }

    def by_entropy(self) -> Iterator[Row]:
        marks = dict(zip(self._graded.labelled, self.marks, strict=True))
        ends = list(_ENTROPY_BANDS.values())
        bands = [bisect_left(ends, value) for value in self._entropies]
        for number, band in enumerate(_ENTROPY_BANDS):
            if members := [i for i, own in enumerate(bands) if own == number]:
                known = [marks[i] for i in members if i in marks]
                accuracy = intervals.share(known).fields("accuracy") if known else {}
                yield {**self._name, "entropy": band, "questions": len(members), **accuracy}

    def paired_with(self, other: SampleStatistics) -> Row:
        same = [a == b != UNREADABLE for a, b in zip(self.winners, other.winners, strict=True)]
        row: Row = {"model": self.key.model, "other": other.key.model, "same_answer": fmean(same)}
        if self._labelled:
            right = [a + b for a, b in zip(self.marks, other.marks, strict=True)]
            either = [same[i] for i, n in zip(self._graded.labelled, right, strict=True) if n < 2]
            row["both_wrong"] = right.count(0) / len(right)
            row |= {"same_error": fmean(either) if either else None, "correlation": None}
            with suppress(StatisticsError):  # a model is always right, or always wrong
                row["correlation"] = correlation(self.marks, other.marks)
        return row

    def _convergence(self) -> int | None:
        """Find the first count at which the last five samples left the accuracy unchanged."""
        before = None
        for size in range(_STEP, self.depth + 1, _STEP) if self._labelled else ():
            now = sum(self._leader(row[:size]) in correct for row, correct in self._labelled)
            if now == before:
                return size
            before = now
        return None

    def _measures(self, size: int) -> Row:
        """Return NMI and rho as each question's first `size` samples estimate them."""
        right = [sum(map(correct.__contains__, row[:size])) for row, correct in self._labelled]
        nmi = diversity.nmi([row[:size] for row in self._answers])
        return {"nmi": nmi, "rho": diversity.rho(right, size)}

    @cached_property
    def _answers(self) -> list[list[Hashable]]:
        """List answers in a form that is comparable across questions, such as option letters."""
        graded, answers = self._graded, []
        for answer, question, row in zip(graded.answers, graded.questions, self._rows, strict=True):
            letters = {as_text(option): label for label, option in answer.labels.items()}
            names: dict[int, Hashable] = {UNREADABLE: None}
            for choice in set(row) - {UNREADABLE}:
                text = question.text_of(choice)
                names[choice] = letters.get(text, text.casefold())
            answers.append([names[choice] for choice in row[:_NMI_SAMPLES]])
        return answers


def _top_two(votes: Votes) -> list[int]:
    return [choice for choice, _ in votes.counts.most_common(2)] or [UNREADABLE]


def sampling_tables(graded: GradedRecording, by: Sequence[str]) -> Iterator[Table]:
    every = [SampleStatistics(graded, key) for key in graded.depths]
    main = [stats for stats in every if stats.key in graded.main_keys]
    note = (
        "The gain of a majority vote over one sample, in points, falls as NMI or rho rises, and "
        "is zero at rho = 1. NMI needs no gold answers."
    )
    if not all(graded.options):
        note += " It suits multiple choice: with open answers, as here, it runs high regardless."
    yield table_of("dependency", "Gain and dependency", [s.dependency() for s in every], note=note)
    accuracies, dependencies = _by_dataset(graded, by[0]) if by else ([], [])
    yield table_of("dependency_by_dataset", "Dependency by dataset", dependencies, note=note)
    note = "The datasets are the values of the first --by column. Each counts once in the average."
    yield table_of("by_dataset", "Accuracy by dataset", accuracies, note=note)
    yield table_of(
        "dependency_by_samples",
        "Dependency by sample count",
        [row for stats in main for row in stats.dependency_by_samples()],
        note="Where the figures stop moving, there are enough samples to judge a model by them.",
    )
    yield table_of(
        "certainty",
        "How sure each model is",
        [stats.certainty(every) for stats in main],
        Column("entropy", "mean entropy"),
        Column("entropy_auroc", "entropy's AUROC"),
        Column("temperature_sd", "SD over temperatures", "percent"),
        note="The less sure a model, the more it gains from adapting the temperature. An AUROC "
        "above 0.5 says that lower entropy goes with right answers. A vote has converged once five "
        "more samples leave its accuracy as it was.",
    )
    yield table_of(
        "by_samples",
        "By temperature and sample count",
        [row for stats in every for row in stats.by_samples()],
        Column("same_winner", "final winner leads", "percent"),
        Column("in_top_two", "is in the top two", "percent"),
        note="The last two columns compare the first N samples with the vote of all of them.",
    )
    yield table_of(
        "by_entropy",
        "Accuracy by entropy",
        [row for stats in main for row in stats.by_entropy()],
        Column("entropy", "entropy", "text"),
        note="EntropySelection assumes that a model's vote is right more often at low entropy.",
    )
    rows = [stats.by_temperature() for stats in every]
    yield table_of("by_temperature", "Convergence and margin, by temperature", rows)
    one_prompt = [stats for stats in main if stats.key.reasoning == main[0].key.reasoning]
    yield table_of(
        "model_pairs",
        "Correlation between models",
        [first.paired_with(second) for first, second in itertools.combinations(one_prompt, 2)],
        Column("other", "other model", "text"),
        Column("correlation", "correlation", missing="undefined"),
        note="Each model's answer is its own vote. Same error is the share of the questions that "
        "either gets wrong on which both give the same wrong answer. The correlation is that of "
        "being right.",
    )


def _by_dataset(graded: GradedRecording, column: str) -> tuple[list[Row], list[Row]]:
    """Repeat the second paper's accuracies and dependencies for each value of a column."""
    keys = [key for key in graded.main_keys if key[1:] == graded.main_keys[0][1:]]
    ids, accuracies, dependencies, found = at(graded.ids, graded.labelled), [], [], []
    for value, places in groups_of(graded, column).items():
        part = GradedRecording(graded.recording.only(at(ids, places)))
        part.depths = graded.depths
        row: Row = {"dataset": value, "questions": len(places)}
        found.append(Search(part, keys).accuracies(tuple(key.model for key in keys)))
        accuracies.append(row | found[-1])
        dependencies += [row | SampleStatistics(part, key).dependency() for key in graded.main_keys]
    if found:
        means = {way: fmean(each[way] for each in found) for way in found[0]}
        accuracies.append({"dataset": "average", "questions": len(ids), **means})
    return accuracies, dependencies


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
