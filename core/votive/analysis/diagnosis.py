"""Explain why voting helps on a recording, or why it does not."""

from __future__ import annotations

import itertools
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from statistics import StatisticsError, correlation, fmean, pstdev
from typing import Any

from votive.analysis.comparing.comparison import Comparison, graded_part, summarise, usual_runs
from votive.analysis.comparing.recommendation import Recommendation
from votive.analysis.comparing.search import WAYS_TO_COMBINE, Subsets
from votive.analysis.graded import GradedRecording, groups_of
from votive.analysis.papers.sampling import SampleStatistics
from votive.analysis.papers.temperatures import temperature_tables
from votive.analysis.runs import ThresholdN, votes_of
from votive.analysis.tables import Column, Table
from votive.answers.base import AnswerType
from votive.backends.prices import Price
from votive.errors import ConfigError
from votive.result import as_text
from votive.storage.grading import UNREADABLE, answer_type
from votive.storage.recording import Recording, as_recording
from votive.support.checks import require_extra
from votive.support.files import FilePath

_CLOSE_MARGIN = 0.5
_ANSWERS_SHOWN = 3
_TEMPERATURE = Column("temperature", "temperature", "text")
_SAMPLES = Column("samples", "samples", "count")
_ACCURACY = Column("accuracy", "accuracy", "percent")
_MARGIN = Column("margin", "mean margin")
_CONVERGES = Column("converges_at", "converges at", "count")


@dataclass(frozen=True)
class Diagnosis:
    """Holds the tables of a diagnosis. docs/api/evaluation.md explains each one."""

    dependency: Table
    certainty: Table
    by_samples: Table
    directions: Table
    by_entropy: Table
    splits: Table
    comparison: Comparison
    dependency_by_samples: Table
    model_pairs: Table
    adaptive: Table
    by_start: Table
    by_difficulty: Table
    moves: Table
    by_temperature: Table
    by_dataset: Table
    dependency_by_dataset: Table

    @property
    def recommendation(self) -> Recommendation:
        return self.comparison.recommendation

    @property
    def tables(self) -> list[Table]:
        own = [table for table in vars(self).values() if isinstance(table, Table)]
        return [*own, *self.comparison.tables]

    @property
    def summary_tables(self) -> list[Table]:
        """Return the tables for a terminal, without `splits` and those by start, which are long."""
        tables = (
            self.dependency,
            self.dependency_by_samples,
            self.certainty,
            self.by_samples,
            self.directions,
            self.adaptive,
            self.by_difficulty,
            self.by_dataset,
            self.by_entropy,
            self.model_pairs,
        )
        return [table for table in tables if table.rows]

    def __str__(self) -> str:
        return "\n\n".join(map(str, [*self.summary_tables, self.comparison]))

    def to_dict(self) -> dict[str, Any]:
        """Return all tables and the recommendation as JSON values."""
        return self.comparison.to_dict() | {table.name: table.rows for table in self.tables}


def diagnose(
    source: Recording | Comparison | FilePath,
    *,
    answer: AnswerType[Any] | None = None,
    models: Sequence[str] | None = None,
    prices: Mapping[str, Price] | None = None,
    by: str | Sequence[str] = (),
    max_error: float | None = None,
    threshold_n: ThresholdN = "drawn",
) -> Diagnosis:
    """Analyse a recording. Nothing is spent.

    Given a Comparison, it analyses those questions and keeps that recommendation. Otherwise it
    compares the usual strategies, with `models`, `prices`, `by` and `max_error` as in `compare`.
    `threshold_n` is that of the adaptive strategies.
    """
    require_extra("eval", "diagnose", "numpy")
    if not isinstance(source, Comparison):
        graded = graded_part(source, answer, models, prices)
        runs = usual_runs(graded, threshold_n=threshold_n)
        comparison = summarise(
            graded, runs, search=True, by=by, max_error=max_error, with_best_of_n=False
        )
    elif models is None and not prices and not by and max_error is None:
        graded, comparison = GradedRecording(as_recording(source.recording, answer)), source
    else:
        raise ConfigError(
            "A Comparison has its models, prices, groups and max_error already. To change them, "
            "give diagnose its `recording`."
        )
    columns = list(dict.fromkeys(row["column"] for row in comparison.groups.rows))
    all_stats = [SampleStatistics(graded, key) for key in graded.depths]
    main = [stats for stats in all_stats if stats.key in graded.main_keys]
    names = [Column("model", "model", "text")] * (len(graded.recording.models) > 1)
    names += [Column("prompt", "prompt", "text")] * (len({r.key.reasoning for r in all_stats}) > 1)
    return Diagnosis(
        dependency=_dependency(graded, names, all_stats),
        certainty=_certainty(names, main, all_stats),
        by_samples=_by_samples(names, all_stats),
        directions=_directions(names, main, threshold_n),
        by_entropy=Table(
            "by_entropy",
            "Accuracy by entropy",
            [
                *names,
                Column("entropy", "entropy", "text"),
                Column("questions", "questions", "count"),
                _ACCURACY,
            ],
            [row for stats in main for row in stats.by_entropy()],
            "EntropySelection assumes that a model's vote is right more often at low entropy.",
        ),
        splits=split_questions(graded),
        comparison=comparison,
        dependency_by_samples=_dependency_by_samples(names, main),
        model_pairs=model_pairs(graded, main),
        by_temperature=Table(
            "by_temperature",
            "Convergence and margin, by temperature",
            [*names, _TEMPERATURE, _SAMPLES, _ACCURACY, _MARGIN, _CONVERGES],
            [stats.by_temperature() for stats in all_stats],
        ),
        **_by_dataset(graded, names, columns),
        **temperature_tables(graded, names, columns, threshold_n),
    )


def _dependency(
    graded: GradedRecording, names: list[Column], all_stats: Sequence[SampleStatistics]
) -> Table:
    note = (
        "The gain of a majority vote over one sample, in points, falls as NMI or rho rises, and "
        "is zero at rho = 1. NMI needs no gold answers."
    )
    if not all(graded.options):
        note += " It suits multiple choice: with open answers, as here, it runs high regardless."
    columns = [
        *names,
        _TEMPERATURE,
        _SAMPLES,
        Column("one_sample", "one sample", "percent"),
        Column("vote", "vote", "percent"),
        Column("gain", "gain", "points"),
        Column("nmi", "NMI", missing="undefined"),
        *[Column("rho", "rho", missing="undefined")] * bool(graded.labelled),
    ]
    rows = [stats.dependency() for stats in all_stats]
    return Table("dependency", "Gain and dependency", columns, rows, note)


def _by_dataset(
    graded: GradedRecording, names: list[Column], by: Sequence[str]
) -> dict[str, Table]:
    """Repeat the second paper's tables for each value of the first column in `by`."""
    keys = [key for key in graded.main_keys if key[1:] == graded.main_keys[0][1:]]
    depth, models = min(map(graded.depths.__getitem__, keys)), tuple(key.model for key in keys)
    accuracies: list[dict[str, Any]] = []
    dependencies = []
    for value, places in groups_of(graded, by[0]).items() if by else ():
        part = GradedRecording(
            graded.recording.only(graded.ids[graded.labelled[p]] for p in places)
        )
        part.depths = graded.depths
        row = {"dataset": value, "questions": len(places)}
        accuracies.append(row | Subsets(part, keys, depth).accuracies(models))
        dependencies += [row | SampleStatistics(part, key).dependency() for key in graded.main_keys]
    if accuracies:
        means = {key: fmean(row[key] for row in accuracies) for key in WAYS_TO_COMBINE}
        accuracies.append({"dataset": "average", "questions": len(graded.labelled), **means})
    first = [Column("dataset", "dataset", "text"), Column("questions", "questions", "count")]
    ways = [Column(key, label, "percent") for key, label in WAYS_TO_COMBINE.items()]
    note = "The datasets are the values of the first --by column. Each counts once in the average."
    overall = _dependency(graded, [*first, *names], [])
    return {
        "by_dataset": Table("by_dataset", "Accuracy by dataset", [*first, *ways], accuracies, note),
        "dependency_by_dataset": replace(
            overall, name="dependency_by_dataset", title="Dependency by dataset", rows=dependencies
        ),
    }


def _dependency_by_samples(names: list[Column], main: Sequence[SampleStatistics]) -> Table:
    columns = [*names, _SAMPLES, Column("nmi", "NMI", missing="undefined"), Column("rho", "rho")]
    rows = [row for stats in main for row in stats.dependency_by_samples()]
    note = "Where the figures stop moving, there are enough samples to judge a model by them."
    return Table("dependency_by_samples", "Dependency by sample count", columns, rows, note)


def _certainty(
    names: list[Column], main: Sequence[SampleStatistics], all_stats: Sequence[SampleStatistics]
) -> Table:
    rows = []
    for stats in main:
        siblings = [other for other in all_stats if other.key[::2] == stats.key[::2]]
        siblings = [other for other in siblings if other.depth > 1] or siblings
        depth = min(other.depth for other in siblings)
        known = [value for other in siblings if (value := other.accuracy(depth)) is not None]
        spread = pstdev(known) if len(known) > 1 else None
        variance = spread and spread**2
        rows.append(
            stats.certainty() | {"temperature_sd": spread, "temperature_variance": variance}
        )
    columns = [
        *names,
        Column("unreadable", "unreadable", "percent"),
        Column("entropy", "mean entropy"),
        _MARGIN,
        Column("entropy_auroc", "entropy's AUROC"),
        _CONVERGES,
        Column("temperature_sd", "SD over temperatures", "percent"),
    ]
    note = (
        "The less sure a model, the more it gains from adapting the temperature. An AUROC above "
        "0.5 says that lower entropy goes with right answers. A vote has converged once five more "
        "samples leave its accuracy as it was."
    )
    return Table("certainty", "How sure each model is", columns, rows, note)


def _by_samples(names: list[Column], all_stats: Sequence[SampleStatistics]) -> Table:
    columns = [
        *names,
        _TEMPERATURE,
        _SAMPLES,
        _ACCURACY,
        Column("same_winner", "final winner leads", "percent"),
        Column("in_top_two", "is in the top two", "percent"),
    ]
    rows = [row for stats in all_stats for row in stats.by_samples()]
    note = "The last two columns compare the first N samples with the vote of all of them."
    return Table("by_samples", "By temperature and sample count", columns, rows, note)


def _directions(
    names: list[Column], main: Sequence[SampleStatistics], threshold_n: ThresholdN
) -> Table:
    columns = [
        *names,
        Column("sampling", "temperature", "text"),
        *(Column(key, key, "percent") for key in ("warmed", "held", "cooled")),
        Column("dead_zone", "ends in the dead zone", "percent"),
    ]
    note = (
        "Shares of the questions. For a fixed temperature, the move that the first five samples "
        "call for; for an adaptive one, where it ended against where it began."
    )
    rows = [row for stats in main for row in stats.directions(threshold_n)]
    return Table("directions", "Directions of temperature change", columns, rows, note)


def model_pairs(graded: GradedRecording, main: Sequence[SampleStatistics]) -> Table:
    own = [stats for stats in main if stats.key.reasoning == main[0].key.reasoning]
    columns = [
        Column("model", "model", "text"),
        Column("other", "other model", "text"),
        Column("same_answer", "same answer", "percent"),
        Column("both_wrong", "both wrong", "percent"),
        Column("same_error", "same error", "percent"),
        *[Column("correlation", "correlation", missing="undefined")] * bool(graded.labelled),
    ]
    note = (
        "Each model's answer is its own vote. Same error is the share of the questions that either "
        "gets wrong on which both give the same wrong answer. The correlation is that of being "
        "right."
    )
    rows = [_pair_row(graded, *pair) for pair in itertools.combinations(own, 2)]
    return Table("model_pairs", "Correlation between models", columns, rows, note)


def _pair_row(
    graded: GradedRecording, first: SampleStatistics, second: SampleStatistics
) -> dict[str, Any]:
    same = [a == b != UNREADABLE for a, b in zip(first.winners, second.winners, strict=True)]
    row: dict[str, Any] = {"model": first.key.model, "other": second.key.model}
    row["same_answer"] = fmean(same)
    if not graded.labelled:
        return row
    scores = first.scores(first.depth), second.scores(second.depth)
    pairs = list(zip(*scores, strict=True))
    either = [
        same[index] for index, pair in zip(graded.labelled, pairs, strict=True) if not all(pair)
    ]
    both = [index for index, pair in zip(graded.labelled, pairs, strict=True) if not any(pair)]
    try:
        related = correlation(*scores)
    except StatisticsError:  # a model is always right, or always wrong
        related = None
    return row | {
        "both_wrong": len(both) / len(pairs),
        "same_error": fmean(either) if either else None,
        "correlation": related,
    }


def split_questions(graded: GradedRecording) -> Table:
    """List each model's winner, or one model's leading answers in a close vote, one per row."""
    keys = [c for c in graded.main_keys if c.reasoning == graded.main_keys[0].reasoning]
    several = len(keys) > 1
    found: list[tuple[float, list[dict[str, Any]]]] = []
    for id, question, *rows in zip(
        graded.ids, graded.questions, *map(graded.rows, keys), strict=True
    ):
        shown = [
            (key, choice, votes)
            for key, row in zip(keys, rows, strict=True)
            for choice, votes in votes_of(row).counts.most_common(1 if several else _ANSWERS_SHOWN)
        ]
        if len({choice for _, choice, _ in shown}) < 2:
            continue
        margin = votes_of([choice for row in rows for choice in row]).margin
        if not several and margin >= _CLOSE_MARGIN:
            continue
        example, lines = graded.recording.examples[id], []
        labels = answer_type(example).labels
        options = " | ".join(f"{label}. {as_text(option)}" for label, option in labels.items())
        for key, choice, votes in shown:
            position = next(p for p, c in question.classes[key].items() if c == choice)
            lines.append(
                {
                    "id": id,
                    "question": example.question.text,
                    "options": options or None,
                    "gold": " | ".join(example.gold) or None,
                    "model": key.model,
                    "answer": question.text_of(choice),
                    "votes": votes,
                    "samples": graded.depths[key],
                    "correct": None if question.correct is None else choice in question.correct,
                    "reply": graded.recording.runs[id][key][position].sample.text,
                }
            )
        found.append((margin, lines))
    found.sort(key=lambda pair: pair[0])
    return Table(
        "splits",
        f"Questions on which the {'models' if several else 'samples'} split",
        [Column(key, key, "text") for key in ("id", "question", "model", "answer", "votes")],
        [line for _, lines in found for line in lines],
        "The closest votes come first.",
    )
