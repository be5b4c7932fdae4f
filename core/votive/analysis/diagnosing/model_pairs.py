"""Show which models make the same errors. Such models add little to each other in a vote."""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from statistics import StatisticsError, correlation, fmean
from typing import TYPE_CHECKING, Any

from votive.analysis.comparing.graded_recording import GradedRecording
from votive.analysis.stats.tables import Column, Table
from votive.storage.grading import UNREADABLE

if TYPE_CHECKING:
    from votive.analysis.diagnosing.sampling import SampleStatistics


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
    rows = [_row(graded, *pair) for pair in itertools.combinations(own, 2)]
    return Table("model_pairs", "Correlation between models", columns, rows, note)


def _row(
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
