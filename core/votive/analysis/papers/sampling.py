"""Compute both papers' statistics of each model's samples, and lay them out as tables."""

from __future__ import annotations

import itertools
from bisect import bisect_left
from collections.abc import Hashable, Iterator, Sequence
from contextlib import suppress
from functools import cache, cached_property
from statistics import StatisticsError, correlation, fmean, pstdev

from votive.analysis import intervals
from votive.analysis.graded import GradedRecording, at, groups_of
from votive.analysis.papers import diversity
from votive.analysis.runs import leader, prompt_name, votes_of
from votive.analysis.search import Search
from votive.analysis.tables import Column, Row, Table, table_of
from votive.result import as_text
from votive.storage.grading import UNREADABLE
from votive.storage.recording import SampleKey
from votive.strategies.base import Votes
from votive.strategies.standard import entropy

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
