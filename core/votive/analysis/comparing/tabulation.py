"""Lay out a comparison's tables: by setup, by question, and by the columns of the questions."""

from __future__ import annotations

from collections.abc import Sequence
from statistics import fmean
from typing import Any

from votive.analysis import intervals
from votive.analysis.comparing.choosing import Metrics, answered
from votive.analysis.comparing.recommendation import Recommendation
from votive.analysis.comparing.search import WAYS_TO_COMBINE
from votive.analysis.graded import GradedRecording, at, groups_of, plain_cell
from votive.analysis.runs import StrategyRun
from votive.analysis.tables import Column, Table
from votive.storage.grading import UNREADABLE

_COST = Column("cost", "per 1,000 questions", "dollars")
_STRATEGY = Column("strategy", "strategy", "text")


def strategies_table(
    graded: GradedRecording,
    ranked: Sequence[Metrics],
    searched: bool,
    max_error: float | None,
    advice: Recommendation,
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
        columns += [Column("answered", f"answered, promising {max_error * 100:g}%", "percent")]
        for row, metrics in zip(rows, ranked, strict=True):
            estimate = fmean(answered(metrics, max_error, every, every)) if advice.answered else 0.0
            row["answered"] = (advice.answered or 0.0) if advice.is_row(row) else estimate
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
    labels = WAYS_TO_COMBINE | {"cascade": "cascade"}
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


def answers_table(
    graded: GradedRecording, run: StrategyRun, setup: str, vote: StrategyRun | None
) -> Table:
    """List each question's answer from `run`. A `vote` adds its own, beside a single sample."""
    rows = []
    for index, (id, example) in enumerate(graded.recording.examples.items()):
        question, fields = graded.questions[index], dict[str, Any]()
        for prefix, each in (("", run), ("vote_", vote)):
            if each is not None:
                pick = each.picks[index][0]
                fields |= {
                    f"{prefix}answer": None if pick == UNREADABLE else question.text_of(pick),
                    f"{prefix}confidence": each.confidences[index],
                    f"{prefix}correct": None
                    if question.correct is None
                    else pick in question.correct,
                }
        gold = " | ".join(example.gold) or None
        if question.set_type is not None and gold:
            gold = " | ".join(str(each.candidate(0)) for each in question.golds)
        row = {"id": id, "question": example.question.text, "gold": gold, **fields}
        own = {name: plain_cell(value) for name, value in example.columns.items()}
        rows.append(row | {f"{k} (file)" if k in row else k: value for k, value in own.items()})
    columns = [Column(key, key, "text") for key in ("id", "question", "gold", "answer")]
    note = f"From {setup}. The confidence is uncalibrated."
    if vote is not None:
        note += f" The vote's columns are from {vote.name}."
    return Table("answers", "Answers", [*columns, Column("confidence", "confidence")], rows, note)


def groups_table(
    graded: GradedRecording, by: Sequence[str], chosen: Metrics, single: Metrics, setup: str
) -> Table:
    rows = []
    for column in by:
        for value, places in groups_of(graded, column).items():
            scores, base = at(chosen.scores, places), at(single.scores, places)
            row = {"column": column, "value": value, "questions": len(places)}
            row |= intervals.share(scores).fields("accuracy")
            if chosen is not single:
                row |= {"one_sample": fmean(base)}
                row |= intervals.difference(scores, base).fields("gain")
            if chosen.confidences:
                row |= {"confidence": fmean(at(chosen.confidences, places))}
            rows.append(row)
    columns = [
        Column("column", "column", "text"),
        Column("value", "value", "text"),
        Column("questions", "questions", "count"),
        Column("accuracy", "accuracy", "percent"),
        Column("one_sample", "one sample", "percent"),
        Column("gain", "gain", "points"),
        Column("confidence", "mean confidence"),
    ]
    return Table("groups", "By group", columns, rows, f"For {setup}.")
