"""List the questions on which the models, or one model's samples, disagree."""

from __future__ import annotations

from collections import Counter
from typing import Any

from votive.analysis.comparing.graded_recording import GradedRecording
from votive.analysis.stats.tables import Column, Table
from votive.storage.contents import as_text
from votive.storage.grading import UNREADABLE, answer_type

_CLOSE_MARGIN = 0.5
_ANSWERS_SHOWN = 3


def split_questions(graded: GradedRecording) -> Table:
    """List each model's winner, or one model's leading answers in a close vote, one per row."""
    keys = [c for c in graded.main_keys if c.reasoning == graded.main_keys[0].reasoning]
    several = len(keys) > 1
    found: list[tuple[float, list[dict[str, Any]]]] = []
    for id, question, *rows in zip(
        graded.ids, graded.questions, *map(graded.rows, keys), strict=True
    ):
        tallies = [Counter(c for c in row if c != UNREADABLE) for row in rows]
        shown = [
            (key, choice, votes)
            for key, tally in zip(keys, tallies, strict=True)
            for choice, votes in tally.most_common(1 if several else _ANSWERS_SHOWN)
        ]
        if len({choice for _, choice, _ in shown}) < 2:
            continue
        (_, first), (_, second) = sum(tallies, Counter[int]()).most_common(2)
        margin = (first - second) / sum(map(len, rows))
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
