"""The questions that are worth reading: those on which the models, or the samples, split."""

from __future__ import annotations

from collections import Counter
from typing import Any

from votive.analysis.comparing.graded_recording import Study
from votive.analysis.stats.tables import Column, Table
from votive.recording.grading import UNREADABLE, answer_type
from votive.recording.recording import as_text

_CLOSE_MARGIN = 0.5
_RIVALS = 3


def split_questions(study: Study) -> Table:
    """A row per answer: each model's winner, or one model's leading answers in a close vote."""
    cells = [c for c in study.main_cells if c.reasoning == study.main_cells[0].reasoning]
    several = len(cells) > 1
    found: list[tuple[float, list[dict[str, Any]]]] = []
    for id, graded, *rows in zip(study.ids, study.graded, *map(study.rows, cells), strict=True):
        tallies = [Counter(c for c in row if c != UNREADABLE) for row in rows]
        shown = [
            (cell, choice, votes)
            for cell, tally in zip(cells, tallies, strict=True)
            for choice, votes in tally.most_common(1 if several else _RIVALS)
        ]
        if len({choice for _, choice, _ in shown}) < 2:
            continue
        (_, first), (_, second) = sum(tallies, Counter[int]()).most_common(2)
        margin = (first - second) / sum(map(len, rows))
        if not several and margin >= _CLOSE_MARGIN:
            continue
        example, lines = study.recording.examples[id], []
        labels = answer_type(example).labels
        options = " | ".join(f"{label}. {as_text(option)}" for label, option in labels.items())
        for cell, choice, votes in shown:
            position = next(p for p, c in graded.classes[cell].items() if c == choice)
            lines.append(
                {
                    "id": id,
                    "question": example.question.text,
                    "options": options or None,
                    "gold": " | ".join(example.gold) or None,
                    "model": cell.model,
                    "answer": as_text(graded.answers[choice]),
                    "votes": votes,
                    "samples": study.depths[cell],
                    "correct": None if graded.correct is None else choice in graded.correct,
                    "reply": study.recording.runs[id][cell][position].sample.text,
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
