"""Lay out the tables that compare setups with each other."""

from __future__ import annotations

from collections.abc import Sequence
from statistics import fmean
from typing import Any

from votive.analysis.comparing.choosing import answered
from votive.analysis.comparing.graded_recording import GradedRecording
from votive.analysis.comparing.metrics import Metrics
from votive.analysis.stats import intervals
from votive.analysis.stats.tables import Column, Table

_COST = Column("cost", "per 1,000 questions", "dollars")
_STRATEGY = Column("strategy", "strategy", "text")


def strategies_table(
    graded: GradedRecording, ranked: Sequence[Metrics], searched: bool, max_error: float | None
) -> Table:
    models, prompts = graded.recording.models, {s.run.reasoning for s in ranked}
    rows, columns = [s.row(graded) for s in ranked], [_STRATEGY]
    columns += [Column("models", "model", "text")] * (len(models) > 1)
    columns += [Column("prompt", "prompt", "text")] * (len(prompts) > 1)
    if graded.labelled:
        columns += [
            Column("accuracy", "accuracy", "percent"),
            Column("gain", "gain", "points", missing="baseline"),
        ]
        several = sum(not s.run.votes and s.run.strategy is not None for s in ranked) > 1
        note = (
            f"Gain is in points over {'the best single sample' if several else 'one sample'}"
            ", paired by question. Intervals are 95%. Samples and tokens are per question. ECE is "
            "how far the uncalibrated confidence lies from the accuracy (0 is best); AUROC is how "
            "well it tells right answers from wrong (1 is best, 0.5 is chance)."
        )
    else:
        columns += [Column("agreement", "same answer as the largest vote", "percent")]
        note = (
            "There are no gold answers, so accuracy is unknown. Samples and tokens are per "
            "question."
        )
    if searched:
        note += (
            " Fitted weights are scored on questions that they were not fitted to. A row for a "
            "subset or a cascade is the best of many, so it looks better than it is."
        )
    if max_error is not None and graded.labelled:
        every = range(len(graded.labelled))
        columns += [Column("answered", f"answered within {max_error * 100:g}% errors", "percent")]
        for row, metrics in zip(rows, ranked, strict=True):
            row["answered"] = fmean(answered(metrics, max_error, every, every))
    columns += [
        Column("samples", "samples", "count"),
        Column("tokens", "tokens", "count"),
        _COST,
        Column("ece", "ECE"),
        Column("auroc", "AUROC"),
    ]
    return Table("strategies", "Strategies", columns, rows, note)


def reliability_table(graded: GradedRecording, ranked: Sequence[Metrics]) -> Table:
    rows = [
        {**s.identity(graded), "confidence": stated, "accuracy": real, "questions": count}
        for s in ranked
        if s.confidences
        for stated, real, count in intervals.reliability(s.confidences, s.scores)
    ]
    columns = [
        _STRATEGY,
        Column("confidence", "confidence", "percent"),
        Column("accuracy", "accuracy", "percent"),
        Column("questions", "questions", "count"),
    ]
    return Table("reliability", "Accuracy by confidence", columns, rows)


def coverage_table(graded: GradedRecording, ranked: Sequence[Metrics]) -> Table:
    rows = [
        {
            **s.identity(graded),
            "min_confidence": level,
            "answered": count / len(s.scores),
            "error": wrong / count,
        }
        for s in ranked
        if s.confidences
        for level, count, wrong in intervals.coverage(s.confidences, s.scores)
    ]
    columns = [
        _STRATEGY,
        Column("min_confidence", "min confidence"),
        Column("answered", "answered", "percent"),
        Column("error", "error", "percent"),
    ]
    return Table("coverage", "Error by the share answered", columns, rows)


def subsets_table(rows: list[dict[str, Any]]) -> Table:
    labels = {
        "average_model": "average model",
        "best_model": "best model",
        "one_vote_each": "one vote per model",
        "pooled": "all samples pooled",
        "entropy": "entropy selection",
        "cascade": "cascade",
    }
    columns = [
        Column("models", "models", "text"),
        *[Column("prompt", "prompt", "text")] * (len({row["prompt"] for row in rows}) > 1),
        *(Column(key, label, "percent") for key, label in labels.items()),
        _COST,
    ]
    note = (
        "Accuracies, the best subset first. A model alone is its own majority vote. The cost is "
        "that of all the samples; a cascade pays less."
    )
    return Table("subsets", "Which models to combine", columns, rows, note)
