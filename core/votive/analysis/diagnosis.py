"""Explain why voting helps on a recording, or why it does not."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from votive.analysis.comparison import Comparison, graded_part, summarise
from votive.analysis.graded import GradedRecording
from votive.analysis.papers.experiments import sampling_tables, temperature_tables
from votive.analysis.recommendation import Recommendation
from votive.analysis.runs import ThresholdN, usual_runs, votes_of
from votive.analysis.tables import Column, Row, Table
from votive.answers.base import AnswerType
from votive.backends.base import Price
from votive.errors import ConfigError
from votive.result import as_text
from votive.storage.grading import answer_type
from votive.storage.recording import Recording, as_recording
from votive.support.checks import require_extra
from votive.support.files import FilePath

_CLOSE_MARGIN = 0.5
_ANSWERS_SHOWN = 3
# The other tables are too long for a terminal.
_SUMMARY = (
    "dependency dependency_by_samples certainty by_samples directions adaptive by_difficulty "
    "by_dataset by_entropy model_pairs"
)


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
        """Return the tables for a terminal."""
        return [table for name in _SUMMARY.split() if (table := getattr(self, name)).rows]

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
    tables = *sampling_tables(graded, columns), *temperature_tables(graded, columns, threshold_n)
    telling = {
        "model": len(graded.recording.models) > 1,
        "prompt": len({key.reasoning for key in graded.depths}) > 1,
        "rho": graded.labelled,
    }
    idle = [key for key, tells in telling.items() if not tells]
    named = {table.name: table.hiding(idle) for table in tables}
    return Diagnosis(comparison=comparison, splits=split_questions(graded), **named)


def split_questions(graded: GradedRecording) -> Table:
    """List each model's winner, or one model's leading answers in a close vote, one per row."""
    keys = [c for c in graded.main_keys if c.reasoning == graded.main_keys[0].reasoning]
    several = len(keys) > 1
    found: list[tuple[float, list[Row]]] = []
    by_question = zip(graded.ids, graded.questions, *map(graded.rows, keys), strict=True)
    for id, question, *rows in by_question:
        shown = [
            (key, choice, votes)
            for key, row in zip(keys, rows, strict=True)
            for choice, votes in votes_of(row).counts.most_common(1 if several else _ANSWERS_SHOWN)
        ]
        margin = votes_of([choice for row in rows for choice in row]).margin
        is_close = several or margin < _CLOSE_MARGIN
        if not is_close or len({choice for _, choice, _ in shown}) < 2:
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
